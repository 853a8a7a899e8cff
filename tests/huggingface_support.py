"""A model and data whose rows can be told apart, for the tests of `ginfeed.huggingface`."""

import numpy as np
import torch
import transformers

import ginfeed

COUNT = 13


def pipeline(**options):
    """Every pixel of example i is i. The last batch of evaluation has one row."""
    split = {"image": np.broadcast_to(np.arange(COUNT, dtype=np.uint8)[:, None, None, None], (COUNT, 4, 4, 3))}
    split["label"] = np.arange(COUNT) % 3
    return ginfeed.load(data=ginfeed.from_arrays(train=split, test=split), batch_size=4, **options)


def arguments(folder, **options):
    quiet = {"report_to": [], "disable_tqdm": True, "logging_strategy": "no", "use_cpu": True}
    return transformers.TrainingArguments(str(folder), learning_rate=0.01, **quiet, **options)


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.rows = torch.nn.Linear(1, 3), []

    def forward(self, pixel_values, labels):
        assert pixel_values.shape[1:] == (3, 4, 4)
        numbers = pixel_values[:, 0, 0, :1]
        if self.training:
            self.rows.append(numbers[:, 0].int().tolist())
        logits = self.linear(numbers)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}
