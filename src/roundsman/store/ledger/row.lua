-- What the ledger's scripts share. `store/ledger/rows.py` describes each field of a row.
--   ledger:ID   hash
--     row         the row, as JSON
--     beat        when its attempt's process was last seen alive
--     message     the task's message, while it may be needed
--     checkpoint, outcome, slot:NAME, call:NAME
--     mark:MARK   "attempt leg" that a message with this mark carries
--     seen:MARK   progress that some attempt has made
--     once:STEP   an effect that must not happen twice
--   spent:USE:ID  string: how an earlier use of a task id ended, for as long as a copy of it may come
--   large       sorted set: ended dispatches that keep a large message or checkpoint, by its size
--   large:bytes string: the sum of those sizes
--   counts      hash: copies dropped, and faults of ours on nodes
--   held:NODE   set: dispatches that a node has received and not started
--   keep        string: the supervisor's retention of ended work
--   due:DUTY, leased:DUTY; and those of `base.lua` and `unannounced/shared.lua`

local function key_of(id) return prefix .. 'ledger:' .. id end

local function save(row, ...)
  row.revision = (row.revision or 0) + 1
  redis.call('HSET', key_of(row.id), 'row', cjson.encode(row), ...)
end

-- Events of one millisecond fold in the order of their ids, which is the order of writing.
local written = 0
local function emit(row, kind, event)
  written = written + 1
  event.event_id = string.format('L%s%06d.%04d', clock[1], tonumber(clock[2]), written)
  if event.ts then event.held = math.max(0, math.floor(1000 * (now - event.ts)) / 1000) end
  event.ts, event.kind, event.ledger = event.ts or now, kind, true
  event.dispatch_id, event.attempt = row.id, row.attempt
  append(row.shard, 'data', event)
end

-- Says what the dispatch is as well, so that fleet state needs no earlier event to judge it.
local function announce(row, kind, event)
  event.task, event.runtime, event.node = row.task, row.runtime, row.node_name
  event.policy = row.policy and cjson.decode(row.policy)
  emit(row, kind, event)
end

local function schedule(row, duty, at)
  redis.call('ZADD', prefix .. 'due:' .. duty, 'LT', stamp(at), row.id)
  if at < now + 1 then redis.pcall('PUBLISH', prefix .. 'wake', stamp(at)) end
end

local function unschedule(row)
  redis.call('ZREM', prefix .. 'due:probe', row.id)
  redis.call('ZREM', prefix .. 'due:check', row.id)
end

-- Takes the dispatch from the node that has it, with all that was true only there.
local function vacate(row)
  if row.phase == 'queued' and row.node then redis.call('SREM', prefix .. 'held:' .. row.node, row.id) end
  row.node, row.node_name, row.ticket, row.gone, row.handing, row.sole_copy = nil, nil, nil, nil, nil, nil
  row.sent_by_us, row.forgotten, row.holder, row.pid = nil, nil, nil, nil
  row.action, row.compaction, row.compactable, row.excused, row.entered = nil, nil, nil, nil, now
end

local function has_ended(row) return row.phase == 'settled' or row.phase == 'answering' end

local function refill(row)
  if (row.requeues or 0) > 0 then emit(row, 'budget.refilled', {count = row.requeues}) end
  row.requeues, row.free_requeues, row.streak, row.node_losses, row.apart = nil, nil, nil, nil, nil
end

-- Makes an ended dispatch live again. If its waiters may have been told of a failure, the next node withdraws that.
local function reopen(row)
  local key = key_of(row.id)
  redis.call('ZREM', prefix .. 'answers:' .. (row.task or ''), row.id)
  redis.call('PERSIST', key)
  redis.call('HDEL', key, 'outcome', 'once:errbacks')
  redis.call('DEL', done_key(row.id))
  row.revived = row.revived or row.answerer and true
  row.fenced, row.state, row.failure, row.answerer, row.done, row.shed = nil, nil, nil, nil, nil, nil
end

