import torch

torch.manual_seed(1)
model = torch.nn.Sequential(torch.nn.Linear(256, 4096), torch.nn.ReLU(), torch.nn.Linear(4096, 1))
batch, losses = torch.randn(4096, 256), []
for _ in range(10):
    loss = model(batch).pow(2).mean()  # the most
    losses.append(loss)
print(sum(losses))
