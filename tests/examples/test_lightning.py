import json
import pathlib

import numpy as np
import pytest
from process_support import eventually, loopback_interface, optional

import ginfeed
from support import ROOT, arrays, run_python, take

CONFIG = """
include 'cifar10.gin'
DATA = 'shapes:'
BATCH_SIZE = 12
source.shapes.train_examples = 50
source.shapes.eval_examples = 13
"""


def test_two_processes_resumed_from_any_checkpoint_see_the_batches_of_an_unbroken_run(tmp_path):
    optional("lightning")
    (tmp_path / "config.gin").write_text(CONFIG)
    job, env = pathlib.Path(__file__).with_name("lightning_job.py"), {"GLOO_SOCKET_IFNAME": loopback_interface()}
    assert "step 12: accuracy" in run_python(job, ROOT / "examples/train_lightning.py", tmp_path, env=env)
    batches = take(ginfeed.load(tmp_path / "config.gin"), 12)
    for rank, rows in enumerate((slice(6), slice(6, 12))):
        seen = json.loads(eventually(lambda: (path := tmp_path / f"{rank}.json").exists() and path.read_text()))  # noqa: B023
        unbroken = seen["unbroken"]
        assert [index for index, _ in unbroken["train"]] == [batch["index"][rows].tolist() for batch in batches]
        sums = [batch["image"][rows].sum(dtype=float) for batch in batches]
        assert [total for _, total in unbroken["train"]] == pytest.approx(sums)
        one_pass = np.array([*range(13)] + [-1] * 11).reshape(2, 12)[:, rows].tolist()
        assert unbroken["validation"] == one_pass * 4
        for checkpoint, step in {"step=2": 2, "step=4": 4, "step=7": 7, "epoch=0": 4}.items():
            assert seen[checkpoint]["train"] == unbroken["train"][step:], checkpoint
            assert seen[checkpoint]["weights"] == unbroken["weights"], checkpoint


@pytest.mark.filterwarnings("ignore")
def test_short_epochs_and_a_second_loader_lose_and_repeat_nothing_and_other_data_is_refused(tmp_path):
    lightning, torch = optional("lightning"), optional("torch")
    pipe, seen = ginfeed.load(data=arrays(12), batch_size=2), []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def training_step(self, batch):
            seen.append([each["index"].tolist() for each in batch])
            return self.weight * 1

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(pipe, epochs, ckpt_path=None):
        loaders = [pipe.iterate_torch(split, per_epoch=True, training=True, start_step=7) for split in splits]
        saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{epoch}")
        options = {"logger": False, "enable_progress_bar": False, "callbacks": saver, "accelerator": "cpu"}
        lightning.Trainer(max_epochs=epochs, limit_train_batches=4, **options).fit(
            Model(), loaders, ckpt_path=ckpt_path
        )

    splits = "train", "train[:6]"
    fit(pipe, 1)
    with pytest.raises(ginfeed.ConfigError, match="has changed"):
        fit(ginfeed.load(data=arrays(12), batch_size=2, seed=1), 3, tmp_path / "epoch=0.ckpt")
    fit(pipe, 3, tmp_path / "epoch=0.ckpt")
    streams = [take(pipe, 12, split, training=True, start_step=7) for split in splits]
    assert seen == [[each["index"].tolist() for each in pair] for pair in zip(*streams, strict=True)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["endless", "wrapped", "wrapped epochs", "reloaded", "saved by 0.2.0"])
def test_every_training_loader_resumes_at_the_next_batch(tmp_path, form):
    lightning, torch = optional("pytorch_lightning" if form == "wrapped" else "lightning.pytorch"), optional("torch")
    pipe, seen = ginfeed.load(data=arrays(12), batch_size=4), []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def train_dataloader(self):
            batches = pipe.iterate_torch("train", per_epoch=form in ("wrapped epochs", "saved by 0.2.0"))
            return torch.utils.data.DataLoader(batches, batch_size=None) if "wrapped" in form else batches

        def training_step(self, batch):
            seen.append(batch["index"].tolist())
            return self.weight * 1

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(ckpt_path=None):
        seen.clear()
        saver = lightning.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
        options = {"logger": False, "enable_progress_bar": False, "accelerator": "cpu", "max_steps": 8}
        options |= {"reload_dataloaders_every_n_epochs": 1, "limit_train_batches": 2} if form == "reloaded" else {}
        saving = {"enable_checkpointing": False} if ckpt_path else {"callbacks": saver}
        lightning.Trainer(**options, **saving).fit(Model(), ckpt_path=ckpt_path)
        return seen

    stream = [batch["index"].tolist() for batch in take(pipe, 8)]
    assert fit() == stream
    for step in (3, 5):
        path = tmp_path / f"step={step}.ckpt"
        if form == "saved by 0.2.0":
            torch.save({name: value for name, value in torch.load(path).items() if name != "ginfeed"}, path)
        if form == "wrapped":
            with pytest.raises(ginfeed.ConfigError, match="per_epoch=True"):
                fit(path)
            form = "wrapped epochs"
        assert fit(path) == stream[step:]


@pytest.mark.filterwarnings("ignore")
def test_a_second_fit_skips_nothing_and_a_lost_place_is_told(tmp_path):
    lightning, torch = optional("lightning"), optional("torch")
    pipe, seen = ginfeed.load(data=arrays(12), batch_size=4), []

    class Model(lightning.LightningModule):
        def training_step(self, batch):
            seen.append(batch["index"].tolist())
            return torch.ones((), requires_grad=True)

        def validation_step(self, batch):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD([torch.nn.Parameter(torch.zeros(()))], 0.1)

    def trainer(steps=2):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        return lightning.Trainer(max_steps=steps, accelerator="cpu", **quiet)

    batches = pipe.iterate_torch("train")
    trainer().fit(Model(), batches)
    trainer().fit(Model(), batches)
    assert seen == [batch["index"].tolist() for batch in take(pipe, 4)]
    (bare := trainer()).callbacks.clear()
    with pytest.raises(ginfeed.ConfigError, match="without ginfeed's callback"):
        bare.fit(Model(), batches)
    seen.clear()
    (tuned := Model()).lr = 0.1
    tuner = lightning.pytorch.tuner.Tuner(lightning.Trainer(default_root_dir=tmp_path, logger=False, accelerator="cpu"))
    tuner.lr_find(tuned, pipe.iterate_torch("train", per_epoch=True), num_training=2, early_stop_threshold=None)
    assert len(seen) == 2  # the tuner drops all callbacks, and may

    (whole := trainer()).fit(Model(), batches)
    whole.save_checkpoint(path := tmp_path / "old.ckpt")
    checkpoint = torch.load(path)
    del checkpoint["ginfeed"]
    del checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"]  # as 0.2.0 left it for an endless loader
    torch.save(checkpoint | {"global_step": 2}, path)
    with pytest.raises(ginfeed.ConfigError, match=r"Pass start_step=(\d+)") as refusal:
        trainer(4).fit(Model(), pipe.iterate_torch("train"), ckpt_path=path)
    seen.clear()
    trainer(4).fit(Model(), pipe.iterate_torch("train", start_step=2), ckpt_path=path)
    assert "start_step=2 " in str(refusal.value) and seen == [x["index"].tolist() for x in take(pipe, 2, start_step=2)]
    trainer().validate(Model(), pipe.iterate_torch("train", per_epoch=True))
