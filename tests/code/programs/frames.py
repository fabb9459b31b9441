"""pandas allocates deep inside."""

import time

import numpy as np
import pandas as pd

rows = 4 << 20
values = np.random.default_rng(1).random((rows, 4))  # holds 128
table = pd.DataFrame(values, columns=list("abcd"), copy=False)
stacked = pd.concat([table, table, table], ignore_index=True)  # holds 384
scaled = table.mul(2.0)  # holds 128
time.sleep(0.3)
