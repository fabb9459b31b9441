import numpy as np
from scipy.cluster.hierarchy import linkage

points = np.random.default_rng(1).random((9000, 5))
tree = linkage(points, method="average")  # the most
print(tree[-1])
