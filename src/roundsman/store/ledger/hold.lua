-- Suspends an attempt where it is, or lets it go on. Answers 1 if it did.
-- One that has not started gives up its delivery, and is sent again when it is let go.

local order, held = cjson.decode(ARGV[2]), ARGV[3] == '1'
local row = row_for(order)
if not row then return 0 end

if held and row.phase == 'queued' then
  vacate(row)
  row.phase = 'sending'
end
row.held, row.account, row.action, row.verdict = held or nil, order.account, nil, nil
row.not_before = order.delay and now + order.delay
save(row)

emit(row, 'recovery', {recovery = order.recovery})
local kind = held and 'suspended' or (row.phase == 'running' or row.phase == 'finishing') and 'resumed' or 'queued'
emit(row, 'dispatch.' .. kind, {not_before = row.not_before})
schedule(row, 'check', row.not_before or now + 2)
return 1
