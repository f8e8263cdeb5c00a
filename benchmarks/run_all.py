"""Runs every benchmark, each in a process of its own, and ends with the targets that were missed."""

import argparse
import subprocess
import sys
from pathlib import Path

SCRIPTS = [
    "assign",
    "designs",
    "closest",
    "risk",
    "posterior",
    "evidence",
    "priors",
    "classifier",
    "bootstrap",
    "samplers",
    "experiments",
    "devices",
    "tour",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuqipy", metavar="PYTHON", help="a Python that has cuqipy, for the textbook pCN")
    options = parser.parse_args()
    runs = [[name] for name in SCRIPTS] + [["textbook_pcn", options.cuqipy]] * bool(options.cuqipy)
    missed, failed = [], []
    for name, *arguments in runs:
        print(f"\n## {name}.py", flush=True)
        line = [sys.executable, "-u", Path(__file__).with_name(f"{name}.py"), *arguments]
        with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
            for row in process.stdout:
                print(row, end="", flush=True)
                missed += [row] * ("(missed)" in row)
        failed += [name] * bool(process.returncode)
    print("\n## Missed targets\n\n" + ("".join(missed) or "None."))
    sys.exit(f"These scripts failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
