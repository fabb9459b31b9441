import dask.array as da

field = da.random.default_rng(1).random((8000, 8000), chunks=2000)
held = field.persist(scheduler="threads", num_workers=3)  # the most
print(held.mean().compute())
