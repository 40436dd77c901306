"""Feed the Hugging Face Trainer from Stoker's loader: python examples/hugging_face_trainer.py run/

The same file runs under torchrun or `accelerate launch`.
"""

import sys

import torch
import transformers

from stoker import Dataset
from stoker.interop.transformers import TrainerMixin


class StokerTrainer(TrainerMixin, transformers.Trainer):
    pass


class Texts(Dataset):
    """Made-up token ids, of which each reading masks others. The label is the first token's parity."""

    def __init__(self, size):
        self.tokens = torch.randint(1, 9, (size, 6), generator=torch.Generator().manual_seed(size))

    def __len__(self):
        return len(self.tokens)

    def __getitem__(self, index):
        tokens = self.tokens[index]
        return {"input_ids": tokens * (torch.rand(6) > 0.1), "labels": int(tokens[0]) % 2}


def make_trainer(folder):
    transformers.set_seed(0)
    sizes = {"vocab_size": 9, "hidden_size": 16, "intermediate_size": 16}
    config = transformers.BertConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
    arguments = transformers.TrainingArguments(
        str(folder),
        use_cpu=True,
        num_train_epochs=3,
        per_device_train_batch_size=4,
        per_device_eval_batch_size=2,
        gradient_accumulation_steps=2,
        learning_rate=0.01,
        save_steps=10,
        report_to="none",
    )
    model = transformers.BertForSequenceClassification(config)
    return StokerTrainer(model, arguments, train_dataset=Texts(100), eval_dataset=Texts(21))


if __name__ == "__main__":
    trainer = make_trainer(sys.argv[1])
    trainer.train()
    print(trainer.evaluate())
