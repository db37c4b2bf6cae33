-- A task's body has ended. If it still owns the dispatch, its outcome is final from here on: should the node die before
-- the result is stored, the outcome is replayed and the body is not. Answers 1 for the owner.

local ending, outcome = ARGV[3], ARGV[4]
local row = load_for(delivery)
if not row then return 1 end
if not owns(row, delivery) then return 0 end

if row.ticket == delivery.token and row.phase == 'running' then
  row.phase, row.state, row.action = 'finishing', ending, nil
  save(row, 'outcome', outcome)
end
return 1
