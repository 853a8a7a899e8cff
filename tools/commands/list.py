"""Lists the presets, the overlays, and the registered steps with their parameters and defaults.

Installed plugins are included, and so are the modules that the gin files import.

Examples:
  ginfeed list
  ginfeed list --match=crop
  ginfeed list --gin_param="import my_steps" --match=acme
"""

import dataclasses
import inspect
import itertools
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from absl import flags

from ginfeed.registry.core import catalog
from ginfeed.registry.core.entry import Entry
from ginfeed.registry.core.errors import ConfigError, suggest
from ginfeed.tools.support.invocation import Invocation

_WIDTH = 100
_SECTIONS = {
    "decode": "Decoders",
    "augment": "Augmenters",
    "label": "Label transforms",
    "mix": "Mixers",
    "order": "Orders",
    "select": "Selectors",
    "schedule": "Schedules",
    "source": "Sources",
}
_PREFACE = """\
# Steps and sources

<!-- Written by `make docs`. To change it, edit the docstrings. -->

A step is one operation of a pipeline, such as a decoder or a data augmentation, and a source reads one format of data.
Put a step into one of a config's [lists](macros.md#lists-of-steps) as `@augment.flip()`, and bind its parameters as
`augment.flip.probability = 0.3`. A step that stands where the pixel range that it needs does not hold is a
`ConfigError`. Start with [the common ones](common-steps.md). To add your own, see [plugins](plugins.md)."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Item:
    """One preset, overlay or step in the listing."""

    section: str
    name: str
    paragraphs: Sequence[str]  # the summary first
    parameters: Mapping[str, str] = dataclasses.field(default_factory=dict)  # as a line of gin -> its explanation


def define_flags(flag_values: flags.FlagValues) -> None:
    text = "Only what has this in its section, name or summary, with its whole description."
    flags.DEFINE_string("match", None, text, flag_values)
    flags.DEFINE_bool("markdown", False, "Print the reference of steps as Markdown.", flag_values)


def main(invocation: Invocation) -> None:
    from ginfeed.config import gin_files, gin_search

    reader, match = gin_files.Reader(), (invocation.flags.match or "").lower()
    for file in invocation.gin_files:
        reader.read_file(file)
    reader.read_bindings(invocation.flags.gin_param)
    items = [] if invocation.flags.markdown else [*_presets(gin_search.presets())]
    items += steps([*catalog.entries().values()])
    found = [item for item in items if match in f"{item.section} {item.name} {item.paragraphs[0]}".lower()]
    if not found:
        hint = suggest(match, [re.sub(r"^@?(\w+\.(?!gin))?|\W+$", "", item.name) for item in items], "names")
        raise ConfigError(f"Nothing matches '{match}'. {hint}{catalog.table.complaints()}")
    print(markdown(found) if invocation.flags.markdown else _text(found, in_full=bool(match)))
    if plugin_errors := catalog.table.complaints():
        print(plugin_errors, file=sys.stderr if invocation.flags.markdown else sys.stdout)


def _presets(files: Mapping[str, Sequence[Path]]) -> Iterator[Item]:
    for name in sorted(files, key=lambda name: "/" in name):
        for path in files[name]:
            lines = path.read_text("utf-8-sig", errors="replace").splitlines()
            header = " ".join(line.lstrip("# ") for line in itertools.takewhile(lambda x: x.startswith("#"), lines))
            paragraphs = re.split(r"(?<=\.) (?=[A-Z])", header, maxsplit=1)
            section = "Overlays" if "/" in name else "Presets"
            yield Item(section=section, name=name if len(files[name]) == 1 else str(path), paragraphs=paragraphs)


def steps(entries: Sequence[Entry]) -> list[Item]:
    """The items for registered steps, by section and name."""
    return [_step(entry) for entry in sorted(entries, key=lambda e: ([*_SECTIONS].index(e.family), e.name))]


def _step(entry: Entry) -> Item:
    from ginfeed.config.gin_text import as_gin

    prose, _, arguments = (inspect.getdoc(entry.function) or "").partition("\nArgs:\n")
    parameter_docs = dict(re.findall(r"^    (\w+): (.*(?:\n     .*)*)", arguments, re.MULTILINE))
    paragraphs = [" ".join(paragraph.split()) for paragraph in prose.strip().split("\n\n")]
    facts = [f"Needs pixels in {' or '.join(entry.accepted_ranges)}."] if entry.needs else []
    facts += [f"Leaves them {'' if entry.gives == 'normalized' else 'in '}{entry.gives}."] if entry.gives else []
    facts += ["Runs in NumPy."] if entry.numpy else []
    facts += [] if entry.is_built_in else [f"From {entry.function.__module__}."]
    if clash := catalog.table.clash(entry.name):
        paragraphs, facts = [clash], []
    parameters = {
        name if p.default is p.empty else f"{name} = {as_gin(p.default)}": " ".join(
            parameter_docs.get(name, "").split()
        )
        for name, p in entry.parameters.items()
    }
    name = f"{entry.short_name}:" if entry.family == "source" else f"@{entry.name}()"
    paragraphs += [" ".join(facts)] if facts else []
    return Item(section=_SECTIONS[entry.family], name=name, paragraphs=paragraphs, parameters=parameters)


def _text(items: Sequence[Item], in_full: bool) -> str:
    def indented(text: str, more: str = "") -> str:
        indent = " " * 6
        return textwrap.fill(text, _WIDTH, initial_indent=indent, subsequent_indent=indent + more)

    lines = []
    for section, members in itertools.groupby(items, lambda item: item.section):
        lines += ["", section]
        for item in members:
            lines += [f"  {item.name}", *map(indented, filter(None, item.paragraphs[: None if in_full else 1]))]
            parameters = {
                line + (" (required)" if " = " not in line else ""): text for line, text in item.parameters.items()
            }
            if in_full:
                lines += [indented(f"{line}  # {x}" if x else line, "    ") for line, x in parameters.items()]
            elif parameters:
                lines.append(indented(", ".join(line.replace(" = ", "=", 1) for line in parameters), "  "))
    return "\n".join(lines[1:])


def markdown(items: Sequence[Item]) -> str:
    """The text of docs/steps.md."""

    def cell(pieces: Sequence[str]) -> str:
        return "<br>".join(re.sub(r"`[^`]*`|<", lambda x: "&lt;" if x[0] == "<" else x[0], p) for p in pieces)

    lines = [_PREFACE]
    for section, members in itertools.groupby(items, lambda item: item.section):
        lines += ["", f"## {section}", ""]
        if section == "Sources":
            lines += ["Data is named as `NAME:LOCATION`, and a parameter is bound as `source.NAME.parameter`.", ""]
        lines += ["| Name | What it does | Parameters and defaults |", "|---|---|---|"]
        for item in members:
            parameters = [
                f"`{line}`{'' if ' = ' in line else ' (required)'}{f': {text}' if text else ''}"
                for line, text in item.parameters.items()
            ]
            cells = (f"`{item.name}`", cell(item.paragraphs), cell(parameters))
            lines.append(f"| {' | '.join(text.replace('|', '&#124;') for text in cells)} |")
    return "\n".join(lines)
