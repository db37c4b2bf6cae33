-- Records a verdict, once for each incident, and marks its action as owed. Answers 1 if it was new.
--   incident:ID  string: the last incident that was judged with nothing to be done

local stub, verdict, incident, owed = cjson.decode(ARGV[2]), ARGV[3], ARGV[4], ARGV[5] == '1'
local row = load(stub.id)

if row and (row.attempt ~= stub.attempt or has_ended(row)) then return 0 end
if owed then
  if not row or row.action or row.revision ~= stub.revision or row.use ~= stub.use then return 0 end
  row.action, row.verdict = cjson.decode(verdict).action, verdict
  save(row)
  schedule(row, 'check', now + 2)
else
  local key = prefix .. 'incident:' .. stub.id
  if redis.call('GET', key) == incident then return 0 end
  redis.call('SET', key, incident, 'EX', stub.keep)
end
emit(stub, 'check.verdict', {verdict = cjson.decode(verdict)})
return 1
