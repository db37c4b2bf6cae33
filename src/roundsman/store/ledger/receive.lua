-- A node has a message in hand. Decides whether it may run, and keeps it in case the node is lost.
-- Answers {decision, attempt, leg, dispatch id, use, why}:
--   run      go ahead, subject to `claim`. With a why, in observe mode, it would have been refused
--   revived  the same, for a failure that is pending again
--   refuse   it is provably a copy of work that is done, superseded, or in living hands
--   wait     whether its owner lives is not known yet, or it must run apart from what this node has; ask again
--   orphan   its owner is dead
--   plain    it cannot be told from another message, so it runs unsupervised
--   no_room  Redis is nearly full. It runs with no row, and is registered if it lasts
--   apart:NODE  string: the one dispatch, of those that must run apart, that the node may run now

local APART_FOR = 30 * 86400

local message = ARGV[3]
local mark = 'mark:' .. delivery.mark
local row = load(delivery.id, delivery)
local would_drop

local function answer(decision, why)
  local about = row or delivery
  return {decision, about.attempt, about.leg, about.id, about.use or '', why or would_drop or ''}
end

local function refuse(why)
  -- Where two messages looked the same, this may be the other one.
  if row and row.ambiguous and not delivery.names_attempt then return answer('plain') end
  record_drop(row, delivery, why)
  return answer('refuse', why)
end

local function takes_its_turn()
  if not row.apart or delivery.running or not row.node then return true end
  local turn = prefix .. 'apart:' .. delivery.node
  local other = load(redis.call('GET', turn) or '')
  if other and other.id == row.id then return true end
  local in_the_way = other and other.apart and other.node == delivery.node and other.phase ~= 'settled'
  -- A parent may be waiting for this very task.
  if in_the_way and (other.task_id or other.id) ~= delivery.parent then return false end
  redis.call('SET', turn, row.id, 'EX', APART_FOR)
  return true
end

local function hold(name)
  vacate(row)
  give_to_node(row, delivery)
  if row.held then row.phase, row.node, row.node_name = 'sending', nil, nil end
  save(row, 'message', message, mark, string.format('%d %d', row.attempt, row.leg))
  if row.held then return refuse('it is suspended, and will be sent again when it is resumed') end
  if row.node then redis.call('SADD', prefix .. 'held:' .. row.node, row.id) end
  local parent = delivery.parent and {dispatch_id = delivery.parent}
  announce(row, 'dispatch.queued', {name = name, parent = parent, not_before = row.not_before, chord_body = delivery.chord_body})
  schedule(row, 'probe', now + delivery.probe_in)
  if not takes_its_turn() then return answer('wait') end
  return answer(row.revived and 'revived' or 'run')
end

local function begin()
  local bytes = DISPATCH_BYTES + #message
  local has_left = delivery.running and redis.call('EXISTS', prefix .. 'left:' .. delivery.token) == 1
  if has_left or (delivery.running and not has_last_room(bytes)) then return answer('no_room') end
  if not (delivery.running or delivery.attempt > 1 or take_room(bytes)) then
    redis.call('HINCRBY', prefix .. 'counts', 'no_room', 1)
    redis.call('EXPIRE', prefix .. 'counts', 30 * 86400)
    return answer('no_room')
  end
  -- Its mark says only what it looks like, and its next steps must not pass for those of an earlier message.
  if delivery.fresh and not delivery.task_id then delivery.use = delivery.fresh_use end
  row = open(delivery, row)
  return hold('new')
end

-- A checkpoint, and the consent that it gives, belong to the task that saved it and not to its replacement.
local function forget_progress()
  local key = key_of(row.id)
  for _, field in ipairs(redis.call('HKEYS', key)) do
    if field == 'checkpoint' or field:sub(1, 5) == 'seen:' or field:sub(1, 5) == 'call:' then redis.call('HDEL', key, field) end
  end
  row.checkpointed, row.last_verdict, row.progress, row.pin, row.queue_timeout = nil, nil, nil, nil, nil
  row.first_mark, row.last_mark, row.marks, row.furthest, row.started_over = nil, nil, nil, nil, nil
  refill(row)
end

local function next_leg(attempt, leg)
  if row.replacing or row.task ~= delivery.task or row.nesting ~= delivery.nesting then forget_progress() end
  row.attempt, row.leg, row.waits_since = attempt, leg, delivery.waits_since
  return hold()
end

-- Turns to the dispatch that this use of the task id has, or would have, beside the one that is live.
local function step_aside()
  delivery.task_id, delivery.use = delivery.id, '~' .. delivery.use
  delivery.id, delivery.shard = delivery.id .. delivery.use, delivery.shard_aside
  row = load(delivery.id)
end

-- A retry or replacement that no node has had is no copy, however the leg that sent it came to end.
local function goes_on_from(ended, last_leg)
  return delivery.names_attempt and not ended.fenced and delivery.attempt == ended.attempt and delivery.leg > last_leg
end

-- A message of a use that has no row.
local function other_use()
  local spent = not delivery.fresh and load_spent(delivery)
  if spent and not goes_on_from(spent, spent.last_leg) then
    would_drop = 'it belongs to an earlier use of the id, which has ended'
    if not delivery.observed or delivery.waits_since then return refuse(would_drop) end
    record_drop(row, delivery, would_drop)
  end
  if not row or row.phase == 'settled' then return begin() end
  if delivery.running or not delivery.shard_aside then return answer('plain') end
  local replaced = row.replacing or (not row.use and (row.handing or row.phase == 'handed'))
  if replaced and not delivery.names_attempt and not row.fenced then
    -- The end of the canvas that took the task's place bears its id.
    spend(row, row.leg + 1)
    row.use, row.replacing = delivery.use, true
    return next_leg(row.attempt, row.leg + 1)
  end
  if not row.shared then
    row.shared = true
    save(row)
  end
  step_aside()
  return begin()
