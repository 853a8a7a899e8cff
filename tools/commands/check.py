"""Reads and decodes all the data once, and reports each finding with its file and a remedy.

It starts with how the data was understood, and what was left unused. Errors are what would stop or spoil a run, such
as unreadable files and labels out of range. Warnings are what is legal but probably wrong, such as identical files in
two splits. It exits with 1 if there are errors. A source adds findings of its own, whose kinds may change.

Example:
  ginfeed check imagenet.gin --data=/data/pets --json > report.json
"""

import dataclasses
import itertools
import json
import textwrap
from typing import TYPE_CHECKING

from absl import flags

from ginfeed.registry.core.text import printable
from ginfeed.tools.support.invocation import Invocation

if TYPE_CHECKING:
    from ginfeed.tools.support.check_report import Report

_MAX_FINDINGS_PER_KIND = 10
_MAX_CLASSES = 40


def define_flags(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_bool("json", False, "Print one JSON object, with every finding and every class.", flag_values)


def main(invocation: Invocation) -> int:
    from ginfeed.registry.kernels import native
    from ginfeed.tools.support import check_findings, check_report, check_samples

    native.announce()  # or that would count among the data's warnings
    report, opening = check_report.Report(), []
    with report.collecting_notices():
        engine = invocation.load_engine()
        splits = check_samples.open_data(engine, invocation.splits(engine), report)
        if not invocation.flags.json:
            _print(opening := _opening_lines(report))  # now, since reading it all may take an hour
        check_findings.check(engine, splits, report)
    errors = sum(finding.level == "error" for finding in report.findings)
    totals = {"errors": errors, "warnings": len(report.findings) - errors}
    if invocation.flags.json:
        content = dataclasses.asdict(report, dict_factory=_without_empty_buckets)
        print(json.dumps({"format": 1, **totals, **content}, indent=1))
    else:
        late = [line for line in _opening_lines(report) if line not in opening]
        last_line = "Errors: {errors:,}. Warnings: {warnings:,}.".format(**totals)
        _print([*late, "", *_summary_lines(report), *_finding_lines(report), "", last_line])
    return int(errors > 0)


def _print(lines: list[str]) -> None:
    print(*map(printable, lines), sep="\n", flush=True)


def _opening_lines(report: "Report") -> list[str]:
    lines = [f"Read as {report.source}", *(_line(note.where, note.text, note.remedy) for note in report.understood)]
    for split, sample in report.samples.items():
        lines.append(f"  An example of {split}: {sample.where}")
        lines += [f"    {field}: {words}" for field, words in sample.fields.items()]
    if report.unused:
        lines += ["", "Left unused", *(_line(note.where, note.text, note.remedy) for note in report.unused)]
    return lines


def _line(where: str, *sentences: str) -> str:
    return "  " + (f"{where}: " if where else "") + " ".join(filter(None, sentences))


def _summary_lines(report: "Report") -> list[str]:
    lines = []
    for name, split in report.splits.items():
        sides = "".join(f", {side} {low} to {high} (median {mid})" for side, (low, mid, high) in split.sizes.items())
        lines.append(f"{name}: {split.examples:,} examples, {split.bytes / 1e6:,.1f} MB{sides}")
        if split.buckets:
            lines.append("  Buckets: " + ", ".join(f"{count:,} of {shape}" for shape, count in split.buckets.items()))
    counts = {name: split.class_counts for name, split in report.splits.items() if split.class_counts}
    classes = sorted(set().union(*counts.values()))
    if len(classes) > _MAX_CLASSES:
        ranked = sorted(classes, key=lambda number: sum(each.get(number, 0) for each in counts.values()))
        lines += ["", f"The rarest and the commonest of {len(classes):,} classes; --json has them all."]
        classes = ranked[: _MAX_CLASSES // 2] + ranked[-_MAX_CLASSES // 2 :]
    table = [["Examples by class", *counts]]
    table += [[report.name_of(number), *(f"{each.get(number, 0):,}" for each in counts.values())] for number in classes]
    table = [list(map(printable, row)) for row in table]
    width = max(len(row[0]) for row in table)
    rows = [first.ljust(width) + "".join(f"  {cell:>10}" for cell in rest) for first, *rest in table]
    return [*lines, "", *rows] if classes else lines


def _finding_lines(report: "Report") -> list[str]:
    lines = []
    for (level, kind), group in itertools.groupby(report.findings, lambda finding: (finding.level, finding.kind)):
        found = list(group)
        lines += ["", f"{level.upper()}: {kind} ({len(found):,})"]
        for remedy, alike in itertools.groupby(found[:_MAX_FINDINGS_PER_KIND], lambda finding: finding.remedy):
            for finding in alike:
                # An error's message may end with lines of gin. In any other text, a line break comes from the data.
                first, *others = finding.problem.split("\n") if kind == "unreadable_split" else [finding.problem]
                lines += [_line(finding.where, first), *(f"    {line}" for line in others)]
            lines += textwrap.indent(f"Remedy: {remedy}", "  ").split("\n") * bool(remedy)
        if len(found) > _MAX_FINDINGS_PER_KIND:
            lines.append(f"  ... and {len(found) - _MAX_FINDINGS_PER_KIND:,} more, which --json lists.")
    return lines


def _without_empty_buckets(items: list[tuple[str, object]]) -> dict[str, object]:
    return {key: value for key, value in items if value or key != "buckets"}
