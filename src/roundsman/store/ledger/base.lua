-- What a dispatch needs whether or not it has a row.
--   done:ID    string: all that is left of one that completed at its first try. It holds the digests of the mark and of
--              the token that ran it, the use, a * in observe mode, and a ! once its record is shed
--   release_1  as in `store/upgrade.py`
--   most_events, events:SHARD

local function done_key(id) return prefix .. 'done:' .. id end

local function digest(text) return redis.sha1hex(text):sub(1, 8) end

local function save_done(about, mark, token)
  local stored = digest(mark) .. digest(token) .. about.use .. (about.observed and '*' or '')
  redis.call('SET', done_key(about.id), stored, 'EX', string.format('%d', math.ceil(about.remember)))
end

-- Release 1 reads no `new:ID`, `done:ID` or brief entry, so none is written while any process of it runs.
local of_release_1
local function may_be_brief()
  local namespace = prefix:sub(1, -3)
  of_release_1 = of_release_1 or redis.call('MGET', prefix .. 'release_1', namespace .. 'format')
  return not of_release_1[1] and of_release_1[2] ~= '1'
end

local most_events
local function append(shard, field, value)
  most_events = most_events or redis.call('GET', prefix .. 'most_events') or '125000'
  local stream = prefix .. 'events:' .. string.format('%d', shard)
  redis.call('XADD', stream, 'MAXLEN', '~', most_events, '*', field, cjson.encode(value))
end
