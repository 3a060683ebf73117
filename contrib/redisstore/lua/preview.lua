-- Charges nothing. Leases may have been reaped, which a known tenant must keep.
if stored[1] then save(now) end
return 0
