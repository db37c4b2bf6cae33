-- Closes the compaction that a watched worker was asked for, with the event that says how it went. Answers 1 if it did.

local id, asked, kind, outcome, recovery = ARGV[2], ARGV[3], ARGV[4], ARGV[5], cjson.decode(ARGV[6])
local row = load(id)
if not row or row.compaction ~= asked then return 0 end

row.compaction = nil
save(row)
emit(row, kind, {outcome = outcome, detail = recovery.detail, passive = true})
emit(row, 'recovery', {recovery = recovery})
return 1
