-- A task is about to start. Answers {'refuse'}, {'unknown'} or {'run', checkpoint, last verdict}.
-- ARGV[3] is the id of the process that is to run it, if it is that process which asks.

local delivery, pid = cjson.decode(ARGV[2]), tonumber(ARGV[3])
local row, other_use = load_for(delivery)
-- Until the node has registered it, only its send record would answer for it if that node died.
local will_register = not row and not delivery.no_room and not (other_use and other_use.phase ~= 'settled')
if delivery.record and not will_register then close_record(delivery.record) end
if not row or (row.attempt < delivery.attempt and not row.spent) then return {'unknown'} end
if row.attempt == delivery.attempt and row.leg < delivery.leg and not row.fenced and not row.spent then return {'unknown'} end

if row.ticket ~= delivery.token then
  -- We had given up on this very message, which a node had all along.
  local welcome = row.forgotten and not row.spent and row.attempt == delivery.attempt and row.leg == delivery.leg
  local waiting = welcome or row.phase == 'queued' or (row.phase == 'sending' and not row.held)
  if not waiting or row.attempt ~= delivery.attempt or row.leg ~= delivery.leg then
    local superseded = row.fenced or row.attempt > delivery.attempt
    record_drop(row, delivery, superseded and 'its attempt has been superseded' or 'another copy has started')
    return {delivery.observed and 'run' or 'refuse'}
  end
  if welcome then
    reopen(row)
    schedule(row, 'probe', now + 1)
  end
  vacate(row)
  row.phase, row.ticket, row.node, row.node_name = 'running', delivery.token, delivery.node, delivery.node_name
  row.host, row.pid, row.not_before, row.previous = delivery.host, pid, nil, nil
  save(row, 'beat', stamp(now))
  announce(row, 'dispatch.spawned', {name = welcome and 'new' or nil})
elseif row.fenced then
  return {'refuse'}
elseif pid and row.pid and pid ~= row.pid and not delivery.observed then
  -- The pool gives a task to another process if the first dies before its acceptance has been read. That is a loss.
  if not has_ended(row) then
    row.gone = row.gone or 'its process on ' .. delivery.node_name .. ' died'
    save(row)
    schedule(row, 'check', now)
  end
  return {'refuse'}
end

local checkpoint = row.checkpointed and redis.call('HGET', key_of(row.id), 'checkpoint')
return {'run', checkpoint or '', row.last_verdict or ''}
