"""Classify digits: python examples/mnist.py data/mnist

It needs only the 10,000 test digits, and holds a fifth of them out.
"""

import sys

import torch
from torch import nn

from stoker import DataLoader, datasets, random_split, transforms


def main(root):
    torch.manual_seed(0)
    prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.1307], [0.3081])])
    train, test = random_split(datasets.MNIST(root, train=False, transform=prepare), [0.8, 0.2])

    model = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    loader = DataLoader(train, batch_size=128, shuffle=True)
    print(loader.explain())
    for _ in range(3):
        for images, digits in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), digits).backward()
            optimizer.step()

    right = sum((model(images).argmax(1) == digits).sum().item() for images, digits in DataLoader(test, 500))
    print(f"{right / len(test):.1%} of {len(test)} held-out digits are right")
    return right / len(test)


if __name__ == "__main__":
    main(sys.argv[1])
