import numpy as np
import pandas as pd

random = np.random.default_rng(1)
orders = pd.DataFrame({"shop": random.integers(0, 5000, 300_000), "price": random.random(300_000)})
staff = pd.DataFrame({"shop": np.repeat(np.arange(5000), 40), "wage": random.random(200_000)})
both = orders.merge(staff, on="shop")  # the most
print(len(both))
