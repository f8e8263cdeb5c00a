"""The command's arguments. Nothing heavy is imported until they have been read."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}. See '{self.prog} --help'.\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="likeliest", description="Which sample best fits a distribution, and how sure is that?")
    parser.add_argument("--version", action="version", version=f"likeliest {version('likeliest')}")
    commands = parser.add_subparsers(dest="command", required=True)

    assign = commands.add_parser("assign", help="find the sample that lies where the hypothesis's density is highest")
    assign.add_argument("files", nargs="+", metavar="FILE", help="a CSV, TSV or Parquet file, or - for standard input")
    assign.add_argument("--by", metavar="COLUMN", help="the column of sample labels; without it each file is a sample")
    assign.add_argument(
        "--value",
        metavar="COLUMN",
        action="extend",
        nargs="+",
        required=True,
        help="the column or columns of observations",
    )
    assign.add_argument(
        "--hypothesis",
        metavar="LAW",
        required=True,
        help="a distribution, such as 'Normal(0, 1)', or a model, as FILE.py:NAME",
    )
    learning = assign.add_mutually_exclusive_group()
    learning.add_argument(
        "--reference", metavar="FILE", help="fit the model's parameters to this file's --value columns"
    )
    learning.add_argument(
        "--reference-group", metavar="LABEL", help="fit them to this sample, and choose among the rest"
    )
    assign.add_argument("--criterion", choices=["predictive", "posterior", "evidence"], default="predictive")
    assign.add_argument("--level", type=float, default=0.95, help="of the confidence set (default: 0.95)")
    assign.add_argument(
        "--nan-policy", choices=["raise", "omit"], default="raise", help="what to do with missing values"
    )
    assign.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . (default) or ,")
    assign.add_argument("--encoding", default="utf-8-sig", help="of the files (default: UTF-8)")
    assign.add_argument("--seed", type=int, default=0, help="for anything that is simulated (default: 0)")
    assign.add_argument("--json", action="store_true", help="print JSON")
    assign.add_argument("--plot", metavar="FILE", help="save a plot, in the format that the name's ending says")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    options = _parser().parse_args(arguments)
    try:
        from likeliest._cli import commands

        warnings.formatwarning = lambda message, *_, **__: f"likeliest: warning: {message}\n"  # type: ignore[assignment]
        commands.run(options)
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
