import numpy as np
from joblib import Parallel, delayed


def score(data):
    shifted = np.tile(data, 3)  # the most
    return shifted.sum() + shifted.max() + shifted.min()


data = np.ones(12_000_000)
print(Parallel(n_jobs=3)(delayed(score)(data) for _ in range(9)))
