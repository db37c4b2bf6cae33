if not token and store_unannounced(delivery, ARGV[2], ARGV[3]) then
  return {'run', delivery.attempt, delivery.leg, delivery.id, delivery.fresh and delivery.fresh_use or delivery.use, ''}
end
