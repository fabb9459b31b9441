function smooth!(field, rounds)
    for _ in 1:rounds, j in 2:size(field, 2)-1, i in 2:size(field, 1)-1
        field[i, j] = (field[i-1, j] + field[i+1, j] + field[i, j-1] + field[i, j+1]) / 4
    end
end
smooth!(rand(2000, 2000), 120)
