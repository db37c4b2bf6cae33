-- Takes deliveries and their messages in turn, up to the first that needs `receive.lua`. Answers how many it took.

for index = 2, #ARGV, 2 do
  if not store_unannounced(cjson.decode(ARGV[index]), ARGV[index], ARGV[index + 1]) then return index / 2 - 1 end
end
return (#ARGV - 1) / 2
