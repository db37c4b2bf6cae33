-- The attempt that was owed a sending has been sent. A runtime with no node to claim it has started it outright.
-- `target` is where the attempt now is: a terminal, or the delivery tag of a message.

local id, attempt, started, target = ARGV[2], tonumber(ARGV[3]), ARGV[4] == '1', ARGV[5]
local row = load(id)
if not row or row.attempt ~= attempt or row.phase ~= 'sending' or row.held then return 0 end

row.phase, row.entered, row.previous, row.not_before = started and 'running' or 'queued', now, nil, nil
row.sent_by_us = true
if not started then begin_to_wait(row) end
if target ~= '' then row[started and 'target' or 'tag'], row.taken = target, nil end
save(row)
if started then announce(row, 'dispatch.spawned', {}) end
schedule(row, 'probe', now + 1)
return 1
