"""Loads some data, then computes on it with temporaries, as an analysis does."""

import numpy as np

generator = np.random.default_rng(1)
data = generator.random((200, 1 << 17))
for row in data:
    np.sort(np.sin(row) * row)
