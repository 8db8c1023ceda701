"""Runs the commands of the README and the tutorial as written, in a scratch folder. They download three models."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))
INSTALLING = ("make ", "pip ")  # CI and check_hosts.sh run these


def run_page(page: str, folder: Path) -> None:
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    shell = "".join(code for kind, code in blocks if kind == "sh" and not code.startswith(INSTALLING))
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    programs = [
        ["bash", "-exo", "pipefail", "-c", shell],
        *([sys.executable, "-c", x] for kind, x in blocks if kind == "python"),
    ]
    for program in programs:
        subprocess.run(program, cwd=folder, env=environment, check=True)


def main() -> None:
    from toy import Toy

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        shutil.copytree(ROOT / "data-bin" / "sample", folder / "data-bin" / "sample")
        # What the README takes for the reader's own.
        toy = Toy(folder)
        shutil.copytree(toy.data, folder / "data-bin" / "en-de", ignore=shutil.ignore_patterns("*fr*"))
        for seed, name in enumerate(("a.pt", "b.pt"), 1):
            shutil.copyfile(toy.model(seed=seed), folder / name)
        for page in sys.argv[1:] or ["README.md", "docs/tutorial.md"]:
            run_page(page, folder)


if __name__ == "__main__":
    main()
