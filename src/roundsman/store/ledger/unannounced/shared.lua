-- A new dispatch gets its row, its events and its first probe only when it is announced. Most are over before that.
-- A script of this folder goes before the one of the same name outside it. It answers as that one would, if the call
-- is an unannounced dispatch's own and needs no row. Otherwise that one runs, and announces the dispatch as it loads it.
--   new:ID       hash: `delivery` and `message` as they were received, its `token` and `parent`, and the time `opened`;
--                `started` and `pid` once it is claimed; `state` and `outcome` once it is committed
--   unannounced  sorted set: the ids of those, by when each was received

local delivery = cjson.decode(ARGV[2])
local new_key = prefix .. 'new:' .. delivery.id
local token, opened, started, state, parent = unpack(redis.call('HMGET', new_key, 'token', 'opened', 'started', 'state', 'parent'))
local is_own = token == delivery.token
