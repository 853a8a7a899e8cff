import subprocess
import sys

import pytest
from file_support import record, write_shard

from ginfeed.tools import cli
from support import run_python


def test_help_imports_no_tensorflow():
    asked = "[cli.main(each) for each in ([], ['check', '-h'], ['help', 'pack'])]"
    printed = run_python(
        "-c", f"import sys; from ginfeed.tools import cli; {asked}; print('tensorflow' in sys.modules)"
    )
    assert printed.endswith("False\n") and all(
        each.summary in " ".join(printed.split()) for each in cli.SUBCOMMANDS.values()
    )


@pytest.mark.parametrize("name", cli.SUBCOMMANDS)
def test_each_subcommand_has_help_with_an_example(name, capsys):
    assert cli.main([name, "--help"]) == 0
    printed = capsys.readouterr().out
    assert f"  ginfeed {name} " in printed and ("--gin_param" in printed) == (name != "serve")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["chek"], "Did you mean 'check'"),
        (["index", "--dta=x"], "dta"),
        (["check", "--seed=many"], "seed"),
        (["list", "--seed=1"], "Unknown command line flag 'seed'"),
        (
            ["explain", "--data=shapes:", "--batch_size=2", "--split=train[:8]", "--file=train/0"],
            "--training or --notraining",
        ),
        (["index", "--data=shapes:", "--split=tarin"], "Did you mean 'train'"),
        (["index", "--data=shapes:", "--gin_param=SEDE = 1"], "SEDE"),
        (["pack", "--data=shapes:"], "--out"),
    ],
)
def test_mistake_gets_a_message_and_a_failing_status(arguments, message, capsys):
    assert cli.main(arguments) == 1
    assert message in capsys.readouterr().err


def test_mistake_is_all_that_a_new_process_prints(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    command = [sys.executable, "-m", "ginfeed.tools", "check", "imagenet.gin", "--data=gone"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1) and "no data at" in done.stderr


def test_index_fills_the_cache_and_counts(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GINFEED_CACHE", str(tmp_path / "cache"))
    shard = write_shard(tmp_path / "train.tfrecord", [record(image=b"x", label=label) for label in (0, 4, 1)])
    assert cli.main(["index", f"--data={shard}"]) == 0
    assert capsys.readouterr().out == "train: 3 examples\n5 classes\n"
    assert {path.suffix for path in tmp_path.glob("cache/*/*")} == {".records", ".highest"}


def test_index_needs_no_labels(tmp_path, capsys):
    assert cli.main(["index", f"--data={write_shard(tmp_path / 'a.tfrecord', [record(image=b'x')])}"]) == 0
    assert capsys.readouterr().out == "train: 1 examples\n"


@pytest.mark.parametrize("role", ["dispatcher", "worker"])
def test_serve_opens_no_port_until_a_flag_says_what_that_allows(role, capsys, monkeypatch):
    monkeypatch.setattr("socket.create_server", None)
    assert cli.main(["serve", role]) and "--allow_anyone_to_run_code" in capsys.readouterr().err
