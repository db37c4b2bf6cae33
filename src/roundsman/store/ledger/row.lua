-- What the ledger's scripts share. `store/ledger/rows.py` describes each field of a row.
--   ledger:ID   hash
--     row         the row, as JSON
--     beat        when its attempt's process was last seen alive
--     message     the task's message, while it may be needed
--     checkpoint, outcome, slot:NAME
--     mark:MARK   "attempt leg" that a message with this mark carries
--     seen:MARK   progress that some attempt has made
--     once:STEP   an effect that must not happen twice
--   spent:USE:ID  string: how an earlier use of a task id ended, for as long as a copy of it may come
--   counts      hash: copies dropped, and faults of ours on nodes
--   held:NODE   set: dispatches that a node has received and not started
--   most_events, keep  strings: the supervisor's retention, of a shard's events and of ended work
--   due:DUTY, leased:DUTY, events:SHARD

local function key_of(id) return prefix .. 'ledger:' .. id end

local function load(id)
  local stored = redis.call('HGET', key_of(id), 'row')
  return stored and cjson.decode(stored)
end

local function save(row, ...)
  row.revision = (row.revision or 0) + 1
  redis.call('HSET', key_of(row.id), 'row', cjson.encode(row), ...)
end

-- Events of one millisecond fold in the order of their ids, which is the order of writing.
local written, most_events = 0, nil
local function emit(row, kind, event)
  written = written + 1
  event.event_id = string.format('L%s%06d.%04d', clock[1], tonumber(clock[2]), written)
  event.ts, event.kind, event.ledger = now, kind, true
  event.dispatch_id, event.attempt = row.id, row.attempt
  most_events = most_events or redis.call('GET', prefix .. 'most_events') or '125000'
  local shard = prefix .. 'events:' .. string.format('%d', row.shard)
  redis.call('XADD', shard, 'MAXLEN', '~', most_events, '*', 'data', cjson.encode(event))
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
  row.sent_by_us, row.forgotten, row.holder = nil, nil, nil
  row.action, row.compaction, row.compactable, row.excused, row.entered = nil, nil, nil, nil, now
end

local function has_ended(row) return row.phase == 'settled' or row.phase == 'answering' end

local function refill(row)
  row.requeues, row.free_requeues, row.streak, row.node_losses, row.apart = nil, nil, nil, nil, nil
end

-- Makes an ended dispatch live again. If its waiters may have been told of a failure, the next node withdraws that.
local function reopen(row)
  local key = key_of(row.id)
  redis.call('ZREM', prefix .. 'answers:' .. (row.task or ''), row.id)
  redis.call('PERSIST', key)
  redis.call('HDEL', key, 'outcome', 'once:errbacks')
  row.revived = row.revived or row.answerer and true
  row.fenced, row.state, row.failure, row.answerer = nil, nil, nil, nil
end

-- Ends the dispatch. Only what has not completed keeps its message and checkpoint, for an operator to requeue.
local function settle(row, state)
  local key, lifetime = key_of(row.id), row.keep
  row.phase, row.state, row.action, row.held, row.account = 'settled', state, nil, nil, nil
  row.settled_at, row.tag, row.taken = now, nil, nil
  if state == 'completed' then
    local spent = {}
    for _, field in ipairs(redis.call('HKEYS', key)) do
      if field ~= 'row' and field:sub(1, 5) ~= 'mark:' then spent[#spent + 1] = field end
    end
    if #spent > 0 then redis.call('HDEL', key, unpack(spent)) end
    if row.attempt == 1 and row.leg == 0 then lifetime = row.remember or lifetime end
  else
    lifetime = math.max(lifetime, tonumber(redis.call('GET', prefix .. 'keep') or 0))
  end
  save(row)
  redis.call('EXPIRE', key, string.format('%d', math.ceil(lifetime)))
  unschedule(row)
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

-- The row of a delivery's own use of its id; and after that the row of any other use that has the id.
local function load_for(delivery)
  local row = load(delivery.id)
  if row and is_same_use(row, delivery) then return row end
  return load_spent(delivery), row
end

-- A new row for a delivery, as `claims.py` describes it. It takes the place of
-- `settled`, the row of the id's last use.
local function open(delivery, settled)
  if settled then
    if settled.use ~= delivery.use then spend(settled, settled.leg) end
    vacate(settled)
    redis.call('DEL', key_of(settled.id))
  end
  return {
    id = delivery.id, task_id = delivery.task_id, use = delivery.use, shard = delivery.shard, runtime = 'celery',
    phase = 'queued', entered = now, opened = now, attempt = delivery.attempt, leg = delivery.leg, task = delivery.task,
    keep = delivery.keep, remember = delivery.remember, first_seen = delivery.seen, reused = settled and true or nil,
    shared = delivery.task_id and true, ambiguous = delivery.ambiguous,
  }
end

-- Counts a message that is not run, or in observe mode would not have been, and puts that in the dispatch's timeline.
local function record_drop(row, delivery, why)
  local observed = delivery.observed and (not row or row.observed)
  redis.call('HINCRBY', prefix .. 'counts', observed and 'would_drop' or 'dropped', 1)
  redis.call('EXPIRE', prefix .. 'counts', 30 * 86400)
  if not row or row.spent then return end
  -- An event about a dispatch that fleet state has let go of would bring it back.
  local shown_for = tonumber(redis.call('GET', prefix .. 'keep') or row.keep)
  if row.phase == 'settled' and now - (row.settled_at or row.entered) > 0.9 * shown_for then return end
  emit(row, 'message.dropped', {detail = why, node = delivery.node_name, outcome = observed and 'observed' or nil})
end
