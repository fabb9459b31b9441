"""Normalizes one organ's table of counts. The liver's is far larger than the others."""

import sys
import time
from pathlib import Path

import numpy as np
import numpy.typing as npt


def load(path: Path) -> npt.NDArray[np.uint8]:
    cells = int(path.read_text())
    return np.ones((cells, 1024), dtype=np.uint8)


def normalize(raw: npt.NDArray[np.uint8]) -> npt.NDArray[np.float64]:
    counts = np.array(raw, dtype=np.float64)
    counts /= 1024
    return counts


def main(path: Path) -> None:
    raw = load(path)
    print(f"{path}: {len(raw)} cells loaded", flush=True)
    time.sleep(len(raw) / 12000)  # Stands for a check of each cell.
    counts = normalize(raw)
    time.sleep(8)
    print(f"{path}: {len(counts)} cells normalized", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
