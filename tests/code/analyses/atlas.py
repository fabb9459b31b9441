import anndata
import scanpy as sc
from scipy import sparse

counts = sparse.random(20000, 4000, density=0.01, format="csr", rng=1)
cells = anndata.AnnData(counts)
sc.pp.log1p(cells)
sc.pp.scale(cells)  # the most
print(cells.X.shape)
