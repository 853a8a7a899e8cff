"""Turns text into token ids, with Hugging Face's `tokenizers`."""

import functools
import importlib
import json
import pathlib
import re
from typing import Annotated, Any, Self

import numpy as np
import tensorflow as tf

from ginfeed.registry.core.catalog import label_transform
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.parameters import DECIDES_A_SHAPE, Between, TextFile
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.labels.captions import first_of, text_field
from ginfeed.registry.steps.context import Context, running_step, state_of

_FILE, _CONFIGS = "tokenizer.json", ("tokenizer_config.json", "special_tokens_map.json")
_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?(?<!\.json)")
_USUAL_PADS = ("[PAD]", "<pad>")


class TokenizerFile(TextFile):
    """A `tokenizer.json`, its folder, or a name on the Hugging Face Hub. `text` holds it and its pad token."""

    DESCRIPTION = f"the path of a {_FILE}, or a name on the Hugging Face Hub"

    def loaded(self) -> Self:
        _require("tokenizers")
        path = pathlib.Path(self).expanduser()
        if not path.exists() and _HUB_NAME.fullmatch(self):
            path = self._downloaded()
        path = path / _FILE if path.is_dir() else path
        self.text = json.dumps([self._read(path), self._pad_token(path.parent)])
        return self

    def _downloaded(self) -> pathlib.Path:
        hub = _require("huggingface_hub")
        try:
            return pathlib.Path(hub.snapshot_download(str(self), allow_patterns=[_FILE, *_CONFIGS]))
        except Exception as error:  # the classes differ between its releases, and with its HTTP client
            raise ConfigError(
                f"The tokenizer '{self}' is no file here, and the Hugging Face Hub does not give it: {error}\nCheck "
                f"the name, or give the path of a {_FILE}."
            ) from None

    def _pad_token(self, folder: pathlib.Path) -> str | None:
        for path in (folder / name for name in _CONFIGS if (folder / name).exists()):
            try:
                token = json.loads(self._read(path)).get("pad_token")
            except (ValueError, AttributeError) as error:
                raise ConfigError(f"{path} is no JSON object: {error}. Mend or remove it.") from None
            if token:
                return token["content"] if isinstance(token, dict) else token
        return None


@label_transform("tokenize")
def tokenize(
    example: Example,
    ctx: Context,
    *,
    tokenizer: TokenizerFile | None,
    length: Annotated[int, Between(1, 2**20), DECIDES_A_SHAPE] = 77,
    field: str = "caption",
    pad_id: Annotated[int, Between(0, 2**31 - 1), DECIDES_A_SHAPE] | None = None,
    prefix: str = "",
) -> Example:
    """Adds `input_ids` and `attention_mask`, as transformers does with `padding='max_length', truncation=True`.

    A text that is cut keeps its end token, and padding comes last. It needs `ginfeed[text]`. torchvision and timm have
    no counterpart.

    Args:
        tokenizer: The path of a `tokenizer.json` or of its folder, or a name on the Hugging Face Hub, which is then
            downloaded. With None, the step does nothing.
        length: The number of ids.
        field: The name of the text field. Of several choices it takes the first, so put `caption` before it.
        pad_id: The id that pads. None is that of the tokenizer's pad token.
        prefix: The start of both new fields' names, for a second tokenizer.
    """
    text = first_of(text_field(example, ctx, field))
    if tokenizer is None:
        return example
    encoder, pad_id = _encoder(tokenizer.text, length, pad_id)

    def counted_ids(texts: np.ndarray) -> np.ndarray:
        rows = np.full([len(texts), 1 + length], pad_id, np.int32)
        for row, data in zip(rows, texts, strict=True):
            ids = encoder.encode(data.decode(errors="replace")).ids
            row[: 1 + len(ids)] = len(ids), *ids
        return rows

    def masks_and_ids(texts: tf.Tensor) -> list[tf.Tensor]:
        rows = tf.numpy_function(counted_ids, [texts], tf.int32, stateful=False)
        rows = tf.ensure_shape(rows, [texts.shape[0], 1 + length])
        return [tf.cast(tf.range(length) < rows[:, :1], tf.int32), rows[:, 1:]]

    mask, ids = (rows[0] for rows in masks_and_ids(text[None]))
    # A call of Python for each row would cost a fifth of a photo's time.
    state_of(ctx).for_batches[running_step(ctx).name] = masks_and_ids  # type: ignore[union-attr]
    ctx.declare(f"{prefix}attention_mask", "other")
    return {**example, f"{prefix}attention_mask": mask, f"{prefix}input_ids": ids}


@functools.lru_cache(maxsize=4)
def _encoder(text: str, length: int, pad_id: int | None) -> tuple[Any, int]:
    """A tokenizer that cuts and does not pad, and the id to pad with."""
    definition, pad_token = json.loads(text)
    try:
        encoder = _require("tokenizers").Tokenizer.from_str(definition)
    except Exception as error:  # it raises no class of its own
        raise ConfigError(f"its tokenizer is no {_FILE}: {error}. Save one with save_pretrained.") from None
    special = encoder.num_special_tokens_to_add(False)
    if length <= special:
        raise ConfigError(f"its length, {length}, has no room beside {special} special tokens. Raise it.")
    tokens = [pad_token, (encoder.padding or {}).get("pad_token"), *_USUAL_PADS]
    for candidate in [pad_id, *(encoder.token_to_id(token) for token in tokens if token)]:
        if candidate is not None:
            encoder.no_padding()
            encoder.enable_truncation(length)
            return encoder, candidate
    raise ConfigError("its tokenizer has no pad token. Bind label.tokenize.pad_id, for example to its end token's id.")


def _require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ConfigError("A tokenizer needs: pip install 'ginfeed[text]'") from error
