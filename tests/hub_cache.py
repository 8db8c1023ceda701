"""A hub cache of the tests' own, with no hub behind it."""

import shutil
from pathlib import Path

from huggingface_hub import constants

COMMIT = "1" * 40


def go_offline(monkeypatch, cache):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(cache / "assets"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def put_in_cache(folder, name):
    """As if `folder` had been downloaded under this name. Returns the copy."""
    root = f"{constants.HF_HUB_CACHE}/models--{name.replace('/', '--')}"
    snapshot = shutil.copytree(folder, Path(root, "snapshots", COMMIT))
    Path(root, "refs").mkdir()
    Path(root, "refs", "main").write_text(COMMIT)
    return snapshot