-- The fields of a row's hash: its marks, and what it keeps for another attempt.
local function fields_of(id)
  local marks, kept = {}, {}
  for _, field in ipairs(redis.call('HKEYS', key_of(id))) do
    if field:sub(1, 5) == 'mark:' then marks[#marks + 1] = field:sub(6) elseif field ~= 'row' then kept[#kept + 1] = field end
  end
  return marks, kept
end

-- Notes how much an ended dispatch keeps, if that is more than `store/fleet/memory.py` allows for.
local function note_size(id, fields)
  local size, was = 0, tonumber(redis.call('ZSCORE', prefix .. 'large', id) or 0)
  for _, field in ipairs(fields) do size = size + redis.call('HSTRLEN', key_of(id), field) end
  if size <= 1500 then size = 0 end
  if size == was then return end
  if size == 0 then redis.call('ZREM', prefix .. 'large', id) else redis.call('ZADD', prefix .. 'large', size, id) end
  redis.call('INCRBY', prefix .. 'large:bytes', string.format('%d', size - was))
end

-- Ends the dispatch. Only what has not completed keeps its message and checkpoint, for an operator to requeue.
local function settle(row, state)
  local key, lifetime, marks, kept = key_of(row.id), row.keep, fields_of(row.id)
  unschedule(row)
  if state == 'completed' and row.attempt == 1 and row.leg == 0 then
    local is_only_use = row.use and not (row.reused or row.shared or row.ambiguous)
    if is_only_use and #marks == 1 and row.ticket and not row.fenced and may_be_brief() then
      redis.call('DEL', key)
      return save_done(row, marks[1], row.ticket)
    end
    lifetime = row.remember or lifetime
  end
  row.phase, row.state, row.action, row.held, row.account = 'settled', state, nil, nil, nil
  row.settled_at, row.tag, row.taken = now, nil, nil
  if state ~= 'completed' then
    lifetime = math.max(lifetime, tonumber(redis.call('GET', prefix .. 'keep') or 0))
  elseif #kept > 0 then
    redis.call('HDEL', key, unpack(kept))
  end
  note_size(row.id, kept)
  save(row)
  redis.call('EXPIRE', key, string.format('%d', math.ceil(lifetime)))
end

-- Whether a delivery may still act for the dispatch. An earlier leg of the attempt may finish handing on.
local function owns(row, delivery)
  if row.observed then return true end
  if row.fenced or row.attempt > delivery.attempt then return false end
  -- An attempt that we do not know of is one that Redis has forgotten, unless it is from an earlier use of the id.
  if row.reused and (row.spent or not delivery.use) and row.attempt < delivery.attempt then return false end
  return row.ticket == delivery.token or row.ticket == nil or row.attempt < delivery.attempt or row.leg ~= delivery.leg
end

-- Release 1 named no uses, so its rows and deliveries go with any.
local function is_same_use(row, delivery) return not row.use or not delivery.use or row.use == delivery.use end

local function spent_key(id, use) return prefix .. 'spent:' .. use .. ':' .. id end

-- Keeps what refuses the copies of a row's use, and fences its attempts, once another use has taken the row.
local function spend(row, leg)
  if not row.use or row.forgotten then return end
  local left = redis.call('TTL', key_of(row.id))
  local spent = {attempt = row.attempt, leg = leg, fenced = row.fenced, observed = row.observed, state = row.state}
  spent.last_leg = row.leg
  left = string.format('%d', left > 0 and left or math.ceil(row.keep))
  redis.call('SET', spent_key(row.id, row.use), cjson.encode(spent), 'EX', left)
end

-- It reads as a settled row, which no script changes.
local function load_spent(delivery)
  local stored = delivery.use and redis.call('GET', spent_key(delivery.id, delivery.use))
  if not stored then return nil end
  local spent = cjson.decode(stored)
  spent.id, spent.phase, spent.spent, spent.reused = delivery.id, 'settled', true, true
  return spent
end

-- A new row for a delivery, as `claims.py` describes it. It takes the place of
-- `settled`, the row of the id's last use.
local function open(delivery, settled)
  if settled then
    if settled.use ~= delivery.use then spend(settled, settled.leg) end
    vacate(settled)
    redis.call('DEL', key_of(settled.id), done_key(settled.id))
  end
  return {
    id = delivery.id, task_id = delivery.task_id, use = delivery.use, shard = delivery.shard, runtime = 'celery',
    phase = 'queued', entered = now, opened = now, attempt = delivery.attempt, leg = delivery.leg, task = delivery.task,
    keep = delivery.keep, remember = delivery.remember, first_seen = delivery.seen, reused = settled and true or nil,
    shared = delivery.task_id and true, ambiguous = delivery.ambiguous, waits_since = delivery.waits_since,
  }
end

local function give_to_node(row, delivery)
  row.phase, row.node, row.node_name, row.host = 'queued', delivery.node, delivery.node_name, delivery.host
  row.task, row.policy, row.observed, row.late = delivery.task, delivery.policy, delivery.observed, delivery.late
  row.queue, row.throttled = row.pin and row.queue or delivery.queue, delivery.throttled
  row.not_before = delivery.starts_in and now + delivery.starts_in
  row.holder, row.tag, row.taken, row.transport = delivery.token, delivery.tag, delivery.seen, delivery.transport
  row.nesting, row.replacing = delivery.nesting, nil
  row.eta, row.time_limit = row.not_before, delivery.time_limit
  row.queue_timeout, row.by_sender = delivery.queue_timeout or row.queue_timeout, delivery.waits_since and true
end

-- Its message has gone to the broker anew.
local function begin_to_wait(row) row.waits_since = math.max(now, row.eta or 0) end

-- The row that an unannounced dispatch would have by now; and its delivery.
local function row_of_unannounced(id)
  local fields = redis.call('HMGET', prefix .. 'new:' .. id, 'delivery', 'opened', 'started', 'pid', 'state')
  local stored, opened, started, pid, state = unpack(fields)
  if not stored then return nil end
  local delivery = cjson.decode(stored)
  delivery.use = delivery.fresh and delivery.fresh_use or delivery.use
  local row = open(delivery)
  give_to_node(row, delivery)
  row.opened, row.entered, row.revision = tonumber(opened), tonumber(started or opened), 1
  if started then row.phase, row.ticket, row.pid, row.holder, row.revision = 'running', delivery.token, tonumber(pid), nil, 2 end
  if state then row.phase, row.state, row.revision = 'finishing', state, 3 end
  return row, delivery
end

local function announce_late(id)
  local row, delivery = row_of_unannounced(id)
  if not row then return nil end
  local key = key_of(id)
  redis.call('ZREM', prefix .. 'unannounced', id)
  if redis.call('RENAMENX', prefix .. 'new:' .. id, key) == 0 then
    -- A worker of release 1 has only just joined, and has taken a copy for new work. That one is the owner.
    redis.call('DEL', prefix .. 'new:' .. id)
    return nil
  end
  redis.call('HDEL', key, 'delivery', 'token', 'opened', 'started', 'pid', 'state', 'parent')
  redis.call('HSET', key, 'row', cjson.encode(row), 'mark:' .. delivery.mark, '1 0')
  local parent = delivery.parent and {dispatch_id = delivery.parent}
  announce(row, 'dispatch.queued', {ts = row.opened, name = 'new', parent = parent, chord_body = delivery.chord_body})
  if row.ticket then
    announce(row, 'dispatch.spawned', {ts = row.entered})
  else
    redis.call('SADD', prefix .. 'held:' .. row.node, id)
  end
  schedule(row, 'probe', row.opened + delivery.probe_in)
  return row
end

local function announce_received_before(moment)
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', prefix .. 'unannounced', '-inf', stamp(moment), 'LIMIT', 0, 1000)) do
    if not announce_late(id) then redis.call('ZREM', prefix .. 'unannounced', id) end
  end
end

-- `done:ID` reads as a settled row, as far as a delivery needs one. No script saves that unless it has reopened it.
local function load_done(id, delivery)
  local stored = redis.call('GET', done_key(id))
  if not stored then return nil end
  local mark, token, use, star, shed = string.match(stored, '^(........)(........)([^*!]*)(%*?)(!*)$')
  local row = {
    id = id, phase = 'settled', state = 'completed', attempt = 1, leg = 0, runtime = 'celery', done = mark, use = use,
    ticket = token, observed = star ~= '' or nil, shed = shed ~= '' and 'record' or nil,
    keep = math.max(1, redis.call('TTL', done_key(id))),
  }
  if delivery and digest(delivery.token) == token then row.ticket = delivery.token end
  if delivery and delivery.remember then
    row.shard, row.settled_at = delivery.shard, now - math.max(0, delivery.remember - row.keep)
  end
  return row
end

local function load(id, delivery)
  local stored = redis.call('HGET', key_of(id), 'row')
  return stored and cjson.decode(stored) or announce_late(id) or load_done(id, delivery)
end

-- The row of a delivery's own use of its id; and after that the row of any other use that has the id.
local function load_for(delivery)
  local row = load(delivery.id, delivery)
  -- A delivery that the ledger has matched with a row of release 1 has no use either.
  local is_earlier = row and row.phase == 'settled' and delivery.use and not row.use
  if row and is_same_use(row, delivery) and not is_earlier then return row end
  return load_spent(delivery), row
end

-- Counts a message that is not run, or in observe mode would not have been, and puts that in the dispatch's timeline.
local function record_drop(row, delivery, why)
  if delivery.waits_since then return end
  local observed = delivery.observed and (not row or row.observed)
  redis.call('HINCRBY', prefix .. 'counts', observed and 'would_drop' or 'dropped', 1)
  redis.call('EXPIRE', prefix .. 'counts', 30 * 86400)
  if not row or row.spent or row.shed == 'record' then return end
  -- An event about a dispatch that fleet state has let go of would bring it back.
  local shown_for = tonumber(redis.call('GET', prefix .. 'keep') or row.keep)
  if row.phase == 'settled' and now - (row.settled_at or row.entered) > 0.9 * shown_for then return end
  emit(row, 'message.dropped', {detail = why, node = delivery.node_name, outcome = observed and 'observed' or nil})
end
