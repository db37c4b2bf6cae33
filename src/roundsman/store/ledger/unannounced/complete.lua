if is_own and started and not state then return store_result() and settle_briefly() or 0 end
