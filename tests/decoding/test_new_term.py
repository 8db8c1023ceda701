"""The contrast term that docs/architecture.md shows, added to a copy of the package as the page says."""

import os
import pickle
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import slow_rule
from commands import assert_same, best
from places import ROOT
from slow_rule import SlowRule

from fairseq_ext.soft_targets import Store

WEIGHT, LONGEST = 0.6, 7
PROGRAM = f"""
import pickle, sys
import pytest
from commands import Core, ext, generate
from replaying import imitate_an_accelerator

task, path, text = sys.argv[1:]
flags = f"--path {{path}} --reversal-contrast {WEIGHT} --beam 3 --max-len-b {LONGEST} --cpu-workers 1"
found = {{"task": generate(f"{{task}} {{flags}} --save-soft-targets store")}}
found["translate"] = ext(f"translate {{flags}} --early-stop -i {{text}}").splitlines()
capturer = imitate_an_accelerator(pytest.MonkeyPatch())
found["graphs"] = Core(f"{{flags}} --cuda-graphs").decode(open(text).read().splitlines(), nbest=1)
assert capturer.replays
with open("found.pickle", "wb") as file:
    pickle.dump(found, file)
"""


def edit(file, pattern, replacement):
    text, count = re.subn(pattern, replacement, file.read_text("utf-8"), count=1, flags=re.MULTILINE)
    assert count, f"{file.name} is no longer as the page describes it"
    file.write_text(text, "utf-8")


def add_the_term(package):
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    (code,) = (block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "(Term)" in block)
    (package / "decoding/contrast/reversal.py").write_text(code, "utf-8")
    terms = package / "decoding/contrast/__init__.py"
    edit(terms, r"^(TERMS\b.*= \()", r"from .reversal import ReversalContrast, ReversalFlags\n\1ReversalContrast(), ")
    edit(terms, r"^class ContrastFlags\(", r"\g<0>ReversalFlags, ")
    edit(package / "translation/keywords.py", r"^    source_contrast: float$", r"\g<0>\n    reversal_contrast: float")


def test_the_pages_term_gives_its_formula(toy, tmp_path):
    add_the_term(shutil.copytree(ROOT / "fairseq_ext", tmp_path / "fairseq_ext"))
    paths = [toy.model(), toy.model("small")]
    command = [sys.executable, "-c", PROGRAM, toy.flags(), ":".join(paths), toy.folder / "test.en"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT / "tests")])}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    found = pickle.loads((tmp_path / "found.pickle").read_bytes())

    (first, words), (second, _) = (slow_rule.load(toy.flags(), path) for path in paths)
    members, store = [(first, "bilingual", 1), (second, "bilingual", 1)], Store(tmp_path / "store")
    for source, (line,), stored in zip(toy.lines("en"), found["task"].values(), store, strict=True):
        rule = SlowRule(words, members, source_weight=WEIGHT, other_sources=[" ".join(source.split()[::-1])])
        assert line.text == rule.search(source, beam=3, longest=LONGEST)
        rule.assert_scores(source, rule.ids(f"{line.text} </s>")[:LONGEST], line.token_scores[:LONGEST])
        s = rule.terms(source, rule.ids(line.text))[1]
        assert np.exp(stored.top_log_probs[:, 0].astype(float)) == pytest.approx(s.max(1) / s.sum(1), rel=1e-2)
    assert found["translate"] == best(found["task"])
    assert_same(found["graphs"], found["task"])
