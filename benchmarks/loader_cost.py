"""What `trace()` costs a `DataLoader` of single rows, as a ratio to the same epoch untraced."""

import contextlib
import time

import torch
from torch.utils.data import DataLoader, Dataset, TensorDataset

from anftrace.engines.torch import trace

ROWS, ROUNDS = 4096, 7


class Rows(Dataset):
    def __init__(self, features, labels):
        self.features, self.labels = features, labels

    def __len__(self):
        return len(self.features)

    def __getitem__(self, index):
        return self.features[index], self.labels[index]


class ScaledRows(Rows):
    def __getitem__(self, index):
        return self.features[index] / 255, self.labels[index]


def epoch(loader, block):
    with block:
        start = time.process_time()
        for _ in loader:
            pass
        return time.process_time() - start


def main():
    torch.set_num_threads(1)
    tables = torch.randn(ROWS, 16), torch.randint(3, (ROWS,))
    for kind in (TensorDataset, Rows, ScaledRows):
        for size in (1, 8, 64):
            loader = DataLoader(kind(*tables), batch_size=size, shuffle=True)
            rounds = [
                (epoch(loader, contextlib.nullcontext()), epoch(loader, trace())) for _ in range(ROUNDS)
            ]
            plain, traced = map(min, zip(*rounds))
            print(f"{kind.__name__:14} batches of {size:2}: {traced / plain:.1f} times")


if __name__ == "__main__":
    main()
