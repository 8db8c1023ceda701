"""The cache of a hub model's int8 backend."""

import pytest
import torch
from hub_cache import go_offline, put_in_cache
from tiny_hub import ENGLISH, GERMAN

from fairseq_ext import Translator
from fairseq_ext.loading.hub.networks import Networks


@pytest.fixture
def cached(hub, monkeypatch, tmp_path):
    """Gives a family a name on the hub. Returns what scores with it, and what lists the cache's files."""
    go_offline(monkeypatch, tmp_path / "cache")

    def name(family):
        put_in_cache(hub(family)[0], own := f"{tmp_path.name}/{family}")
        return (
            lambda: Translator(own, "en", "de", int8=True).score(ENGLISH, GERMAN),
            lambda: list((tmp_path / "cache").rglob("*.pt")),
        )

    return name


@pytest.mark.parametrize("family", ["t5-gated", "marian", "m2m100", "qwen3", "gemma", "gemma3"])
def test_the_second_load_builds_no_network_and_gives_the_same(cached, family, monkeypatch):
    score, files = cached(family)
    expected = score()
    monkeypatch.delattr(Networks, "build")
    assert score() == expected and len(files()) == 1


def test_a_damaged_file_is_replaced_and_runs_no_code(cached, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    score, files = cached("t5")
    expected, (file,) = score(), files()
    whole = file.read_bytes()
    for damage in (lambda: file.write_bytes(whole[:999]), lambda: torch.save(Trap(), file)):
        damage()
        assert score() == expected and file.stat().st_size > len(whole) / 2
    assert not (tmp_path / "ran").exists()


def test_a_cache_that_cannot_be_written_is_done_without(cached, tmp_path):
    score, files = cached("t5")
    (tmp_path / "cache/assets").write_text("a file, where a folder should be")
    assert score() == score() and not files()
