"""`ON_ERROR`: finds out what is wrong with a row that the stream marked, and raises or logs it."""

import functools
import logging
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from ginfeed.compiler import mixing, row_metadata
from ginfeed.compiler.planner import Planner
from ginfeed.config.settings import Config
from ginfeed.data.selection import Selection
from ginfeed.registry.core import faults
from ginfeed.registry.core.errors import ConfigError, DataError, MachineError
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.core.text import printable
from ginfeed.runtime import positions

_UNPRINTABLE = r"[\p{Cc}\x{2028}-\x{202e}\x{2066}-\x{2069}]"  # as `printable` has them
_REMEDY = "Mend it, or bind ON_ERROR = 'mask' to keep such rows with `valid` false."

_log = logging.getLogger("ginfeed")


class Reporter:
    """Raises or logs the bad records of one split, each once."""

    def __init__(
        self,
        config: Config,
        selection: Selection,
        *,
        training: bool,
        planner: Planner,
        size: tuple[int, int] | None,
    ):
        self._config, self._selection, self._training = config, selection, training
        self._planner, self._size = planner, size
        self._logged: set[int] = set()

    def report(
        self, step: int, first_row: int, indices: np.ndarray, valid: np.ndarray, inputs: Callable[[], Example]
    ) -> None:
        """`inputs` reads those of the trainer."""
        for row in np.flatnonzero(~valid & (indices >= 0)):
            index = int(indices[row])
            if index in self._logged:
                continue
            self._selection.split.check_storage(index)
            cause = self._cause(index, int(step), first_row + int(row), inputs())
            own = self._own_index(np.int64(index))
            where = self._selection.split.describe(index)
            if cause is None:  # masking its row would make the batch depend on the machine
                raise MachineError(
                    f"{printable(where)} could not be read at step {step}, though it can be now. Did memory run out, "
                    f"or the storage fail?\n{faults.RESUME}"
                )
            finding = printable(f"{where} (example {own} of '{self._selection.name}'): {cause}")
            if self._config.on_error == "raise":
                raise DataError(f"{finding}\n{_REMEDY}")
            self._logged.add(index)
            _log.warning("Masking a bad record. %s", finding)

    def is_bad(self, index: int, step: int, row: int, inputs: Callable[[], Example]) -> bool:
        """Whether the record in a row fails in this process."""
        return index in self._logged or self._cause(int(index), int(step), row, inputs()) is not None

    def report_without_python(self, step: tf.Tensor, batch: Example) -> Example:
        """Gives the batch once its bad records are raised or printed. A graph can name them, but not their cause."""
        index, valid = self._selection.records(batch), batch["valid"]
        name = printable(self._selection.name)

        def finding(index: tf.Tensor) -> tf.Tensor:
            where = tf.strings.regex_replace(self._selection.split.describe_in_graph(index), _UNPRINTABLE, "?")
            return where + " (example " + tf.as_string(self._own_index(index)) + f" of '{name}') is a bad record."

        def reported() -> tf.Tensor:
            findings = tf.map_fn(finding, index[~valid & (index >= 0)], fn_output_signature=tf.string)
            text = tf.strings.reduce_join(findings, separator=" ") + " `ginfeed check` tells why."
            if self._config.on_error == "raise":
                done = tf.raw_ops.Assert(condition=False, data=[text + f" {_REMEDY}"])
            else:
                done = tf.raw_ops.PrintV2(input="ginfeed masks rows of step " + tf.as_string(step) + ": " + text)
            with tf.control_dependencies([done]):
                return tf.identity(valid)

        return {**batch, "valid": tf.cond(tf.reduce_all(valid | (index < 0)), lambda: valid, reported)}

    def report_in_graph(
        self, step: tf.Tensor, first_row: int, batch: Example, inputs: Callable[[], Example]
    ) -> Example:
        """Gives the batch once it is reported on. Python runs only if it holds a bad record."""
        index, valid = self._selection.records(batch), batch["valid"]

        def report(step: np.ndarray, indices: np.ndarray, valid: np.ndarray) -> np.ndarray:
            self.report(int(step), first_row, indices, valid, inputs)
            return valid

        def reported() -> tf.Tensor:
            return tf.ensure_shape(
                tf.numpy_function(report, [step, index, valid], tf.bool, stateful=False), valid.shape
            )

        return {**batch, "valid": tf.cond(tf.reduce_all(valid | (index < 0)), lambda: valid, reported)}

    def _own_index(self, record: tf.Tensor) -> tf.Tensor:
        return self._selection.identify(record)["index"]

    def _cause(self, index: int, step: int, row: int, inputs: Example) -> str | None:
        """The stream only knows that the row failed. Running it again, alone, tells why, unless it now passes."""
        try:
            with tf.device("CPU"):
                # Most causes do not depend on the row's draws, and finding those takes long.
                replay = functools.partial(self._planner.replay_all_frames, size=self._size, inputs=inputs)
                replay(row_metadata.metadata_of(self._config.seed, index, step=step))
                locate = positions.locating(self._config, self._selection, self._training, np.array([row]))
                replay(row_metadata.rows_of(locate(tf.constant(step, tf.int64)).metadata, 0))
                if self._training and self._config.steps["mix"]:
                    self._replay_group(step, row, inputs)
        except faults.FAILURES as error:
            return faults.cause_of(error)
        except ConfigError as error:
            if isinstance(error.__cause__, ConfigError | None):  # a refusal of the step, and not of this record
                raise
            faults.raise_if_machine_fault(error.__cause__)  # a plugin's Python has failed
            return str(error)
        return None

    def _replay_group(self, step: int, row: int, inputs: Example) -> None:
        size = mixing.group_size_of(self._config)
        locate = positions.locating(self._config, self._selection, True, np.arange(size) + row // size * size, size)
        metadata = locate(tf.constant(step, tf.int64)).metadata
        states = [self._planner.new_state() for _ in range(size)]
        good = {}
        for member, state in enumerate(states):
            with faults.skipping_bad_record():
                good[member] = self._planner.replay(row_metadata.rows_of(metadata, member), self._size, state, inputs)
        rows = [good.get(member, good[max(good)]) for member in range(size)]  # as in the stream
        mixing.mix_at_once(self._config, states[row % size], metadata, rows, inputs, row % size)
