-- Records a decision that moves nothing: why a job did not act. It is said once for each attempt and wording.
-- ARGV[5] is 'drop' if the owed action is given up with that.

local id, attempt, recovery, drop = ARGV[2], tonumber(ARGV[3]), ARGV[4], ARGV[5] == 'drop'
local row = load(id)
if not row or row.attempt ~= attempt then return 0 end

local note = attempt .. ' ' .. recovery
if not drop then
  if row.note == note or row.phase == 'settled' then return 0 end
elseif not row.action then
  return 0
else
  row.action = nil
  schedule(row, 'check', now)
end
row.note = note
save(row)
emit(row, 'recovery', {recovery = cjson.decode(recovery)})
return 1
