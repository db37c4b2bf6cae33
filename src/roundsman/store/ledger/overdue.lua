-- Goes before `receive.lua`, for a recorded message whose time is up. It is received on behalf of no node.

local delivery = cjson.decode(ARGV[2])
if not take_record(delivery.record) then return end
delivery.node, delivery.node_name, delivery.host, delivery.token = nil, nil, nil, nil
