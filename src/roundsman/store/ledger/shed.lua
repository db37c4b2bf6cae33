-- Gives up what the ledger keeps of ended dispatches. From ARGV[3] on, each is named with its parent. ARGV[2] is:
--   message  what a requeue would need
--   record   that, and what refuses its copies, since fleet state has let go of it

-- A full Redis lets a script go on once it has made a write that takes no memory.
redis.call('ZREM', prefix .. 'large', '')

local function read(id)
  local stored = redis.call('HGET', key_of(id), 'row')
  return stored and cjson.decode(stored) or row_of_unannounced(id)
end

-- A replay of its parent's outcome would send it again.
local function may_be_sent_again(parent_id)
  local parent = parent_id ~= '' and read(parent_id)
  return parent and (parent.phase == 'finishing' or parent.phase == 'answering')
end

local what = ARGV[2]
for index = 3, #ARGV, 2 do
  local id, row = ARGV[index], read(ARGV[index])
  local may_forget = what == 'record' and not may_be_sent_again(ARGV[index + 1])
  if may_forget then
    redis.call('DEL', done_key(id))
  elseif what == 'record' and redis.call('EXISTS', done_key(id)) == 1 then
    redis.call('APPEND', done_key(id), '!')
  end
  -- One that was only given up on may yet be claimed, and needs its message then.
  if row and row.phase == 'settled' and not row.forgotten then
    local _, kept = fields_of(id)
    -- An attempt that the row has fenced may still be running.
    if may_forget and row.attempt == 1 and not row.fenced then
      redis.call('DEL', key_of(id))
    elseif #kept > 0 or what == 'record' then
      if #kept > 0 then redis.call('HDEL', key_of(id), unpack(kept)) end
      row.shed = what
      save(row)
    end
  end
  note_size(id, {})
end
