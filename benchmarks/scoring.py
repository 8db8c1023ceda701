"""The time and memory of `score` on two systems, with the paired test, and of `combine` on three, as text grows."""

import itertools
import sys
import tempfile
from pathlib import Path

from real_data import NEWS, read

from benchmarks import BIN, FIXTURES
from benchmarks.contestants import watch


def main() -> None:
    english, german = (read(FIXTURES, NEWS, code) for code in ("en", "de"))
    texts = {
        "src": english,
        "ref": german,
        "one": [" ".join(line.split()[1:]) for line in german],
        "other": [" ".join(line.split()[:-1]) for line in german],
    }
    print("| command | lines | seconds | peak MB |\n|---|---|---|---|")
    for count in map(int, sys.argv[1:] or (10_000, 100_000, 1_000_000)):
        with tempfile.TemporaryDirectory() as folder:
            files = {name: Path(folder, name) for name in texts}
            for name, lines in texts.items():
                with open(files[name], "w", encoding="utf-8") as file:  # numbered, so that no cache knows a line
                    file.writelines(f"{n} {line}\n" for n, line in zip(range(count), itertools.cycle(lines)))
            flags = ["-s", "en", "-t", "de", "--src", files["src"], "--hyp", files["one"], files["other"]]
            own = {"score": ["--ref", files["ref"]], "combine": [files["ref"], "-o", Path(folder, "combined")]}
            for command, more in own.items():
                _, _, seconds, peak = watch([BIN / "fairseq-ext", command, *flags, *more])
                print(f"| {command} | {count:,} | {seconds:.0f} | {peak / 1e6:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
