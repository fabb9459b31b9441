import matplotlib.pyplot as plt
import numpy as np

for number in range(25):
    figure, axes = plt.subplots(figsize=(20, 20))
    axes.plot(np.arange(100), np.sqrt(np.arange(100) + number))
    figure.canvas.draw()  # the most
