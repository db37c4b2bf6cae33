-- An attempt notes something about itself. Answers 1 for the owner, and -1 if the ledger does not know of it yet.
--   compactable  it can be asked to compact; the value is 'agent' if only an adapter has offered that
--   uncompactable  it can no longer be
--   checkpoint   it may be run again, from the value if there is one. This claims no progress
--   compacted    it has; the value is empty, or why it could not
--   withdrawn    the compaction is no longer needed, and why
--   pin          its next attempts must run on this host
--   slot:NAME    a private value for later attempts

local delivery, name, value = cjson.decode(ARGV[2]), ARGV[3], ARGV[4]
local row = load_for(delivery)
if row and not owns(row, delivery) then return 0 end
if not row or row.ticket ~= delivery.token or row.phase == 'settled' then return -1 end

local function withdraw(why)
  emit(row, 'context.compaction_failed', {outcome = 'interrupted', passive = true})
  local reason = cjson.decode(row.compaction).reason
  emit(row, 'recovery', {recovery = {action = 'compact_and_resume', done = false, detail = why, reason = reason}})
  row.compaction = nil
end

if name == 'compactable' then
  row.compactable, row.agent_compacts = true, value == 'agent' or nil
elseif name == 'uncompactable' then
  row.compactable = nil
  if row.compaction then withdraw('the agent had finished, so there was nothing to compact') end
elseif name == 'checkpoint' then
  if value ~= '' then redis.call('HSET', key_of(row.id), name, value) end
  if row.checkpointed then return 1 end
  row.checkpointed = true
elseif name == 'compacted' then
  if not row.compaction then return 1 end
  local detail = value == '' and 'compacted and resumed' or 'the compaction failed: ' .. value
  local reason = cjson.decode(row.compaction).reason
  emit(row, 'recovery', {recovery = {action = 'compact_and_resume', done = value == '', detail = detail, reason = reason}})
  row.compaction = nil
elseif name == 'withdrawn' then
  if not row.compaction then return 1 end
  withdraw(value)
elseif name == 'pin' then
  row.pin = delivery.host
else
  redis.call('HSET', key_of(row.id), name, value)
  return 1
end
save(row)
return 1
