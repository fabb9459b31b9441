"""Forked workers each allocate beside a table that they inherited."""

import multiprocessing
import time

import numpy as np

context = multiprocessing.get_context("fork")
barrier = context.Barrier(3)
table = np.ones(250 << 17)  # holds 250


def work() -> None:
    own = np.full(140 << 17, table[::512].sum())  # holds 420
    barrier.wait()
    time.sleep(0.3 * own.ndim)


workers = [context.Process(target=work) for _ in range(3)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
