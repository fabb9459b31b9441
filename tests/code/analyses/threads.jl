parts = Vector{Vector{Float64}}(undef, 16)
Threads.@threads for part in 1:16
    parts[part] = randn(5_000_000) # the most
end
sleep(0.3)
