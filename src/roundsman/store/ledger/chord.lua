-- A member is about to send its chord's body. Answers the origin to send it under: its own, unless another member of the
-- same run of the chord has sent the body, and one of the two is repeating what an outage or a dead node cut short.
--   chord:GROUP  string: who last sent the body, and when

local delivery, key, origin, repeating = cjson.decode(ARGV[2]), prefix .. 'chord:' .. ARGV[3], ARGV[4], ARGV[5] == '1'
local row, stored = load(delivery.id), redis.call('GET', key)
local sent = stored and cjson.decode(stored)

-- A frozen chord keeps its ids when it is applied again, but its members are then received after the last body.
if sent and row and sent.at >= (row.opened or 0) and (repeating or sent.repeating) then return sent.origin end
local lifetime = string.format('%d', math.ceil(delivery.remember))
redis.call('SET', key, cjson.encode({origin = origin, at = now, repeating = repeating}), 'EX', lifetime)
return origin
