"""A job for test_huggingface.py, on two processes: huggingface_job.py FOLDER. Every rank writes what it saw."""

import itertools
import json
import pathlib
import sys

import accelerate
import torch
import transformers
from huggingface_support import Recorder, arguments, pipeline
from torch.utils.data import DataLoader

import ginfeed

folder, pipe, seen = pathlib.Path(sys.argv[1]), pipeline(), {}

accelerator = accelerate.Accelerator(cpu=True)
evaluation = accelerator.prepare(pipe.iterate_torch("test", device=accelerator.device))
seen["bare"] = [accelerator.gather(batch["index"]).tolist() for batch in evaluation]
batches = pipe.iterate_torch("train", device=accelerator.device)
accelerator.register_for_checkpointing(batches)
next(iter(batches))
accelerator.save_state(folder / "state")
accelerator.wait_for_everyone()
seen["after saving"] = [batch["index"].tolist() for batch in itertools.islice(batches, 3)]
accelerator.load_state(folder / "state")
seen["after loading"] = [batch["index"].tolist() for batch in itertools.islice(batches, 3)]

seen["wrapped"] = []
for dispatches, is_stateful, size in itertools.product([None, False], [False, True], [None, 2]):
    config = accelerate.DataLoaderConfiguration(dispatch_batches=dispatches, use_stateful_dataloader=is_stateful)
    accelerator = accelerate.Accelerator(cpu=True, dataloader_config=config)
    try:
        loader = accelerator.prepare(DataLoader(pipe.iterate_torch("test"), batch_size=size))
        if is_stateful and dispatches is None and not accelerator.is_main_process:
            continue  # the first rank alone reads, and this one would wait for it
        next(iter(loader))
        seen["wrapped"].append("no error")
    except ginfeed.ConfigError as error:
        seen["wrapped"].append(str(error))

for name, checkpoint in {"unbroken": None, "resumed": str(folder / "unbroken/checkpoint-3")}.items():
    transformers.set_seed(0)
    model = Recorder()
    options = arguments(folder / name, max_steps=5, save_steps=3, gradient_accumulation_steps=2, ddp_backend="gloo")
    trainer = ginfeed.huggingface.Trainer(model, options, train_dataset=pipe.iterate_torch("train"))
    trainer.train(checkpoint)
    seen[name] = {"rows": model.rows, "weights": model.linear.weight.flatten().tolist()}
    torch.distributed.barrier()

result = trainer.predict(pipe.iterate_torch("test", pad=False))
seen["predicted"] = {"logits": result.predictions.tolist(), "labels": result.label_ids.tolist(), **result.metrics}
(folder / f"{accelerator.process_index}.json").write_text(json.dumps(seen))
torch.distributed.destroy_process_group()
