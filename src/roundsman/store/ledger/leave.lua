-- A node is through with a delivery. Answers 1 if it was the owner, and -1 if the ledger cannot tell. ARGV[3] says how:
--   completed, failed, cancelled  for good
--   handed                        the task has published its own next leg
--   returned                      the message has gone back to the broker
--   untold                        its outcome is committed, but the result backend would not take it
--   unsupervised                  we met a fault, and the message goes on as it would without us
--   gone                          its process died; what happens next is for the supervisor to say

local how, detail, outcome = ARGV[3], ARGV[4], ARGV[5]
local row, other_use = load_for(delivery)
local news = {detail = detail ~= '' and detail or nil, outcome = outcome ~= '' and outcome or nil}

local claimed = row and row.ticket == delivery.token
if delivery.record and not claimed and how ~= 'gone' and how ~= 'returned' then close_record(delivery.record) end

if not row then
  if how == 'gone' or how == 'untold' then return -1 end
  if how == 'unsupervised' then return 1 end
  if other_use and other_use.replacing and other_use.phase == 'handed' then
    -- This was the end of the canvas that took that task's place.
    emit(other_use, 'dispatch.completed', {detail = 'it was replaced'})
    settle(other_use, 'completed')
  end
  -- It ran beside another use of its id, and the ledger never heard of it.
  if other_use and other_use.phase ~= 'settled' then return 1 end
  if not (delivery.no_room and take_room or has_last_room)(DISPATCH_BYTES) then
    -- A heartbeat may have asked for it to be registered. A Redis that is quite full refuses either write, and the node
    -- then tells us again when that outage is over.
    if has_last_room(0) then
      redis.call('SET', prefix .. 'left:' .. delivery.token, '', 'EX', 10)
    else
      redis.call('SET', prefix .. 'room', '0', 'PX', 100)
    end
    return 1
  end
  row = open(delivery, other_use)
  row.observed = delivery.observed
  redis.call('HSET', key_of(row.id), 'mark:' .. delivery.mark, string.format('%d %d', row.attempt, row.leg))
  announce(row, 'dispatch.spawned', {name = 'new'})
elseif not owns(row, delivery) then
  return 0
elseif row.attempt > delivery.attempt or (row.attempt == delivery.attempt and row.leg > delivery.leg) then
  -- Once its use is spent, the dispatch's events are those of another.
  if how == 'handed' and row.attempt == delivery.attempt and not row.spent then emit(row, 'leg.ended', news) end
  return 1
elseif has_ended(row) then
  return row.ticket == delivery.token and how ~= 'gone' and 1 or 0
end

if how == 'gone' then
  if row.ticket ~= delivery.token then
    -- It died before the ledger had heard of its start.
    if row.phase ~= 'queued' or row.node ~= delivery.node or row.spent_ticket == delivery.token then return 0 end
  end
  -- A sidecar says this at every heartbeat. A new revision each time would outrun the orders that recover it.
  local gone, excused = row.gone or news.detail, row.excused or outcome == 'excused' or nil
  if gone ~= row.gone or excused ~= row.excused then
    row.gone, row.excused = gone, excused
    save(row)
  end
  schedule(row, 'check', now)
  return 1
end

if how == 'handed' and row.replacing and row.task_id then
  -- The end of the canvas will bear the task id alone, and so be a dispatch of its own.
  how, news.detail = 'completed', 'it was replaced'
elseif how == 'unsupervised' then
  if row.ticket ~= delivery.token and row.holder ~= delivery.token then return 0 end
  -- With no delivery on it, the row stands in the way of nothing that the task does.
  vacate(row)
  row.forgotten = true
  emit(row, 'dispatch.stopped', news)
  settle(row, 'stopped')
  return 1
end

row.attempt, row.leg = delivery.attempt, delivery.leg
if how == 'untold' then
  if row.phase ~= 'finishing' then return -1 end
  vacate(row)
  await_answer(row)
elseif how == 'handed' or how == 'returned' then
  local ours_alone = how == 'returned' and row.sole_copy
  vacate(row)
  row.spent_ticket = delivery.token
  begin_to_wait(row)
  row.phase = how == 'handed' and 'handed' or ours_alone and 'sending' or 'queued'
  save(row)
  if not row.held then announce(row, 'dispatch.queued', {}) end
  emit(row, 'leg.ended', news)
  schedule(row, 'check', now + (ours_alone and 0 or 1))
else
  if row.phase == 'queued' then vacate(row) end
  row.ticket = delivery.token
  emit(row, 'dispatch.' .. how, news)
  settle(row, how)
end
return 1
