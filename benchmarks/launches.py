"""Kernel launches and host reads of three members, on the tests' stand-in for a GPU. These are counts, not times."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import ROOT
from benchmarks.subjects import small

PLUGIN = "--user-dir fairseq_ext --task ext_"
PROGRAMS = {"stock fairseq": "--task ", "ours, `--no-cuda-graphs`": f"--no-cuda-graphs {PLUGIN}", "ours": PLUGIN}


def main() -> None:
    subject = small(3, 512)
    common = f"fairseq-generate {subject.folder} -s en -t de --path {':'.join(subject.paths)} --batch-size 32 --quiet"
    with tempfile.TemporaryDirectory() as folder:
        commands = [f"{common} --results-path {folder} {flags}{subject.task}" for flags in PROGRAMS.values()]
        file = Path(folder, "counts.json")
        subprocess.run([sys.executable, ROOT / "tests/on_stand_in.py", file, *commands], check=True)
        counts = [[sum(each[kind].values()) for kind in ("launches", "reads")] for each in json.loads(file.read_text())]
    print("| program | launches | host reads | both, relative to stock |")
    for name, (launches, reads) in zip(PROGRAMS, counts, strict=True):
        print(f"| {name} | {launches:,} | {reads:,} | 1/{sum(counts[0]) / (launches + reads):.1f} |")


if __name__ == "__main__":
    main()
