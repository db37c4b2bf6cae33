-- What senders record of messages that have a queue_timeout. A record is named "RECORD TASK_ID".
--   sent            sorted set: records by when their time is up
--   sent:TASK_ID    hash: RECORD, as `send_records.py` describes it; and message:RECORD
--   started:RECORD  string, for a few minutes: a node was through with the message before its record came

local function split_record(name) return string.match(name, '^(%S+) (.*)$') end

-- Whether there was one.
local function take_record(name)
  local record, task_id = split_record(name)
  redis.call('ZREM', prefix .. 'sent', name)
  return redis.call('HDEL', prefix .. 'sent:' .. task_id, record, 'message:' .. record) > 0
end

-- The message no longer waits. The key outlasts `send_records.TRIED_FOR`.
local function close_record(name)
  if not take_record(name) then redis.call('SET', prefix .. 'started:' .. split_record(name), '', 'EX', 600) end
end
