function index(count)
    seen = Dict{Int,Vector{Float64}}()
    for key in 1:count
        seen[key] = fill(1.0, 100) # the most
    end
    return seen
end
table = index(700_000)
sleep(0.3)
