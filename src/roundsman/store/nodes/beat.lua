-- A node's heartbeat. It lists its attempts, and learns of each what the ledger wants of it. The answer is about how
-- things stand, not about what changed, so no order can be lost.
--   node:TOKEN  string: what the node last said of itself
--   nodes       sorted set: token by when it was last heard
--   queues      hash: for each queue, "when name" of the last node that consumed it
--   answers     set: names of tasks whose waiters are still to be told
--   pins:HOST   set: queues that hold work for this host alone
--   rulebook    string: the supervisor's [defaults] and [tasks]

-- With Redis nearly full, a node's reports take the place of the oldest events.
local FEW_EVENTS = '2000'

local node, deliveries, lifetime = cjson.decode(ARGV[2]), cjson.decode(ARGV[3]), ARGV[4]

if not node.frozen then
  node.beat, node.format = now, 2
  redis.call('SET', prefix .. 'node:' .. node.token, cjson.encode(node), 'EX', lifetime)
  redis.call('ZADD', prefix .. 'nodes', stamp(now), node.token)
  redis.call('ZREMRANGEBYSCORE', prefix .. 'nodes', '-inf', stamp(now - tonumber(lifetime)))
  redis.call('EXPIRE', prefix .. 'nodes', lifetime)
  redis.call('EXPIRE', prefix .. 'held:' .. node.token, lifetime)
  for _, queue in ipairs(node.queues or {}) do
    redis.call('HSET', prefix .. 'queues', queue, stamp(now) .. ' ' .. node.name)
  end
  redis.call('EXPIRE', prefix .. 'queues', lifetime)
end

-- The reducer does this sooner, if one is running.
announce_received_before(now - 1)

local orders, heard = {}, stamp(now)
for index, delivery in ipairs(deliveries) do
  local row, other_use = load_for(delivery)
  local order = ''
  if not row and other_use and other_use.phase ~= 'settled' then
    -- It began while the ledger was away, and another use has its id. It goes on unsupervised.
    order = 'over'
  elseif row and not owns(row, delivery) then
    order = row.state == 'stopped' and 'stop' or 'kill'
  elseif not row or row.attempt < delivery.attempt or (row.attempt == delivery.attempt and row.leg < delivery.leg) then
    order = 'register'
  elseif row.ticket ~= delivery.token then
    order = row.phase == 'queued' and row.leg == delivery.leg and row.attempt == delivery.attempt and 'register' or 'over'
  elseif row.phase == 'settled' then
    order = 'over'
  else
    if delivery.alive then redis.call('HSET', key_of(row.id), 'beat', heard) end
    if row.by_sender then order = 'register' end
    if row.held or row.compaction then order = string.format('look %d', row.revision) end
  end
  orders[index] = order
end

return {
  stamp(now), orders, redis.call('SMEMBERS', prefix .. 'answers'), redis.call('SMEMBERS', prefix .. 'pins:' .. node.host),
  redis.call('GET', prefix .. 'rulebook') or '', take_room(0) and (redis.call('GET', prefix .. 'most_events') or '0') or FEW_EVENTS,
}
