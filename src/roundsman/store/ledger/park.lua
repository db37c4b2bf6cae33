-- A task is about to start. If the account that it names is parked, it gives up its delivery, and is sent again after
-- the reset like the work that met the limit. Answers 1 if it did.
--   limits  sorted set: account by when its usage limit resets

local delivery, account = cjson.decode(ARGV[2]), ARGV[3]
local resets_at = tonumber(redis.call('ZSCORE', prefix .. 'limits', account) or 0)
if resets_at <= now then return 0 end

local row = load_for(delivery)
if not row or row.attempt ~= delivery.attempt or row.leg ~= delivery.leg then return 0 end
-- The answer to the same call may have been lost.
if row.phase == 'sending' and row.account == account then return 1 end
if row.phase ~= 'queued' or row.holder ~= delivery.token or row.ambiguous then return 0 end

vacate(row)
row.phase, row.held, row.account, row.not_before, row.verdict = 'sending', true, account, resets_at, nil
save(row)

local detail = 'parked before its start, until the limit of ' .. account .. ' resets'
emit(row, 'recovery', {recovery = {action = 'park', done = true, detail = detail, reason = 'usage_limit'}})
emit(row, 'dispatch.suspended', {not_before = resets_at})
schedule(row, 'check', resets_at)
return 1
