-- A node is through with a delivery. Answers 1 if it was the owner. ARGV[3] says how it ended:
--   completed, failed, cancelled  for good
--   handed                        the task has published its own next leg
--   returned                      the message has gone back to the broker
--   gone                          its process died; what happens next is for the supervisor to say

local delivery, how, detail, outcome = cjson.decode(ARGV[2]), ARGV[3], ARGV[4], ARGV[5]
local row = load(delivery.id)
local news = {detail = detail ~= '' and detail or nil, outcome = outcome ~= '' and outcome or nil}

if not row then
  if how == 'gone' then return 0 end
  row = open(delivery)
  row.observed = delivery.observed
  announce(row, 'dispatch.spawned', {name = 'new'})
elseif not owns(row, delivery) then
  return 0
elseif row.attempt > delivery.attempt or (row.attempt == delivery.attempt and row.leg > delivery.leg) then
  return 1
elseif row.phase == 'settled' or row.phase == 'answering' then
  return row.ticket == delivery.token and how ~= 'gone' and 1 or 0
end

if how == 'gone' then
  if row.ticket ~= delivery.token then
    -- It died before it could claim, so it never started.
    if row.phase ~= 'queued' or row.node ~= delivery.node then return 0 end
  end
  row.gone = news.detail
  save(row)
  schedule(row, 'check', now)
  return 1
end

row.attempt, row.leg = delivery.attempt, delivery.leg
if how == 'handed' or how == 'returned' then
  local ours_alone = how == 'returned' and row.sole_copy
  vacate(row)
  row.phase = how == 'handed' and 'handed' or ours_alone and 'sending' or 'queued'
  save(row)
  if not row.held then announce(row, 'dispatch.queued', {}) end
  schedule(row, 'check', now + (ours_alone and 0 or 1))
else
  if row.phase == 'queued' then vacate(row) end
  row.ticket = delivery.token
  emit(row, 'dispatch.' .. how, news)
  settle(row, how)
end
return 1
