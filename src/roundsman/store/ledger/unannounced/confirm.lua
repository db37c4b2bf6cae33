if is_own and ARGV[3] == '' then return 1 end
