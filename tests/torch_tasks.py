"""Small PyTorch tasks, at the top level of a file so that worker processes can load them."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tersefed


def blobs(seed, rows=96, dtype=torch.float32):
    """Three classes, well apart, in 8 dimensions."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(3, (rows,), generator=generator)
    points = torch.randn(rows, 8, generator=generator) + 4 * torch.eye(8)[labels]
    return TensorDataset(points.to(dtype), labels)


def network():
    hidden = nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1)
    return nn.Sequential(*hidden, nn.Linear(16, 3))


def classify(site, model=None, dtype=torch.float32, **options):
    model = (model or network()).to(site.params.get("device", "cpu"), dtype)
    workers = site.params.get("workers", 0)
    loader = DataLoader(blobs(site.index, dtype=dtype), 16, shuffle=True, num_workers=workers)
    optimizer = torch.optim.Adam(model.parameters(), site.params.get("lr", 0.02))
    test = DataLoader(blobs(100, dtype=dtype), 32)
    return tersefed.TorchTask(model, nn.CrossEntropyLoss(), loader, optimizer, test=test, **options)


def accuracy(model):
    points, labels = blobs(100, dtype=next(model.parameters()).dtype).tensors
    return (model.eval()(points).argmax(1) == labels).float().mean().item()


class Saddle(nn.Module):
    """The mean of ½‖x − row‖² + x·y − ½‖y‖², where y is held in a box."""

    def __init__(self):
        super().__init__()
        self.x, self.y = nn.Parameter(torch.zeros(8)), nn.Parameter(torch.zeros(8))

    def forward(self, rows, labels):
        return ((self.x - rows) ** 2).sum(1).mean() / 2 + self.x @ self.y - self.y @ self.y / 2
