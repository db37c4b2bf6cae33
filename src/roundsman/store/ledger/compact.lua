-- Asks an attempt to compact. It counts as a recovery only once the attempt gives proof. Answers 1 if it did.

local order = cjson.decode(ARGV[2])
local row = row_for(order)
if not row then return 0 end

row.compaction, row.action, row.verdict, row.job = order.verdict, nil, nil, order.job
row.asked_to_compact_at = now
save(row)
emit(row, 'context.compacting', {name = order.recovery.reason, passive = not row.target or nil})
-- A terminal has no node to see it through, so checks do.
if row.target then schedule(row, 'check', now + 1) end
return 1
