"""A loop keeps a little of each pass, between work that keeps nothing."""

import numpy as np

generator = np.random.default_rng(1)
history, losses = [], []
for _ in range(80):
    history.append(generator.random(4 << 17))  # holds 320
    losses.append(np.sort(history[-1][: 1 << 17]))  # holds 80
    sum(range(50_000))
