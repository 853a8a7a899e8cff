"""The `ginfeed` command. To add a subcommand, add a row to `SUBCOMMANDS` and a file `commands/NAME.py`."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

from absl import flags
from absl.flags import argparse_flags

from ginfeed.registry.core.errors import ConfigError, suggest
from ginfeed.tools.support import console
from ginfeed.tools.support.invocation import Invocation, define_common_flags


class Subcommand(NamedTuple):
    summary: str
    omitted_flags: tuple[str, ...] = ()  # the common flags that would do nothing for it


SUBCOMMANDS = {
    "preview": Subcommand("Draw a batch as the model gets it."),
    "explain": Subcommand("Show where one row came from, and what each step did to it."),
    "bench": Subcommand("Measure a config's speed on its data, and say what to try next."),
    "list": Subcommand("List the presets, overlays and steps.", ("data", "split", "seed", "batch_size")),
    "config": Subcommand("Print a resolved config and its fingerprint, or how two differ.", ("split",)),
    "check": Subcommand("Read all the data once, and report what would go wrong in training."),
    "index": Subcommand("Build the data's index ahead of a run.", ("seed",)),
    "pack": Subcommand("Write the data as plain sharded TFRecords.", ("seed",)),
    "cache": Subcommand("List, fill or clear what is kept under GINFEED_CACHE.", ("seed",)),
    "serve": Subcommand(
        "Run a dispatcher or a worker, to compute batches on other machines.",
        ("data", "split", "seed", "batch_size", "gin_param"),
    ),
}

_HELP_FLAGS = {"--help", "-h", "-help", "--helpshort", "--helpfull"}
_ARGUMENTS = "[GIN_FILE ...] [--FLAG=VALUE ...]"
_EPILOG = "`ginfeed SUBCOMMAND --help` lists its flags. Example:\n\n  ginfeed check imagenet.gin --data=/data/pets"


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command line, by default this process's, and returns its exit status."""
    return console.exit_status(lambda: _run(sys.argv[1:] if arguments is None else arguments))


def _run(arguments: Sequence[str]) -> int | None:
    name, *rest = arguments or ["--help"]
    if name == "help":
        name, rest = rest[0] if rest else "--help", ["--help"]
    if name not in SUBCOMMANDS and name not in _HELP_FLAGS:  # argparse would suggest nothing
        raise ConfigError(f"There is no subcommand '{name}'. {suggest(name, SUBCOMMANDS, 'subcommands')}")
    try:
        parsed = _parser().parse_args(["--help"] if name in _HELP_FLAGS else [name, *rest])
    except SystemExit as stop:  # argparse has printed help, or an error
        return int(bool(stop.code))
    console.import_tensorflow_quietly()
    return parsed.main(Invocation(parsed.gin_files, parsed.flags))


def module_of(subcommand: str) -> ModuleType:
    return importlib.import_module(f"ginfeed.tools.commands.{subcommand}")


def help_of(flag: flags.Flag) -> str:
    has_default = flag.default is not False and flag.default not in (None, [])
    return f"{flag.help} Default: {flag.default}." if has_default else flag.help


def _parser() -> argparse.ArgumentParser:
    parser = argparse_flags.ArgumentParser(
        prog="ginfeed",
        usage=f"%(prog)s SUBCOMMAND {_ARGUMENTS}",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
        add_help=False,
        inherited_absl_flags=None,
    )
    parser.add_argument("--help", action="help", help=argparse.SUPPRESS)
    subparsers = parser.add_subparsers(
        title="subcommands", metavar="SUBCOMMAND", prog="ginfeed", parser_class=_Subparser
    )
    for name, subcommand in SUBCOMMANDS.items():
        module, flag_values = module_of(name), flags.FlagValues()
        module.define_flags(flag_values)
        define_common_flags(flag_values)
        for omitted in subcommand.omitted_flags:
            delattr(flag_values, omitted)
        subparser = subparsers.add_parser(
            name, help=subcommand.summary, description=module.__doc__, flag_values=flag_values
        )
        subparser.set_defaults(main=module.main, flags=flag_values)
    return parser


class _Subparser(argparse_flags.ArgumentParser):
    """A subcommand's parser. argparse writes its help, and absl reads its flags.

    argparse itself would refuse `-flag`, `--training=false` and a value that starts with a dash.
    """

    def __init__(self, *, prog: str, description: str, flag_values: flags.FlagValues, **options: object) -> None:
        for flag in (flag_values[name] for name in flag_values):
            flag.help = help_of(flag)
            flag_values.register_key_flag_for_module(sys.argv[0], flag)  # help lists only the main module's key flags
        super().__init__(
            prog=prog,
            usage=f"%(prog)s {_ARGUMENTS}",
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            add_help=False,
            inherited_absl_flags=flag_values,
            **options,
        )
        self._flag_values = flag_values

    def parse_known_args(self, args=None, namespace=None):  # type: ignore[no-untyped-def]
        if _HELP_FLAGS.intersection(args):
            self.print_help()
            self.exit()
        try:
            gin_files = self._flag_values([self.prog, *args])[1:]
        except (flags.Error, ValueError) as error:  # the second, for --noflag=value
            raise ConfigError(f"{str(error).rstrip('.')}. See `{self.prog} --help`.") from None
        self.set_defaults(gin_files=gin_files)
        return super().parse_known_args([], namespace)
