-- A node has a recorded message that it will not claim: it is a copy, or runs unsupervised.

close_record(ARGV[2])
