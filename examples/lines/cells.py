"""Reads counts for many cells, finds each one's nearest, and bootstraps their quantiles in three workers."""

import multiprocessing
import time

import numpy as np
import numpy.typing as npt

Table = npt.NDArray[np.float32]
GENES = 512


def read_sample(number: int) -> Table:
    time.sleep(0.2)
    return np.random.default_rng(number).random((12_000, GENES), dtype=np.float32)


def load() -> Table:
    samples = [read_sample(number) for number in range(16)]
    return np.concatenate(samples)


def nearest(cells: Table) -> npt.NDArray[np.intp]:
    similarity = cells @ cells.T
    np.fill_diagonal(similarity, 0)
    ranks = np.argsort(similarity[:2500], axis=1)
    time.sleep(1)
    return ranks[:, -1].copy()


def bootstrap(cells: Table, seed: int) -> None:
    time.sleep(seed * 0.7)
    generator, draws = np.random.default_rng(seed), []
    for _ in range(8):
        rows = generator.integers(len(cells), size=20_000)
        draws.append(cells[rows])
        draws[-1].sort(axis=1)
        time.sleep(0.4)


def main() -> None:
    cells = load()
    time.sleep(1)
    nearest(cells[:10_000])
    time.sleep(1)
    context = multiprocessing.get_context("fork")
    workers = [context.Process(target=bootstrap, args=(cells, seed)) for seed in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    time.sleep(1)


if __name__ == "__main__":
    main()
