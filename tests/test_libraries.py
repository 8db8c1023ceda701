"""Libraries that are missing, or of another version."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from commands import assert_same, generate, parse
from places import ROOT

from fairseq_ext import InputError, libraries


@pytest.mark.parametrize("version", ["4.57.1", "5.3.0", "6.0.0"])
def test_another_transformers_is_refused(version, monkeypatch):
    monkeypatch.setattr(libraries, "_version", lambda name: version if name == "transformers" else "1.0")
    monkeypatch.delitem(sys.modules, "fairseq_ext.loading.hub", raising=False)
    with pytest.raises(InputError, match=f"transformers is at {version}.*pip install 'transformers>=5.27,<6'"):
        importlib.import_module("fairseq_ext.loading.hub")


def test_the_versions_that_are_checked_are_the_declared_ones():
    declared = (ROOT / "pyproject.toml").read_text()
    assert [name for name in libraries.VERSIONS if not re.search(f'"{libraries.requirement(name)}[";]', declared)] == []


@pytest.mark.slow
def test_a_copied_folder_names_the_library_that_it_lacks(toy, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nsys.modules.update(langcodes=None, numba=None, sentencex=None, xopen=None)"
    )
    command = [
        Path(sys.executable).with_name("fairseq-generate"),
        *toy.flags("m2m").split(),
        "--path",
        toy.model(task="m2m"),
    ]
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    subprocess.run(
        [*command, f"--save-soft-targets={tmp_path}/store"], env=environment, check=True, capture_output=True
    )
    method = "--source-contrast 0.3 --amateur early-exit:1 --max-len-b 20"
    done = subprocess.run([*command, *method.split(), "--fast"], env=environment, capture_output=True, text=True)
    assert_same(parse(done.stdout), generate(f"{toy.flags('m2m')} --path {toy.model(task='m2m')} {method}"))
    contrast = ["--language-contrast=0.1", "--contrast-langs=fra"]
    errors = subprocess.run([*command, *contrast], env=environment, capture_output=True, text=True).stderr
    assert "langcodes is missing" in errors and "Traceback" not in errors
