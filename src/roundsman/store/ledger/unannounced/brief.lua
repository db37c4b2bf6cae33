-- Settles a dispatch that has completed unannounced. One entry in the log, a `Brief`, tells its whole life.
local function settle_briefly()
  local function milliseconds(span) return math.max(0, math.floor(1000 * span + 0.5)) end
  local waited, ran = milliseconds(tonumber(started) - tonumber(opened)), milliseconds(now - tonumber(started))
  local brief = {delivery.id, delivery.task, delivery.node_name, waited, ran, parent ~= '' and parent or nil}
  if delivery.chord_body then brief[6], brief[7] = brief[6] or cjson.null, delivery.chord_body end
  append(delivery.shard, 'brief', brief)
  redis.call('DEL', new_key)
  redis.call('ZREM', prefix .. 'unannounced', delivery.id)
  save_done(delivery, delivery.mark, token)
  return 1
end
