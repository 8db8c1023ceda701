"""With no network, hub models in the cache work, and others fail with the cause."""

import socket

import pytest
from commands import ext
from hub_cache import COMMIT, go_offline, put_in_cache
from huggingface_hub import constants

from fairseq_ext import InputError, Translator
from fairseq_ext.loading.hub import origin


@pytest.fixture(params=["switched-off", "refused", "unanswered"])
def name(request, monkeypatch, tmp_path):
    """A model's name that no other test has used, since the files of a name are looked up once."""
    go_offline(monkeypatch, tmp_path / "cache")
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if request.param == "unanswered":
            port.listen()
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{port.getsockname()[1]}")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", request.param == "switched-off")
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.05)
        yield f"{request.param}/{request.function.__name__}"


def test_a_cached_model_works(hub, name):
    put_in_cache(hub("t5")[0], name)
    ours, expected = (Translator(path, "en", "de", max_len_b=5).translate("Rain") for path in (name, hub("t5")[0]))
    assert ours == expected


def test_a_model_that_is_not_cached(name, tmp_path):
    with pytest.raises(InputError, match=rf"{name} is not a file or folder, .* the hub cannot be reached: ."):
        ext(f"import {name} -o {tmp_path}/model")
    assert not list(tmp_path.glob("*model*"))


@pytest.mark.parametrize("name", ["refused"], indirect=True)
def test_a_timeout_of_years_still_tries_to_connect(name, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    with pytest.raises(InputError, match=r"cannot be reached: .*Connection refused"):
        Translator(name, "en", "de")


def test_a_download_that_stopped_before_the_weights(hub, name):
    (put_in_cache(hub("t5")[0], name) / "model.safetensors").unlink()
    with pytest.raises(InputError, match="cache lacks all or part of it, and the hub cannot be reached"):
        Translator(name, "en", "de")


def test_a_pinned_model_in_shards_needs_no_call_to_the_hub(hub, tmp_path, monkeypatch):
    go_offline(monkeypatch, tmp_path / "cache")
    _, model, tokenizer = hub("t5")
    model.save_pretrained(tmp_path / "sharded", max_shard_size="20KB")
    tokenizer.save_pretrained(tmp_path / "sharded")
    snapshot = put_in_cache(tmp_path / "sharded", "some/shards")
    monkeypatch.setattr(origin, "_ask_hub", lambda *_: pytest.fail("it asked the hub"))
    assert origin.Origin.pin("some/shards", COMMIT).weights() == snapshot
    next(snapshot.glob("*-00001-*")).unlink()
    with pytest.raises(pytest.fail.Exception, match="it asked the hub"):
        origin.Origin("some/shards", COMMIT).weights()
