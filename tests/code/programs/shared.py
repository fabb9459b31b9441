"""Workers read a table in shared memory, after a higher peak that is soon over."""

import mmap
import os

import numpy as np

table = np.frombuffer(mmap.mmap(-1, 150 << 20))
table.fill(1)  # holds 150
np.ones(250 << 17).sum()  # holds 250
for _ in range(3):
    if not os.fork():
        os._exit(int(table.sum() + table.sum() == 0))
for _ in range(3):
    os.wait()
