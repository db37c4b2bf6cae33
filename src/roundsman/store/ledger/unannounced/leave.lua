if is_own and started and ARGV[3] == 'completed' and ARGV[4] == '' then return settle_briefly() end
