"""`translate` with a process for each further GPU. Here they have none, and so decode on the CPU."""

import logging
from multiprocessing.connection import wait

import pytest

from fairseq_ext import Translator

pytestmark = pytest.mark.slow


@pytest.fixture
def shared(toy, monkeypatch):
    """A translator whose two helpers have loaded, those, and a check of its output."""
    monkeypatch.setattr("fairseq_ext.translator.visible_gpus", lambda: ["7", "8", "9"])
    lines, flags = toy.lines("en", "train")[:90], [f"--path={toy.model()}", "--batch-size=3", "--max-len-b=12"]
    expected = Translator.from_flags(flags).translate(lines)
    with Translator.from_flags(flags, every_gpu=True) as translator:

        def check():
            assert translator.translate(lines) == expected

        check()
        helpers = list(translator._ensembles[0].other_gpus._helpers)
        assert all(helper.is_ready or wait([helper.connection], 120) for helper in helpers)
        yield helpers, check
    assert all(helper.process.poll() is not None for helper in helpers)


def test_each_takes_batches_and_the_output_is_the_same(shared, monkeypatch):
    helpers, check = shared
    answered, receive = set(), type(helpers[0]).receive

    def counted(helper):
        if (answer := receive(helper)) is not True:
            answered.add(helper.device)
        return answer

    monkeypatch.setattr(type(helpers[0]), "receive", counted)
    check()
    assert answered == {"8", "9"}


def test_a_helper_that_dies_loses_nothing(shared, caplog):
    helpers, check = shared
    helpers[0].process.kill()
    helpers[0].process.wait()
    with caplog.at_level(logging.WARNING):
        check()
    assert "going on without GPU 8" in caplog.text
