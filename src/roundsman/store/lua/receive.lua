-- A node has a message in hand. Decides whether it may run, and keeps it in case the node is lost.
-- Answers {decision, attempt, leg}:
--   run      go ahead, subject to `claim`
--   revived  the same, for a failure that an operator has requeued
--   refuse   a copy of work that is done, superseded, or in living hands
--   wait     whether its owner lives is not known yet; ask again
--   orphan   its owner is dead

local delivery, message = cjson.decode(ARGV[2]), ARGV[3]
local key, mark = key_of(delivery.id), 'mark:' .. delivery.mark
local row = load(delivery.id)

local function hold(name)
  vacate(row)
  row.phase, row.node, row.node_name, row.host = 'queued', delivery.node, delivery.node_name, delivery.host
  row.task, row.policy, row.observed, row.late = delivery.task, delivery.policy, delivery.observed, delivery.late
  row.queue, row.throttled = row.pin and row.queue or delivery.queue, delivery.throttled
  row.not_before = delivery.starts_in and now + delivery.starts_in
  if row.held then row.phase, row.node, row.node_name = 'sending', nil, nil end
  save(row, 'message', message, mark, string.format('%d %d', row.attempt, row.leg))
  if row.held then return {'refuse', 0, 0} end
  redis.call('SADD', prefix .. 'held:' .. row.node, row.id)
  local parent = delivery.parent and {dispatch_id = delivery.parent}
  announce(row, 'dispatch.queued', {name = name, parent = parent, not_before = row.not_before})
  schedule(row, 'probe', now + delivery.probe_in)
  return {row.revived and 'revived' or 'run', row.attempt, row.leg}
end

local function begin()
  local reused = row and true or nil
  if row then
    vacate(row)
    redis.call('DEL', key)
  end
  row = open(delivery)
  row.reused = reused
  return hold('new')
end

local function next_leg(attempt, leg)
  row.attempt, row.leg = attempt, leg
  return hold()
end

if not row then return begin() end
-- A heartbeat that crossed with its leaving has had it registered again, but nothing runs under it any more.
if row.spent_ticket == delivery.token then return {'refuse', 0, 0} end

local attempt, leg = delivery.attempt, delivery.leg
local known = not delivery.fresh and redis.call('HGET', key, mark)
if known then
  local first, second = string.match(known, '(%d+) (%d+)')
  attempt, leg = tonumber(first), tonumber(second)
elseif not delivery.stamped then
  -- A message that we have never met: the end of a `replace`, or the user's own second use of the id.
  if row.phase == 'settled' then return begin() end
  if row.handing or row.phase == 'handed' then return next_leg(row.attempt, row.leg + 1) end
  if row.phase == 'finishing' or row.phase == 'answering' then return {'wait', 0, 0} end
  attempt, leg = row.attempt, row.leg
end

-- We had given up waiting for this very message, such as a retry that is days away. Nobody was told of an ending.
if row.forgotten and attempt == row.attempt and leg >= row.leg then
  redis.call('PERSIST', key)
  row.leg, row.state, row.failure = leg, nil, nil
  return hold('new')
end

if delivery.observed then
  if row.phase == 'settled' then return begin() end
  if row.phase == 'queued' or leg > row.leg then return next_leg(row.attempt, math.max(leg, row.leg)) end
  emit(row, 'dispatch.cancelled', {detail = 'the broker delivered it again'})
  return next_leg(row.attempt + 1, leg)
end

if attempt > row.attempt and row.reused then return {'refuse', 0, 0} end
if attempt > row.attempt then
  -- Redis has forgotten a requeue.
  redis.call('PERSIST', key)
  row.fenced, row.state = nil, nil
  return next_leg(attempt, leg)
end
if attempt < row.attempt or leg < row.leg or row.phase == 'settled' or row.phase == 'answering' then
  return {'refuse', 0, 0}
end
if leg > row.leg then return next_leg(attempt, leg) end
-- Copies of work that has not started may all wait: the first to claim it runs.
if row.phase == 'queued' or row.phase == 'sending' then return hold() end
if row.phase == 'handed' then return {'refuse', 0, 0} end
if row.ticket == delivery.token then return {'run', attempt, leg} end

-- Only a heartbeat from after this copy arrived proves that the owner lives.
local beat = tonumber(redis.call('HGET', key, 'beat') or row.entered)
if row.gone then return {'orphan', attempt, leg} end
if beat > now - delivery.waited then
  -- Acknowledging this copy drops the broker's own, so from here on only ours can bring the task back.
  row.sole_copy = true
  save(row)
  return {'refuse', 0, 0}
end
return {delivery.waited >= delivery.patience and 'orphan' or 'wait', attempt, leg}
