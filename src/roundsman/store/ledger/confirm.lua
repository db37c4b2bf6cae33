-- A task is about to write or publish something. Answers 1 if it still may.
-- ARGV[3] is '', 'handing' if it is about to publish its own next leg, 'replacing' if a canvas is about to take its place,
-- or the name of a step that may happen only once.

local step = ARGV[3]
local row = load_for(delivery)
if not row then return 1 end
if not owns(row, delivery) and row.answerer ~= delivery.token then return 0 end

if row.done then return 1 end
if step == 'handing' or step == 'replacing' then
  if row.ticket == delivery.token then
    row.handing, row.replacing = true, step == 'replacing' or nil
    save(row)
  end
elseif step ~= '' and not row.spent then
  local key = key_of(row.id)
  redis.call('HSETNX', key, 'once:' .. step, delivery.token)
  if redis.call('HGET', key, 'once:' .. step) ~= delivery.token then return 0 end
end
return 1
