-- Keeps the results of finished calls for later attempts. From ARGV[3] on come names, each with its value; an empty
-- value removes one. Answers 1 for the owner, -1 if the ledger does not know of it yet, and 2 if Redis has no room.
--   call:NAME  in the row's hash, so that it goes when the row's checkpoint does

local delivery = cjson.decode(ARGV[2])
local row = load_for(delivery)
if row and not owns(row, delivery) then return 0 end
if not row or row.ticket ~= delivery.token or row.phase == 'settled' then return -1 end

local key, bytes = key_of(row.id), 0
for index = 3, #ARGV, 2 do
  bytes = bytes + #ARGV[index + 1]
  if ARGV[index + 1] == '' then redis.call('HDEL', key, 'call:' .. ARGV[index]) end
end
if bytes > 0 and not take_room(bytes) then return 2 end
for index = 3, #ARGV, 2 do
  if ARGV[index + 1] ~= '' then redis.call('HSET', key, 'call:' .. ARGV[index], ARGV[index + 1]) end
end
return 1
