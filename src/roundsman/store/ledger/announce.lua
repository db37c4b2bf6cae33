-- Announces the dispatches that were received over ARGV[2] seconds ago, and any that are named after that.

announce_received_before(now - tonumber(ARGV[2]))
for index = 3, #ARGV do announce_late(ARGV[index]) end
