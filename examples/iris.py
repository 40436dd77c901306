"""Classify the rows of a table: python examples/iris.py data/tables/iris.csv"""

import sys

import torch
from torch import nn

from stoker import DataLoader
from stoker.datasets import TableDataset, stratified_split


def main(path):
    torch.manual_seed(0)
    flowers = TableDataset(path, target="species")
    train, test = stratified_split(flowers, [0.8, 0.2])

    model = nn.Linear(len(flowers.feature_names), len(flowers.classes))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    loader = DataLoader(train, batch_size=32, shuffle=True)
    for _ in range(50):
        for features, species in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(features), species).backward()
            optimizer.step()

    features, species = next(iter(DataLoader(test, batch_size=len(test))))
    accuracy = (model(features).argmax(1) == species).float().mean().item()
    print(f"{accuracy:.1%} of {len(test)} held-out flowers are right")
    return accuracy


if __name__ == "__main__":
    main(sys.argv[1])
