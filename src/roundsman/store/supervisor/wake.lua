-- Tells beat of a moment at which something falls due.
--   wake  the channel
-- A user whose ACL has no channels may not. Beat then looks more often, and the write that this is part of must stand.
redis.pcall('PUBLISH', prefix .. 'wake', ARGV[2])
