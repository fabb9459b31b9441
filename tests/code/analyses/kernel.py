from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import rbf_kernel

points, _ = make_blobs(9000, n_features=20, random_state=1)
similarity = rbf_kernel(points)  # the most
print(similarity.mean())
