"""`Trainer`: transformers' trainer, for the results of `iterate_torch`."""

# ruff: noqa: E402 (TensorFlow has to be imported first)
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ginfeed import quiet_start
from ginfeed.registry.core.errors import ConfigError

quiet_start.import_tensorflow()

try:
    import accelerate.utils
    import torch
    import transformers
    from transformers.trainer_callback import ExportableState
except ModuleNotFoundError as error:
    raise ConfigError(f"ginfeed.huggingface needs {error.name}: pip install 'ginfeed[huggingface]'") from error

from ginfeed.adapters import torch_adapter
from ginfeed.adapters.torch_adapter import Batches, Training
from ginfeed.runtime.request import UNSTATED_HOST

Inputs = dict[str, Any]  # of a model

_IGNORED = -100  # the label that torch's losses skip
_VALID = "ginfeed_valid"  # among the inputs, until the model gets them


class Trainer(transformers.Trainer):
    """transformers' `Trainer`, whose data sets may be results of `iterate_torch`. It takes the same arguments.

    The pipeline's batch size counts, and not that of `args`. A checkpoint resumes at the very next batch, and padding
    and bad records reach neither the loss nor the metrics. The model gets `pixel_values`, and the label or the mask as
    `labels`. For other inputs, pass a `data_collator` that makes them from a batch.
    """

    def __init__(
        self,
        model: Any = None,
        args: transformers.TrainingArguments | None = None,
        data_collator: Callable[[Any], Inputs] | None = None,
        train_dataset: Any = None,
        *others: Any,
        **options: Any,
    ) -> None:
        self._collator = data_collator
        self._valid = torch.ones(0, dtype=torch.bool)  # of the evaluation batch at hand
        self._loss_sums: list[torch.Tensor] = []  # of this rank's evaluation batches, each with its count of rows
        if isinstance(train_dataset, Batches):
            train_dataset = self._loader(train_dataset, training=True)
        super().__init__(model, args, data_collator, train_dataset, *others, **options)
        self.add_callback(StreamPlace())

    def get_train_dataloader(self) -> Any:
        if isinstance(self.train_dataset, Batches):
            self.train_dataset = self._loader(self.train_dataset, training=True)
        if not isinstance(self.train_dataset, _Loader):
            return super().get_train_dataloader()
        self._check_ranks(self.train_dataset)
        return self.train_dataset

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        is_placed = isinstance(dataloader, _Loader)  # by `StreamPlace`
        return dataloader if is_placed else super().get_resumed_dataloader(dataloader, num_batches)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        own: Any = self.eval_dataset
        dataset = own if eval_dataset is None else eval_dataset
        dataset = own[dataset] if isinstance(dataset, str) else dataset
        if isinstance(dataset, Batches):
            return self._loader(dataset, training=False)
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, Batches):
            return self._loader(test_dataset, training=False)
        return super().get_test_dataloader(test_dataset)

    def get_total_train_batch_size(self, args: transformers.TrainingArguments) -> int:
        if isinstance(self.train_dataset, _Loader):
            return self.train_dataset.batches.arguments.engine.config.batch_size * args.gradient_accumulation_steps
        return super().get_total_train_batch_size(args)

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        arguments = dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
        if not isinstance(dataloader, _Loader):
            return super().evaluation_loop(*arguments)
        self._check_ranks(dataloader)
        if self.args.batch_eval_metrics or "loss" in self.args.include_for_metrics:
            raise ConfigError(
                "ginfeed's Trainer gives metrics the whole split at once, and no losses. Drop batch_eval_metrics and "
                "include_for_metrics=['loss']. To save memory, pass preprocess_logits_for_metrics."
            )
        self.gather_function, self._loss_sums = self._gather_valid, []
        output: Any = super().evaluation_loop(*arguments)
        if self._loss_sums:
            total, count = self.accelerator.reduce(torch.stack(self._loss_sums).sum(0), "sum")
            output.metrics[f"{metric_key_prefix}_loss"] = (total / count).item()
        return output

    def prediction_step(
        self, model: Any, inputs: Inputs, prediction_loss_only: bool, ignore_keys: list[str] | None = None
    ) -> tuple[Any, Any, Any]:
        """The model gets only valid rows. Its results are spread over all, since each rank must give as many."""
        if _VALID not in inputs:
            return super().prediction_step(model, inputs, prediction_loss_only, ignore_keys)
        inputs = dict(inputs)
        self._valid = valid = inputs.pop(_VALID).to(self.args.device)
        loss, *results = super().prediction_step(model, _valid_rows(inputs, valid), prediction_loss_only, ignore_keys)
        if loss is not None:
            count = valid.sum().float()
            self._loss_sums.append(torch.stack([torch.where(count > 0, loss.float() * count, 0), count]))
        places = (valid.cumsum(0) - 1).clamp(min=0)
        logits, labels = accelerate.utils.recursively_apply(lambda rows: rows[places], results)
        return None, logits, labels

    def compute_loss(
        self, model: Any, inputs: Inputs, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if _VALID in inputs:  # in training, where a rank may have only bad records
            has_rows = inputs.pop(_VALID)
            return super().compute_loss(model, inputs, False, num_items_in_batch) * has_rows
        # In evaluation it is the mean of this rank's rows, which `prediction_step` weighs.
        is_ours = return_outputs and self.gather_function == self._gather_valid
        return super().compute_loss(model, inputs, return_outputs, None if is_ours else num_items_in_batch)

    def _gather_valid(self, results: Any) -> Any:
        valid = self.accelerator.gather(self._valid)
        return accelerate.utils.recursively_apply(lambda rows: rows[valid], self.accelerator.gather(results))

    def _loader(self, given: Batches, training: bool) -> "_Loader":
        arguments = given.arguments
        if isinstance(given, Training) != training or arguments.options.get("as_tuple"):
            raise ConfigError(
                f"The Trainer needs '{arguments.split}' as dicts, for {'training' if training else 'evaluation'}. "
                f"Pass training={training} to iterate_torch, and no as_tuple."
            )
        if not self._collator and ("image" not in (fields := given.opened[0].element_spec) or "boxes" in fields):
            raise ConfigError(
                f"A batch of '{arguments.split}' has {', '.join(fields)}, and only you know what the model takes. "
                "Pass a data_collator that makes its inputs from one batch."
            )
        arguments = dataclasses.replace(
            arguments,
            options=arguments.options | {"pad": True},
            channels_first=arguments.channels_first or not self._collator,
            per_epoch=False,
        )
        batches = torch_adapter.batches(arguments)
        if isinstance(given, Training) and isinstance(batches, Training):
            batches.load_state_dict(given.state_dict())
        return _Loader(batches, self._collator or _model_inputs)

    def _check_ranks(self, loader: "_Loader") -> None:
        shares_a_model = self.get_tp_size() * self.get_cp_size() * self.get_sp_size() > 1
        if shares_a_model and loader.batches.opened[1].host == UNSTATED_HOST:
            raise ConfigError(
                "Ranks that share one copy of the model need the same rows. Pass the copy's number and the number of "
                "copies to iterate_torch, as host_index and host_count."
            )


class _Loader:
    """A model's inputs. Each loop is an epoch's worth of training, or a pass of evaluation."""

    def __init__(self, batches: Batches, collate: Callable[[Any], Inputs]) -> None:
        self.batches, self._collate = batches, collate
        self.dataset = range(len(batches.opened[0].selection))  # the Trainer counts examples by it
        self.start = batches.state_dict() if isinstance(batches, Training) else {}

    def __len__(self) -> int:
        if isinstance(self.batches, Training):
            return self.batches.epoch_steps
        return len(self.batches)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Inputs]:
        for batch in itertools.islice(self.batches, len(self)):
            inputs, valid = dict(self._collate(batch)), batch["valid"]
            if not isinstance(self.batches, Training):
                yield inputs | {_VALID: valid}
            elif self.batches.arguments.engine.config.on_error == "mask":
                yield _valid_rows(inputs, valid) | {_VALID: valid.any()}
            else:
                yield inputs


