"""One thread allocates while another computes and holds the GIL."""

import threading

import numpy as np

batches: list[np.ndarray] = []


def load() -> None:
    for _ in range(8):
        batches.append(np.ones(50 << 17))  # holds 400


loader = threading.Thread(target=load)
loader.start()
count = 0
while loader.is_alive() or count < 2_000_000:
    count += 1
