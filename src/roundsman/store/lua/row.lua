-- What the ledger's scripts share. `store/rows.py` describes each field of a row.
--   ledger:ID   hash
--     row         the row, as JSON
--     beat        when its attempt's process was last seen alive
--     message     the task's message, while it may be needed
--     checkpoint, outcome, slot:NAME
--     mark:MARK   "attempt leg" that a message with this mark carries
--     seen:MARK   progress that some attempt has made
--     once:STEP   an effect that must not happen twice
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
  if at < now + 1 then redis.call('PUBLISH', prefix .. 'wake', stamp(at)) end
end

local function unschedule(row)
  redis.call('ZREM', prefix .. 'due:probe', row.id)
  redis.call('ZREM', prefix .. 'due:check', row.id)
end

-- Takes the dispatch from the node that has it, with all that was true only there.
local function vacate(row)
  if row.phase == 'queued' and row.node then redis.call('SREM', prefix .. 'held:' .. row.node, row.id) end
  row.node, row.node_name, row.ticket, row.gone, row.handing, row.sole_copy = nil, nil, nil, nil, nil, nil
  row.sent_by_us, row.forgotten = nil, nil
  row.action, row.compaction, row.compactable, row.excused, row.entered = nil, nil, nil, nil, now
end

-- Ends the dispatch. Only what has not completed keeps its message and checkpoint, for an operator to requeue.
local function settle(row, state)
  local key, lifetime = key_of(row.id), row.keep
  row.phase, row.state, row.action, row.held, row.account = 'settled', state, nil, nil, nil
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

-- Whether the holder of a ticket may still act for the dispatch. An earlier leg of the attempt may finish handing on.
local function owns(row, ticket)
  if row.observed then return true end
  if row.fenced or row.attempt > ticket.attempt then return false end
  -- An attempt that we do not know of is one that Redis has forgotten, unless it is from an earlier use of the id.
  if row.reused and row.attempt < ticket.attempt then return false end
  return row.ticket == ticket.token or row.ticket == nil or row.attempt < ticket.attempt or row.leg ~= ticket.leg
end

-- A new row for a delivery, which is a ticket with the facts that `store/claims.py` adds to it.
local function open(delivery)
  return {
    id = delivery.id, shard = delivery.shard, runtime = 'celery', phase = 'queued', entered = now,
    attempt = delivery.attempt, leg = delivery.leg, task = delivery.task, keep = delivery.keep,
    remember = delivery.remember, first_seen = delivery.seen,
  }
end