class StreamPlace(transformers.TrainerCallback, ExportableState):
    """Keeps the training stream's state in each checkpoint. Stored checkpoints have this class's name."""

    def __init__(self) -> None:
        self.loader_state: Mapping[str, object] = {}

    def state(self) -> dict[str, Any]:
        return {"args": {}, "attributes": {"loader_state": dict(self.loader_state)}}

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        stored = state.stateful_callbacks.setdefault(type(self).__name__, self.state())["attributes"]["loader_state"]
        loader = given["train_dataloader"]
        if not (isinstance(loader, _Loader) and isinstance(loader.batches, Training)):
            return
        if not (state.global_step and stored):  # a new run, or a checkpoint of another trainer
            updates = -(-len(loader) // args.gradient_accumulation_steps)
            epochs, rest = divmod(state.global_step, updates)
            step = int(loader.start["step"]) + epochs * len(loader) + rest * args.gradient_accumulation_steps
            stored = loader.start | {"step": step}
        loader.batches.load_state_dict(stored)
        self.loader_state = stored

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        loader = given["train_dataloader"]
        if isinstance(loader, _Loader) and isinstance(loader.batches, Training):
            self.loader_state = loader.batches.state_dict()


def _model_inputs(batch: Mapping[str, torch.Tensor]) -> Inputs:
    inputs = {"pixel_values": batch["image"]}
    if "mask" in batch:
        inputs["labels"] = batch["mask"][:, 0]
    elif "label" in batch:
        labels = batch["label"]
        inputs["labels"] = labels if labels.is_floating_point() else torch.where(labels < 0, _IGNORED, labels)
    return inputs


def _valid_rows(inputs: Inputs, valid: torch.Tensor) -> Inputs:
    """Without the rows that are not valid. If none is, the first stays, since all ranks have to run the model."""
    kept = valid.nonzero()[:, 0].tolist() or [0]
    if len(kept) == len(valid):
        return inputs

    def rows_of(values: Any) -> Any:
        if isinstance(values, torch.Tensor) and values.shape[:1] == valid.shape:
            return values[kept]
        return [values[row] for row in kept] if isinstance(values, list) and len(values) == len(valid) else values

    return {name: rows_of(values) for name, values in inputs.items()}
