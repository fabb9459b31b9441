import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np


def spectrum(seed):
    signal = np.random.default_rng(seed).random(25_000_000)  # the most
    time.sleep(0.5)
    return signal[::1000].mean()


if __name__ == "__main__":
    with ProcessPoolExecutor(3) as pool:
        print(list(pool.map(spectrum, range(6))))
