-- Records a decision that moves nothing: why a job did not act. It is said once for each attempt and wording.
-- ARGV[5] is the action owed from now on: '' for none, or '=' to leave it as it is.

local id, attempt, recovery, action = ARGV[2], tonumber(ARGV[3]), ARGV[4], ARGV[5]
local row = load(id)
if not row or row.attempt ~= attempt then return 0 end

local note = attempt .. ' ' .. recovery
if action == '=' then
  if row.note == note or row.phase == 'settled' then return 0 end
elseif not row.action or row.action == action then
  return 0
else
  row.action = action ~= '' and action or nil
  schedule(row, 'check', now)
end
row.note = note
save(row)
emit(row, 'recovery', {recovery = cjson.decode(recovery)})
return 1
