"""The peak lasts only as long as one expression's temporaries."""

import numpy as np


def spread(values: np.ndarray) -> float:
    both = np.concatenate([values, values])  # holds 360
    return float(both[::4096].sum())


samples = np.random.default_rng(1).random(180 << 17)  # holds 180
spread(samples)
np.sort(samples[: 1 << 20])
