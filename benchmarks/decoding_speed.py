"""fairseq-generate with the stock task and with ours, in turn, on the same captions. Prints medians."""

import argparse
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from real_data import CAPTIONS, TASK, paths, prepare

from benchmarks import BIN, FIXTURES

ONE, THREE = (paths(FIXTURES, *(f"member-{letter}" for letter in letters)) for letters in ("a", "abc"))
# Each job's flags, and the job that it is compared with.
JOBS = {
    "stock, one member": (f"--task {TASK} --path {ONE}", None),
    "ours, one member": (f"--task ext_{TASK} --path {ONE}", "stock, one member"),
    "ours, one member, one process": (f"--task ext_{TASK} --path {ONE} --cpu-workers 1", "stock, one member"),
    "stock, three members": (f"--task {TASK} --path {THREE}", None),
    "ours, three members": (f"--task ext_{TASK} --path {THREE}", "stock, three members"),
    "ours, contrast where flagged": (f"--task ext_{TASK} --path {ONE} --contrast-when flagged", "ours, one member"),
    "ours, source and language contrast": (
        f"--task ext_{TASK} --path {ONE} --source-contrast 0.7 --language-contrast 0.1",
        "ours, one member",
    ),
}


def measure(flags: str) -> tuple[float, float]:
    """Sentences a second while decoding, by fairseq's own timer, and seconds for the whole command."""
    start = time.perf_counter()
    result = subprocess.run([BIN / "fairseq-generate", *flags.split()], capture_output=True, text=True, check=True)
    seconds = time.perf_counter() - start
    return float(re.findall(r"([\d.]+) sentences/s", result.stdout + result.stderr)[-1]), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        data = prepare(FIXTURES, Path(folder), CAPTIONS, "en-de")
        runs = [{name: measure(f"{data} {flags}") for name, (flags, _) in JOBS.items()} for _ in range(rounds)]
    print("| job | sentences/s | whole command, s | rate against |\n|---|---|---|---|")
    for name, (_, baseline) in JOBS.items():
        rate, seconds = (statistics.median(run[name][part] for run in runs) for part in (0, 1))
        ratio = baseline and statistics.median(run[name][0] / run[baseline][0] for run in runs)
        print(f"| {name} | {rate:.0f} | {seconds:.1f} | {f'{ratio:.2f}× {baseline}' if baseline else ''} |")


if __name__ == "__main__":
    main()
