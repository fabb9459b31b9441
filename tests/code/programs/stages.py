"""Two stages of nearly one height, one after the other."""

import os
import subprocess
import time

import numpy as np

subprocess.run([os.environ["MEMPROFILE"], "mark", "Load"], check=True)
raw = np.ones(460 << 17)
time.sleep(1.2)
del raw
time.sleep(1)
subprocess.run([os.environ["MEMPROFILE"], "mark", "fit"], check=True)
model = np.ones(500 << 17)  # holds 500
time.sleep(1.2)
