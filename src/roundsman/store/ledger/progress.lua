-- Saves a checkpoint, and refills the budget if this is progress that no earlier attempt had made. Answers 1 for the
-- owner, and -1 if the ledger does not know of the attempt yet.

local delivery, mark, count, checkpoint = cjson.decode(ARGV[2]), ARGV[3], tonumber(ARGV[4]), ARGV[5]
local MOST_MARKS = 128

local row = load_for(delivery)
if row and not owns(row, delivery) then return 0 end
if not row or row.ticket ~= delivery.token or row.phase == 'settled' then return -1 end
local key = key_of(row.id)

row.first_mark = row.first_mark or mark
if count == 1 then row.started_over = mark == row.first_mark end

local new = mark ~= row.last_mark and redis.call('HEXISTS', key, 'seen:' .. mark) == 0
if new and (row.marks or 0) < MOST_MARKS then
  row.marks = (row.marks or 0) + 1
  redis.call('HSET', key, 'seen:' .. mark, 1)
elseif row.started_over then
  -- Past the marks we keep, an attempt that began again from the top is new only once it has gone further.
  new = new and count > (row.furthest or 0)
end
row.last_mark, row.furthest = mark, math.max(count, row.furthest or 0)
if new then refill(row) end

-- Progress has its own counter and leaves the revision alone, or a busy task could outrun an order to end it.
row.progress = (row.progress or 0) + 1
if checkpoint ~= '' then
  row.checkpointed = true
  redis.call('HSET', key, 'checkpoint', checkpoint)
end
redis.call('HSET', key, 'row', cjson.encode(row))
return 1
