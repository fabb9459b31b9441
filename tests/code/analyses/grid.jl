function relax(size)
    field = zeros(size, size)
    history = Matrix{Float64}[]
    for step in 1:30
        field .+= 1.0
        push!(history, copy(field)) # the most
    end
    return history
end
kept = relax(1600)
sleep(0.3)
