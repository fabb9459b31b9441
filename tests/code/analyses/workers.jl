using Distributed
addprocs(2)
@everywhere function simulate(seed)
    paths = cumsum(ones(8000, 5000), dims = 1) # the most
    sleep(1)
    return paths[end, seed]
end
println(pmap(simulate, 1:2))
