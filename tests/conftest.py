import functools
import os
import signal
from pathlib import Path

import pytest
from places import ROOT
from quick_hydra import spare_repeated_work
from toy import Toy

# A background shell ignores Ctrl-C, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

REAL = {"fixtures", "downloads", "minilm"}  # the fixtures of real models and text


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if REAL & {*item.fixturenames}:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def quick_hydra():
    with pytest.MonkeyPatch.context() as monkeypatch:
        spare_repeated_work(monkeypatch)
        yield


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """The workers of one run share it."""
    own = tmp_path_factory.getbasetemp()
    return Toy((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "toy")


@pytest.fixture(scope="session")
def fixtures():
    """The folder of real checkpoints and text."""
    folder = Path(os.environ.get("FAIRSEQ_EXT_FIXTURES", ROOT.parent / "shared")).resolve()
    if not (folder / "models" / "member-a.pt").exists():
        pytest.skip(f"no real checkpoints in {folder}: set FAIRSEQ_EXT_FIXTURES")
    return folder


@pytest.fixture(scope="session")
def downloads():
    """Real hub models. They are downloaded once."""
    from hub_reference import FLAN, SMOLLM, T5

    from fairseq_ext import InputError
    from fairseq_ext.loading.hub.origin import Origin

    try:
        for name in (T5, FLAN, SMOLLM):
            Origin.pin(name).weights()
    except InputError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def hub(tmp_path_factory):
    """`hub(family, seed)` is a tiny model's folder, the model and its tokenizer."""
    import tiny_hub

    root = tmp_path_factory.mktemp("hub")

    @functools.cache
    def build(family, seed):
        folder = root / f"{family}-{seed}" / family
        folder.parent.mkdir()
        return folder, *tiny_hub.build(family, folder, seed)

    return lambda family, seed=0: build(family, seed)
