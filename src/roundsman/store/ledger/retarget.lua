-- Follows a watched worker that someone else has moved. Orders decided before the move no longer stand.

local id, attempt, was, target = ARGV[2], tonumber(ARGV[3]), ARGV[4], ARGV[5]
local row = load(id)
if not row or row.attempt ~= attempt or row.phase ~= 'running' or row.target ~= was then return 0 end

row.target = target
save(row)
return 1
