-- Ends an attempt and opens the next, which is then owed a sending. Answers 1 if it did.
-- With `carrier`, the broker has delivered the message again already, and that copy is the next attempt.

local order = cjson.decode(ARGV[2])
local row = row_for(order)
if not row then return 0 end
local key = key_of(row.id)

if row.phase == 'finishing' then
  -- The body has run and its outcome is ours; only the telling is left.
  order.recovery.action, order.recovery.charged = 'answer', false
  order.recovery.detail = 'it had finished, so its outcome is replayed and nothing runs again'
  emit(row, 'recovery', {recovery = order.recovery})
  fence(row, order)
  await_answer(row)
  return 1
end

emit(row, 'recovery', {recovery = order.recovery})
if has_ended(row) then
  reopen(row)
  row.revived = true
else
  emit(row, 'dispatch.' .. order.state, {detail = order.detail, outcome = order.recovery.reason})
end

fence(row, order)
row.keeps_expiry = order.keeps_expiry and (row.attempt == 1 or row.keeps_expiry) or nil
row.attempt, row.phase, row.job = row.attempt + 1, 'sending', order.job
row.requeues, row.streak, row.not_before = order.requeues, order.streak, now + (order.delay or 0)
row.free_requeues, row.node_losses, row.apart = order.free_requeues, order.node_losses, order.apart or nil
row.held, row.account = order.account and true, order.account
if order.carrier then
  row.phase, row.not_before, row.tag, row.stale_tag = 'queued', nil, row.stale_tag, nil
  begin_to_wait(row)
  redis.call('HSET', key, 'mark:' .. order.carrier, string.format('%d %d', row.attempt, row.leg))
end
save(row)

announce(row, row.held and 'dispatch.suspended' or 'dispatch.queued', {not_before = row.not_before})
schedule(row, 'check', math.max(now + 2, row.not_before or 0))
return 1
