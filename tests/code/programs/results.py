"""A thread of the pool's receives the results, while the user's line waits."""

import multiprocessing
import sys
import time


def tile(number: int) -> bytes:
    return bytes([number + 1]) * (10 << 20)


if __name__ == "__main__":
    with multiprocessing.get_context((sys.argv[1:] or ["fork"])[0]).Pool(2) as pool:
        tiles = pool.map(tile, range(50), chunksize=1)  # holds 500
    time.sleep(0.3)
