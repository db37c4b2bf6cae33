-- A body has returned, and nothing follows from that but its result. Commits, stores the result and leaves, in one step.
-- Answers 1 if it did, or 0 if it changed nothing and the node must take those steps one by one.

local row = load_for(delivery)
if not row or row.fenced or row.ticket ~= delivery.token then return 0 end
if row.attempt ~= delivery.attempt or row.leg ~= delivery.leg then return 0 end
if row.phase == 'settled' and row.state == 'completed' then return 1 end
if row.phase ~= 'running' or not store_result() then return 0 end

emit(row, 'dispatch.completed', {})
settle(row, 'completed')
return 1
