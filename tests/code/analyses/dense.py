import numpy as np
from scipy import sparse

counts = sparse.random(9000, 9000, density=0.002, format="csr", rng=1)
centred = counts - np.asarray(counts.mean(axis=0))  # the most
print(centred.max())
