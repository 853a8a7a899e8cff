"""The `repr` of a pipeline, and the HTML that a notebook shows for a pipeline and an explanation."""

import base64
import html
import io

import tensorflow as tf
from PIL import Image

from ginfeed.config import saving
from ginfeed.config.data_location import Data
from ginfeed.config.settings import Config, sources_of
from ginfeed.debug import preview, strip
from ginfeed.debug.row_history import RowHistory
from ginfeed.registry.core.errors import Error
from ginfeed.registry.core.text import printable_lines
from ginfeed.registry.sources.records.shard_files import is_prepared_by_tfds
from ginfeed.registry.sources.rules.splits import usual_split_name
from ginfeed.runtime.engine import Engine

_ROWS = 8


def pipeline_text(config: Config) -> str:
    texts = {name: _named(data) for name, data in sources_of(config).items()}
    named = (
        texts.get("") or "{" + ", ".join(f"{name!r}: {text}" for name, text in texts.items()) + "}" if texts else None
    )
    lines = [f"ginfeed.Pipeline(data={named}, batch_size={config.batch_size}, seed={config.seed})"]
    for phase, steps in {"select": config.select, "order": [config.order], **config.steps}.items():
        lines += [f"  {phase:7} {', '.join(step.name for step in steps)}"] if steps else []
    return "\n".join(lines)


def pipeline_html(engine: Engine) -> str:
    batch = _text("No batch is shown until the data has been opened, as by pipe.info('train').")
    try:
        if (
            splits := engine.source.splits
            if all(map(_is_local, sources_of(engine.config).values()))
            else list(engine.open_splits)
        ):
            split = next((name for name in splits if usual_split_name(name) == "train"), splits[0])
            batch = _image(preview.grid(engine, split, step=0, count=_ROWS, training=None))
    except (Error, OSError, tf.errors.OpError) as error:
        batch = _text(f"No batch can be shown. {error}")
    config = _details("The resolved config", saving.config_text(engine.config))
    return _text(pipeline_text(engine.config)) + batch + config


def explanation_html(explanation: RowHistory) -> str:
    return _image(strip.strip(explanation)) + _details("As text", str(explanation))


def _named(data: Data) -> str:
    if isinstance(data, tuple):
        return repr(f"{data[0].entry.short_name}:{data[1]}")
    return f"<{type(data).__name__.lstrip('_')}>"


def _is_local(data: Data) -> bool:
    """Whether opening the data can start no download. TFDS may start one for a name, and a plugin for anything."""
    if not isinstance(data, tuple):
        return type(data).__module__.startswith("ginfeed.")
    entry, location = data[0].entry, data[1]
    is_local = "://" not in location and (entry.name != "source.tfds" or is_prepared_by_tfds(location))
    return entry.owner.startswith("ginfeed.") and is_local


def _text(text: str) -> str:
    return f"<pre>{html.escape(printable_lines(text))}</pre>"


def _details(summary: str, text: str) -> str:
    return f"<details><summary>{summary}</summary>{_text(text)}</details>"


def _image(image: Image.Image) -> str:
    image.save(file := io.BytesIO(), "PNG")
    return f'<img style="max-width: 100%" src="data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}">'
