"""Accelerate and transformers' Trainer, on one process and on two."""

import json
import os
import pathlib
import sys

import numpy as np
import pytest
import scipy.special
from file_support import encoded
from process_support import Process, eventually, free_ports, loopback_interface, optional

import ginfeed
from support import ROOT, run_python, take

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def support():
    optional("transformers"), optional("accelerate")
    import huggingface_support

    return huggingface_support


def mean_loss(logits, labels):
    return -scipy.special.log_softmax(logits, 1)[np.arange(len(labels)), labels].mean()


def test_two_processes_get_each_row_once_and_resume_exactly(support, tmp_path):
    optional("torchdata")
    env = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(*free_ports(1))}
    env |= {"GLOO_SOCKET_IFNAME": loopback_interface(), "PYTHONPATH": os.pathsep.join(sys.path)}
    job = pathlib.Path(__file__).with_name("huggingface_job.py")
    with (
        Process(job, tmp_path, env=env | {"RANK": "0", "LOCAL_RANK": "0"}) as first,
        Process(job, tmp_path, env=env | {"RANK": "1", "LOCAL_RANK": "1"}) as second,
    ):
        ranks = first.popen, second.popen
        eventually(lambda: any(each.poll() for each in ranks) or all(each.poll() == 0 for each in ranks))
        assert not any(each.poll() for each in ranks), first.output[-3000:] + second.output[-3000:]
    stream = [batch["index"] for batch in take(support.pipeline(), 8)]  # 3 an epoch, in updates of 2 and 1
    for rank, rows in enumerate((slice(2), slice(2, 4))):
        seen, own = json.loads((tmp_path / f"{rank}.json").read_text()), [each[rows].tolist() for each in stream]
        assert np.ravel(seen["bare"]).tolist() == [*range(13), -1, -1, -1]
        assert seen["after saving"] == seen["after loading"] == own[1:4]
        assert len(seen["wrapped"]) >= 6 and all("register_for_checkpointing" in each for each in seen["wrapped"])
        assert seen["unbroken"]["rows"] == own and seen["resumed"]["rows"] == own[5:]
        assert seen["resumed"]["weights"] == seen["unbroken"]["weights"]
        predicted = seen["predicted"]
        assert predicted["labels"] == [number % 3 for number in range(13)]
        assert predicted["test_loss"] == pytest.approx(mean_loss(predicted["logits"], predicted["labels"]), rel=1e-5)


@pytest.mark.parametrize("per_epoch", [False, True])
def test_a_resumed_run_goes_on_at_the_next_batch_and_other_data_is_refused(support, tmp_path, per_epoch):
    def rows(pipe, checkpoint=None, **options):
        model, batches = support.Recorder(), pipe.iterate_torch("train", per_epoch=per_epoch, start_step=1)
        next(iter(batches))  # the trainer goes on from where the loader is
        args = support.arguments(tmp_path, num_train_epochs=3, save_steps=4, **options)
        ginfeed.huggingface.Trainer(model, args, train_dataset=batches).train(checkpoint)
        return model.rows

    pipe, checkpoint = support.pipeline(), tmp_path / "checkpoint-4"
    stream = [batch["index"].tolist() for batch in take(pipe, 9, start_step=2)]
    assert rows(pipe) == stream
    assert rows(pipe, str(checkpoint), restore_callback_states_from_checkpoint=per_epoch) == stream[4:]
    with pytest.raises(ginfeed.ConfigError, match="has changed"):
        rows(support.pipeline(seed=1), str(checkpoint))

    state = json.loads((checkpoint / "trainer_state.json").read_text())
    del state["stateful_callbacks"]["StreamPlace"]  # as another trainer would have saved it
    (checkpoint / "trainer_state.json").write_text(json.dumps(state))
    assert rows(pipe, str(checkpoint)) == stream[4:]


def test_bad_records_reach_neither_the_model_nor_the_metrics(support, tmp_path):
    files = [b"" if number in (2, 3, 4) else encoded(np.full([4, 4, 3], number, np.uint8)) for number in range(7)]
    split = {"image": files, "label": np.arange(7) % 3}
    lines = ["ON_ERROR = 'mask'", "Pipeline.order = @order.sequential()"]
    pipe = ginfeed.load(data=ginfeed.from_arrays(train=split, test=split), batch_size=2, bindings=lines)
    model, losses = support.Recorder(), []

    class Trainer(ginfeed.huggingface.Trainer):
        def training_step(self, *arguments):
            losses.append(super().training_step(*arguments))
            return losses[-1]

    def metrics(evaluated):
        return {"count": len(evaluated.label_ids), "own_loss": mean_loss(*evaluated)}

    datasets = pipe.iterate_torch("train"), {"held": pipe.iterate_torch("test")}
    trainer = Trainer(model, support.arguments(tmp_path, num_train_epochs=1), None, *datasets, compute_metrics=metrics)
    trainer.train()
    assert model.rows[::2] == [[0, 1], [5]] and [bool(loss) for loss in losses] == [True, False, True]
    result = trainer.evaluate()
    assert result["eval_held_count"] == 4
    assert result["eval_held_loss"] == pytest.approx(result["eval_held_own_loss"], rel=1e-5)


def test_mistakes_say_what_to_write(support, tmp_path):
    import transformers

    pipe, model, args = support.pipeline(), support.Recorder(), support.arguments(tmp_path, max_steps=1)
    with pytest.raises(ginfeed.ConfigError, match=r"use ginfeed\.huggingface\.Trainer"):
        transformers.Trainer(model, args, train_dataset=pipe.iterate_torch("train")).train()
    with pytest.raises(ginfeed.ConfigError, match="Pass training=False"):
        ginfeed.huggingface.Trainer(model, args).evaluate(pipe.iterate_torch("train"))

    split = {"image": np.zeros([4, 4, 4, 3], np.uint8), "boxes": np.float32([[[0, 0, 2, 2]]] * 4)}
    fields = "Pipeline.fields = ['image', 'boxes']"
    detection = ginfeed.load(data=ginfeed.from_arrays(train=split), batch_size=4, bindings=fields)
    batches = detection.iterate_torch("train", channels_first=True)
    with pytest.raises(ginfeed.ConfigError, match="Pass a data_collator"):
        ginfeed.huggingface.Trainer(model, args, train_dataset=batches)

    def collate(batch):
        return {"pixel_values": batch["image"], "labels": batch["boxes_valid"].sum(1)}

    ginfeed.huggingface.Trainer(model, args, collate, batches).train()
    assert model.rows == [[0] * 4]


def test_the_example_fine_tunes_a_vit(tmp_path):
    transformers = optional("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    transformers.ViTForImageClassification(transformers.ViTConfig(image_size=32, **sizes)).save_pretrained(tmp_path)
    flags = f"--model={tmp_path}", f"--workdir={tmp_path / 'run'}", "--steps=2"
    assert "step 2: accuracy" in run_python(ROOT / "examples/finetune_huggingface.py", *flags)
