"""The allocator hands pages that one line has just freed to another, which then takes no page fault."""

import numpy as np

generator = np.random.default_rng(1)
history, losses = [], []
for _ in range(80):
    batch = generator.random(4 << 17)
    history.append(batch * 2)  # holds 320
    losses.append(np.sort(batch[: 1 << 17]))  # holds 80
    sum(range(50_000))
