-- A node has ended. What it had received and not started is lost with it, unless it left in good order: then it has
-- given those messages back to the broker.
--   node:TOKEN, held:TOKEN

local node, orderly, lifetime = cjson.decode(ARGV[2]), ARGV[3] == '1', ARGV[4]

node.beat, node.gone = now, true
redis.call('SET', prefix .. 'node:' .. node.token, cjson.encode(node), 'EX', lifetime)

-- A node may hold thousands of tasks for their eta, and the checks of running work must not wait behind them all.
local CHECKS_PER_SECOND = 500

announce_received_before(now)
for index, id in ipairs(redis.call('SMEMBERS', prefix .. 'held:' .. node.token)) do
  local row = load(id)
  if row and row.phase == 'queued' and row.node == node.token then
    if orderly then
      vacate(row)
      save(row)
      announce(row, 'dispatch.queued', {not_before = row.not_before})
    else
      schedule(row, 'check', now + math.floor(index / CHECKS_PER_SECOND))
    end
  end
end
redis.call('DEL', prefix .. 'held:' .. node.token)
