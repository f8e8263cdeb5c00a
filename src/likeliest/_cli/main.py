"""The command's arguments. Nothing heavy is imported until they have been read."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NoReturn


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}. See '{self.prog} --help'.\n")


_LAW = "a distribution, such as 'Normal(0, 1)', or a model, as FILE.py:NAME"
_DISTANCES = ["energy", "stein", "kl", "ks"]
_MANY: dict[str, Any] = {"action": "extend", "nargs": "+"}


def _add_shared(command: argparse.ArgumentParser, needs_files: bool) -> None:
    formats = "a CSV, TSV or Parquet file, or - for standard input"
    command.add_argument(
        "files",
        nargs="+" if needs_files else "*",
        metavar="FILE",
        help=formats + ", of pilot samples" * (not needs_files),
    )
    command.add_argument("--hypothesis", metavar="LAW", required=True, help=_LAW)
    files = command.add_argument_group("reading files")
    files.add_argument("--by", metavar="COLUMN", help="the column of sample labels; without it each file is a sample")
    files.add_argument("--value", metavar="COLUMN", required=needs_files, help="the columns of observations", **_MANY)
    files.add_argument(
        "--nan-policy", choices=["raise", "omit"], default="raise", help="what to do with missing values"
    )
    files.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . (default) or ,")
    files.add_argument("--encoding", default="utf-8-sig", help="of the files (default: UTF-8)")
    learning = command.add_argument_group("fitting the hypothesis").add_mutually_exclusive_group()
    learning.add_argument("--reference", metavar="FILE", help="fit the model to this file's --value columns")
    learning.add_argument("--reference-group", metavar="LABEL", help="fit it to this sample, and choose among the rest")
    output = command.add_argument_group("output")
    output.add_argument("--seed", type=int, default=0, help="for anything that is simulated (default: 0)")
    output.add_argument("--json", action="store_true", help="print JSON")
    output.add_argument("--plot", metavar="FILE", help="save a plot, in the format that the name's ending says")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="likeliest", description="Which sample best fits a distribution, and how sure is that?")
    parser.add_argument("--version", action="version", version=f"likeliest {version('likeliest')}")
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, purpose: str, needs_files: bool) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        _add_shared(command, needs_files)
        return command

    assign = add("assign", "find the sample that lies where the hypothesis's density is highest", True)
    closest = add("closest", "find the sample that is distributed most like the hypothesis", True)
    for command in (assign, closest):
        command.add_argument("--level", type=float, default=0.95, help="of the confidence set (default: 0.95)")
        command.add_argument("--weights", metavar="COLUMN", help="the column that says how many times each row counts")

    risk = add("risk", "find how often assign picks the wrong sample", False)
    sample_size = add("sample-size", "find the sample size from which that risk stays low", False)
    for command in (risk, sample_size):
        command.add_argument(
            "--candidate",
            "--candidates",
            metavar="[LABEL=]LAW",
            default=[],
            help="the laws behind the samples",
            **_MANY,
        )
        command.add_argument("--rtol", type=float, default=0.05, help="the relative accuracy wanted (default: 0.05)")
        command.add_argument("--indifference", type=float, default=0.0, help="a gap in expected score that is no error")
    risk.add_argument(
        "-n", "--n", type=float, required=True, help="one sample size, or one for each candidate", **_MANY
    )
    methods = ["auto", "exact", "saddlepoint", "simulate", "asymptotic"]
    risk.add_argument("--method", choices=methods, default="auto", help="(default: auto)")
    sample_size.add_argument("--risk", type=float, default=0.01, help="the target (default: 0.01)")
    for command in (assign, closest, risk, sample_size):
        criteria = _DISTANCES if command is closest else ["predictive", "posterior", "evidence", *_DISTANCES]
        command.add_argument("--criterion", choices=criteria, default=criteria[0], help="(default: %(default)s)")
    return parser


def _read_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    options = parser.parse_args(arguments)
    for name, given in vars(options).items():
        if any(not str(value).strip() for value in (given if isinstance(given, list) else [given])):
            flag = "FILE" if name == "files" else f"--{name.replace('_', '-')}"
            parser.error(f"{flag} was given an empty value, perhaps by a variable that is not set")
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        try:
            options = _read_options(arguments)
            from likeliest._cli import commands

            warnings.formatwarning = lambda message, *_, **__: f"likeliest: warning: {message}\n"  # type: ignore[assignment]
            commands.run(options)
        finally:
            print(end="", flush=True)  # so that a closed pipe is met here
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        return 1
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        message = (
            f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else str(error)
        )
        kind = "" if isinstance(error, ValueError | TypeError | OSError) else f"{type(error).__name__}: "
        print(f"likeliest: error: {kind}{' '.join(message.split())}", file=sys.stderr)
        return 1
    return 0
