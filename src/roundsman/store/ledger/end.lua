-- Ends a dispatch for good, from outside. A task's waiters are then owed an answer. Answers 1 if it did.
-- With `if_missing`, it ends only for want of its message, which still runs should it turn up.

local order = cjson.decode(ARGV[2])
local row = row_for(order)
if not row then return 0 end

emit(row, 'recovery', {recovery = order.recovery})
emit(row, 'dispatch.' .. order.state, {detail = order.detail, outcome = order.recovery.reason})
fence(row, order)
row.state, row.failure = order.state, {message = order.detail, reason = order.recovery.reason}
if order.quietly then
  row.previous, row.forgotten = nil, order.recovery.action == 'forget' or nil
  settle(row, order.state)
else
  row.forgotten = order.if_missing or nil
  await_answer(row)
end
return 1
