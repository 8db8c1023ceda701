"""The recipes run as written, on a few lines and for a few updates."""

import os
import subprocess
import sys
from pathlib import Path

from real_data import read

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_prepare_train_and_decode(fixtures, tmp_path):
    corpus = tmp_path / "multi 30k"
    corpus.mkdir()
    for split, lines in (("train", 200), ("val", 3), ("test_2016_flickr", 12)):
        for language in ("en", "de", "fr", "cs"):
            text = read(fixtures, f"multi30k/{split}", language, slice(lines))
            (corpus / f"{split}.{language}").write_text("\n".join(text) + "\n")
    environment = {**os.environ, "WORDS": "500", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def recipe(name, *arguments):
        command = [EXAMPLES / name, *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    recipe("prepare_multi30k.sh", corpus)
    recipe("train_members.sh", "--max-update", "1", "--max-tokens", "300")
    scores = dict(map(str.split, recipe("decode.sh", "--max-len-b", "4").splitlines()))
    assert len(scores) == 9 and all(0 <= float(score) < 100 for score in scores.values())
    assert (tmp_path / "outputs" / "joint.txt").read_text().count("\n") == 12
