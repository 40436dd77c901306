"""Batch texts with little padding: python examples/padded_text.py data/text/sms_spam.tsv"""

import sys
from pathlib import Path

import torch

from stoker import DataLoader, collate, samplers


def share_of_padding(loader):
    masks = torch.cat([batch["tokens"].mask.flatten() for batch in loader])
    return 1 - masks.float().mean().item()


def main(path):
    torch.manual_seed(0)
    vocabulary = {"<pad>": 0}
    messages = []
    for line in Path(path).read_text("utf-8").splitlines():
        label, text = line.split("\t", 1)
        tokens = [vocabulary.setdefault(word, len(vocabulary)) for word in text.lower().split()]
        messages.append({"tokens": tokens, "spam": label == "spam"})

    pad = collate.Pad(masks={"tokens": True})
    buckets = samplers.BucketBatchSampler([len(message["tokens"]) for message in messages], max_tokens=512)
    shuffled = share_of_padding(DataLoader(messages, batch_size=32, shuffle=True, collate_fn=pad))
    bucketed = share_of_padding(DataLoader(messages, batch_sampler=buckets, collate_fn=pad))
    print(f"padding is {shuffled:.1%} of shuffled batches and {bucketed:.1%} of bucketed ones")
    return shuffled, bucketed


if __name__ == "__main__":
    main(sys.argv[1])
