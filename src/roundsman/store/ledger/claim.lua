-- A task is about to start. Answers {'refuse'}, {'unknown'} or {'run', checkpoint, last verdict}.

local ticket = cjson.decode(ARGV[2])
local row = load_for(ticket)
if not row or (row.attempt < ticket.attempt and not row.spent) then return {'unknown'} end
if row.attempt == ticket.attempt and row.leg < ticket.leg and not row.fenced and not row.spent then return {'unknown'} end

if row.ticket ~= ticket.token then
  local waiting = row.phase == 'queued' or (row.phase == 'sending' and not row.held)
  if not waiting or row.attempt ~= ticket.attempt or row.leg ~= ticket.leg then
    local superseded = row.fenced or row.attempt > ticket.attempt
    record_drop(row, ticket, superseded and 'its attempt has been superseded' or 'another copy has started')
    return {ticket.observed and 'run' or 'refuse'}
  end
  vacate(row)
  row.phase, row.ticket, row.node, row.node_name = 'running', ticket.token, ticket.node, ticket.node_name
  row.host, row.not_before, row.previous = ticket.host, nil, nil
  save(row, 'beat', stamp(now))
  announce(row, 'dispatch.spawned', {})
elseif row.fenced then
  return {'refuse'}
end

local checkpoint = row.checkpointed and redis.call('HGET', key_of(row.id), 'checkpoint')
return {'run', checkpoint or '', row.last_verdict or ''}