end

-- The attempt and leg that a message with this mark carries, if the row has seen one.
local function marked()
  if row.done then return row.done == digest(delivery.mark) and '1 0' end
  return redis.call('HGET', key_of(row.id), mark)
end

local known = row and (not delivery.running or is_same_use(row, delivery)) and marked()
local same_use = known or (row and (row.use == delivery.use or (delivery.names_attempt and is_same_use(row, delivery))))
if not same_use then
  if not delivery.use or redis.call('EXISTS', key_of(delivery.id .. '~' .. delivery.use)) == 0 then return other_use() end
  if delivery.running then return answer('plain') end
  step_aside()
  known = marked()
end

-- It looks the same as a message that we know, but the broker vouches that it is another.
if delivery.fresh and row.holder ~= delivery.token then
  if row.phase == 'settled' and not row.task_id then
    delivery.ambiguous = row.ambiguous
    return begin()
  end
  row.ambiguous = true
  save(row)
  return answer('plain')
end

-- A heartbeat that crossed with its leaving has had it registered again, but nothing runs under it any more.
if delivery.token and row.spent_ticket == delivery.token then return answer('refuse', 'it has gone back to the broker') end

local attempt, leg = delivery.attempt, delivery.leg
if known then
  local first, second = string.match(known, '(%d+) (%d+)')
  attempt, leg = tonumber(first), tonumber(second)
end

-- An overdue message that the row has heard of already.
if delivery.waits_since and (attempt < row.attempt or (attempt == row.attempt and leg <= row.leg)) then
  if (row.phase == 'queued' or row.phase == 'sending') and leg == row.leg then
    row.queue_timeout = delivery.queue_timeout
    if attempt == row.attempt then row.waits_since = delivery.waits_since end
    save(row)
    schedule(row, 'probe', now)
  end
  return answer('wait')
end

-- Its node took it unheard, and has claimed the row that its send record opened.
if row.by_sender and delivery.running and row.ticket == delivery.token and row.phase == 'running' then
  give_to_node(row, delivery)
  row.phase, row.holder, row.not_before = 'running', nil, nil
  save(row)
  announce(row, 'dispatch.spawned', {})
end

-- We had given up waiting for this very message, such as a retry that is days away.
if row.forgotten and attempt == row.attempt and leg >= row.leg then
  reopen(row)
  row.leg, row.waits_since = leg, delivery.waits_since
  return hold('new')
end

if row.phase == 'settled' and goes_on_from(row, row.leg) then return begin() end

local copy = (attempt < row.attempt and 'its attempt has been superseded')
  or (attempt == row.attempt and has_ended(row) and 'its dispatch has ended')
  or (attempt == row.attempt and leg <= row.leg and (leg < row.leg or row.phase == 'handed') and 'it has run')

-- A copy that one of our own recoveries left behind is refused in any mode.
if delivery.observed and (row.observed or (attempt >= row.attempt and not row.fenced)) then
  if row.phase == 'settled' and not copy then return begin() end
  if (not copy and row.phase ~= 'running' and row.phase ~= 'finishing') or (leg > row.leg and not has_ended(row)) then
    return next_leg(math.max(attempt, row.attempt), math.max(leg, row.leg))
  end
  if row.ticket == delivery.token then return answer('run') end
  would_drop = copy or 'it is running'
  record_drop(row, delivery, would_drop)
  if row.phase == 'settled' then return begin() end
  emit(row, 'dispatch.cancelled', {detail = 'the broker delivered it again'})
  return next_leg(row.attempt + 1, leg)
end

if copy then return refuse(copy) end
if attempt > row.attempt then
  if row.reused and not delivery.use then return refuse('it belongs to an earlier use of the id') end
  -- Redis has forgotten a requeue.
  row.keep = delivery.keep
  reopen(row)
  return next_leg(attempt, leg)
end
if leg > row.leg then return next_leg(attempt, leg) end
if row.phase == 'queued' and row.holder == delivery.token and row.node and row.apart then
  return answer(takes_its_turn() and 'run' or 'wait')
end
-- Copies of work that has not started may all wait: the first to claim it runs.
if row.phase == 'queued' or row.phase == 'sending' then
  if row.ambiguous and not delivery.names_attempt and row.node and row.holder ~= delivery.token then return answer('plain') end
  -- The node is here before `sent`, which will then change nothing.
  if row.phase == 'sending' then begin_to_wait(row) end
  return hold()
end
if row.ticket == delivery.token then return answer('run') end

-- Only a heartbeat from after this copy arrived proves that the owner lives.
local beat = tonumber(redis.call('HGET', key_of(row.id), 'beat') or row.entered)
if row.gone then return answer('orphan') end
if beat > now - delivery.waited then
  -- Acknowledging this copy drops the broker's own, so from here on only ours can bring the task back.
  row.sole_copy = true
  save(row)
  return refuse('it is running on ' .. row.node_name)
end
return answer(delivery.waited >= delivery.patience and 'orphan' or 'wait')
