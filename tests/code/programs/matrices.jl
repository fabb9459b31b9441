function layers(count)
    return [rand(1024, 2048) for _ in 1:count] # holds 480
end
stack = layers(30)
field = ones(1024, 1024, 20) # holds 160
sleep(0.5)
