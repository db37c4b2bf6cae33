-- Gives up what the ledger keeps of ended dispatches, which are named from ARGV[3] on. ARGV[2] says how much:
--   messages  what a requeue would need
--   rows      that, and what refuses their copies. A row stays if an attempt that it has fenced may still be running
--   sizes     nothing but the note of their size, since they expire by themselves

-- A full Redis lets a script go on once it has made a write that takes no memory.
redis.call('ZREM', prefix .. 'large', '')

local what = ARGV[2]
for index = 3, #ARGV do
  local id = ARGV[index]
  local stored = what ~= 'sizes' and redis.call('HGET', key_of(id), 'row')
  local row = stored and cjson.decode(stored)
  if what == 'rows' then redis.call('DEL', done_key(id)) end
  if row and row.phase == 'settled' then
    local _, kept = fields_of(id)
    if what == 'rows' and row.attempt == 1 and not row.fenced then
      redis.call('DEL', key_of(id))
    elseif #kept > 0 then
      redis.call('HDEL', key_of(id), unpack(kept))
      row.shed = true
      save(row)
    end
  end
  note_size(id, {})
end
