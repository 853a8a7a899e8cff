"""Writes the pages that come from the source: api.md, commands.md, presets.md and steps.md. Run it with `make docs`."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

from absl import flags

import ginfeed
from ginfeed.api import Info
from ginfeed.config.gin_search import PRESETS
from ginfeed.debug.explanation import Explanation
from ginfeed.registry.core import catalog
from ginfeed.stitching import WholeImage
from ginfeed.tools import cli
from ginfeed.tools.commands import list as list_command
from ginfeed.tools.support import check_report, invocation

WIDTH = 120

API_PREFACE = """\
# Python API

<!-- Written by `make docs`. To change it, edit the docstrings. -->

This is all that `import ginfeed` offers. Most programs need only [`load`](#load) and one method of
[`Pipeline`](#pipeline). [Reproducibility](reproducibility.md) says what a batch holds, and [plugins](plugins.md) shows
how to write a step or a source."""

# Each section's names: those of `ginfeed`, and the classes that its methods return.
API_SECTIONS = {
    "Loading": "load from_arrays from_dataset from_table current make_input_fn",
    "Getting batches": "Pipeline Info Explanation to_targets",
    "Mapping predictions back": "restore_size restore_boxes Stitcher WholeImage",
    "Errors": "Error ConfigError DataError",
    "Registering steps and sources": "augmenter decoder label_transform mixer order selector schedule source",
    "Writing a step": "Context Step testing.check_step",
    "Geometric transforms": "Crop Pad Flip QuarterTurn Resize Affine",
    "Writing a source": "Source Split",
}
# The classes whose members are public, and what code calls an instance of each.
INSTANCES = {"Pipeline": "pipe", "Explanation": "explanation", "Context": "ctx", "Source": "source", "Split": "split"}
INSTANCES |= {"Stitcher": "stitcher"}

PRESETS_PREFACE = """\
# Presets and overlays

<!-- Written by `make docs`. To change it, edit the files in gin/. -->

These gin files come with ginfeed. Give their names to `ginfeed.load`, to a command, or to an `include` line:

```sh
ginfeed preview imagenet.gin augment/randaugment.gin mix/mixup.gin --data=shapes:
```

[Configs](config.md) explains the syntax, [macros](macros.md) the names in capitals, and [steps](steps.md) those with
an `@`. [Recipes](recipes.md) compares the files with the published code."""

# By folder: the heading, and what its files are.
PRESET_SECTIONS = {
    ".": ("Presets", "A preset is a whole recipe, for training and evaluation. Load it first."),
    "augment": ("Data augmentation overlays", "Each adds an augmentation to the preset that is loaded before it."),
    "mix": ("Mixing overlays", "Each adds a step that mixes examples to the preset that is loaded before it."),
    "data": ("Data files", "Each gives the layout and classes of a public data set. Load it after a preset."),
}


COMMANDS_PREFACE = """\
# Commands

<!-- Written by `make docs`. To change it, edit the files in tools/commands/. -->

The `ginfeed` command takes the same gin files as `ginfeed.load`, and flags in absl's syntax.
`ginfeed SUBCOMMAND --help` prints what is on this page. A mistake prints a message, and exits with 1."""


def pages() -> dict[str, str]:
    """The text of each generated page, by its file's name."""
    built_in = [e for e in catalog.entries().values() if e.function.__module__.startswith("ginfeed.registry.")]
    blocks = {
        "api.md": api(),
        "commands.md": commands(),
        "presets.md": presets(),
        "steps.md": [list_command.markdown(list_command.steps(built_in))],
    }
    return {name: "\n\n".join(page) + "\n" for name, page in blocks.items()}


def api() -> Iterator[str]:
    known = {name: getattr(ginfeed, name) for name in ginfeed.__all__}
    known |= {"Info": Info, "Explanation": Explanation, "testing.check_step": ginfeed.testing.check_step}
    known["WholeImage"] = WholeImage
    yield API_PREFACE
    for section, names in API_SECTIONS.items():
        yield f"## {section}"
        for name in names.split():
            value = known[name]
            is_decorator = value.__module__ == catalog.__name__
            yield f"### `@ginfeed.{name}`" if is_decorator else f"### `{name}`"
            # Users construct no other class.
            if (
                inspect.isfunction(value)
                or (issubclass(value, tuple) and value is not WholeImage)
                or name == "Stitcher"
            ):
                yield signature(f"{'@' if is_decorator else ''}ginfeed.{name}", value)
            yield from docstring(value)
            if name in INSTANCES:
                yield from members(value, INSTANCES[name])


def members(cls: type, instance: str) -> Iterator[str]:
    """A class's public methods and properties, in the source's order. Only `Context` has inherited ones."""
    bases = cls.__bases__ if cls is ginfeed.Context else ()
    for name, member in (item for owner in (*bases, cls) for item in vars(owner).items()):
        if not name.startswith("_") and member is not None:  # a plain attribute is the engine's
            yield f"#### `{instance}.{name}`"
            if inspect.isfunction(member):
                yield signature(f"{instance}.{name}", member)
        elif name == "__len__":
            yield f"#### `len({instance})`"
        else:
            continue
        yield from docstring(member)
        if getattr(member, "__isabstractmethod__", False):
            yield "A subclass must define it" + (", as a property." if isinstance(member, property) else ".")


def signature(name: str, function: object) -> str:
    """A call's form, without the annotations, which are mostly private aliases."""
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    text = str(inspect.Signature([p for p in parameters if p.name != "self"]))
    text = re.sub(r"<function .*? at 0x\w+>", "...", text)
    return f"```text\n{textwrap.fill(name + text, 100, subsequent_indent=' ' * (len(name) + 1))}\n```"


def docstring(value: object) -> Iterator[str]:
    """A docstring as Markdown. What is indented under a colon is a list of `name: text`, or code under `Example:`."""
    for paragraph in inspect.getdoc(value).split("\n\n"):
        head, _, indented = paragraph.partition(":\n    ")
        body = textwrap.dedent(f"    {indented}")
        if not indented or head == "Returns":
            yield wrapped(paragraph)
        elif head == "Example":
            yield f"```py\n{body}\n```"
        else:
            if head not in ("Args", "Attributes"):
                yield wrapped(f"{head}:")
            items = (item.split(": ", 1) for item in re.split(r"\n(?=\S)", body))
            yield "\n".join(wrapped(f"- `{names.replace(', ', '`, `')}`: {text}", "  ") for names, text in items)


def wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(" ".join(text.split()), WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def commands() -> Iterator[str]:
    invocation.define_common_flags(common := flags.FlagValues())
    rows = [f"| [`{name}`](#{name}) | {each.summary} |" for name, each in cli.SUBCOMMANDS.items()]
    yield from (COMMANDS_PREFACE, "\n".join(["| Subcommand | Use it to |", "|---|---|", *rows]))
    yield from ("## Common flags", "A subcommand refuses those that would do nothing for it.", flag_table(common))
    for name in cli.SUBCOMMANDS:
        module, own = cli.module_of(name), flags.FlagValues()
        module.define_flags(own)
        prose, examples = re.split(r"\n\nExamples?:\n", inspect.getdoc(module))
        yield from (f"## {name}", prose, f"```sh\n{textwrap.dedent(examples)}\n```", flag_table(own))
        if name == "check":
            kinds = [f"| `{kind}` | {level} | {remedy} |" for kind, (level, remedy) in check_report.KINDS.items()]
            yield "\n".join(["| Kind of finding | Level | Remedy |", "|---|---|---|", *kinds])


def flag_table(values: flags.FlagValues) -> str:
    rows = ["| Flag | Meaning |", "|---|---|"]
    for flag in (values[name] for name in values):
        rows.append(f"| `--{flag.name}` | {' '.join(cli.help_of(flag).split())} |".replace("<", "&lt;"))
    return "\n".join(re.sub(r"(?<=\w)\|(?=\w)", ", ", row) for row in rows)


def presets() -> Iterator[str]:
    yield PRESETS_PREFACE
    for folder, (heading, introduction) in PRESET_SECTIONS.items():
        paths = sorted((PRESETS / folder).glob("*.gin"))
        texts = {path.relative_to(PRESETS).as_posix(): path.read_text("utf-8") for path in paths}
        rows = [f"| [`{name}`](#{re.sub(r'[./]', '', name)}) | {summary(text)} |" for name, text in texts.items()]
        yield from (f"## {heading}", introduction, "\n".join(["| File | What it is |", "|---|---|", *rows]))
        for name, text in texts.items():
            yield from (f"### `{name}`", f"```gin\n{text}```")


def summary(gin_text: str) -> str:
    """The first sentence of the comment that opens a gin file."""
    return re.split(r"(?<=\.)\s", gin_text.removeprefix("# ").replace("\n# ", " "))[0]


if __name__ == "__main__":
    for file_name, page_text in pages().items():
        Path(__file__).with_name(file_name).write_text(page_text, "utf-8")
