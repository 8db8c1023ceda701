"""CUDA graphs, with their steps recorded and replayed on the CPU."""

import json
import shutil

import pytest
import torch
from commands import Core, assert_same, framed, generate, searcher_of
from replaying import imitate_an_accelerator
from tiny_hub import ENGLISH

from fairseq_ext import InputError, ModelError, Translator
from fairseq_ext.backends import cuda_graph
from fairseq_ext.decoding import graphs
from fairseq_ext.decoding.decoder import Decoder


@pytest.fixture
def accelerate(monkeypatch):
    """Call it to switch to an accelerator's path. It returns the capturer."""

    return lambda: imitate_an_accelerator(monkeypatch)


def members(toy):
    """Two that stack, and one that does not."""
    paths = [toy.model(task="m2m"), toy.model("small", "m2m"), toy.model(task="m2m", seed=2)]
    return f"--path {':'.join(paths)} --cpu-workers 1 --batch-size 7"


@pytest.mark.parametrize(
    "flags",
    [
        "--max-len-b 30",
        "--beam 1 --max-len-a 2 --max-len-b 3 --ensemble-mode logprob --ensemble-weights 3,2,1",
        "--source-contrast 0.4 --language-contrast 0.2 --amateur early-exit:1 --max-len-b 14",
        "--match-source-len",
        "--no-early-stop --max-len-b 30",
        "--plausibility 1 --min-len 12 --max-len-b 16",  # which leaves a sentence no word once it wants to end
    ],
)
def test_graphs_find_what_the_ordinary_search_finds(toy, accelerate, flags):
    flags, lines = f"{members(toy)} -s en -t de {flags}", toy.lines("en")
    expected = Core(flags).decode(lines)
    capturer = accelerate()
    assert_same(Core(f"{flags} --no-cuda-graphs").decode(lines), expected)
    assert not capturer.recordings
    assert_same(Core(flags).decode(lines), expected)
    assert_replayed_with_members_stacked(capturer)


def test_graphs_under_the_task(toy, accelerate):
    flags = "--min-len 12 --max-len-b 20 --unkpen 1 --prefix-size 1 --temperature 2 --nbest 2"
    expected = generate(f"{toy.flags('m2m')} {members(toy)} {flags}")
    capturer = accelerate()
    assert_same(generate(f"{toy.flags('m2m')} {members(toy)} {flags}"), expected)
    assert_replayed_with_members_stacked(capturer)


def assert_replayed_with_members_stacked(capturer):
    assert capturer.replays > len(capturer.recordings) > 0
    names = [each[0].overloadpacket.__name__ for each in capturer.recordings[0].operations]
    assert "baddbmm" in names


@pytest.mark.parametrize("family", ["t5", "marian", "llama", "qwen3", "gemma"])
def test_hub_models_and_language_models(hub, accelerate, family):
    paths, flags = [hub(family, seed)[0] for seed in (0, 1)], {"source_contrast": 0.5, "max_len_b": 20, "beam": 3}
    expected = Translator(paths, "en", "de", no_fast=True, **flags).translate(ENGLISH)
    capturer = accelerate()
    assert Translator(paths, "en", "de", **flags).translate(ENGLISH) == expected
    assert capturer.replays


def test_graphs_stop_where_a_sliding_window_begins_to_matter(hub, accelerate, tmp_path):
    folder = shutil.copytree(hub("gemma3")[0], tmp_path / "gemma3")
    prompt = len(framed(Translator(folder, "en", "de"), ENGLISH[0]).source)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "sliding_window": prompt + 20}))
    flags = f"--path {folder} -s en -t de --min-len 60 --max-len-b 60 --beam 2"
    expected, capturer = Core(flags).decode(ENGLISH[:1]), accelerate()
    assert_same(Core(flags).decode(ENGLISH[:1]), expected)
    assert 0 < capturer.replays < 30


def test_graphs_are_reused_and_bounded(toy, accelerate, monkeypatch):
    capturer, lines = accelerate(), toy.lines("en", "train")[:40]
    translator = Translator(toy.model(), cuda_graphs=True, batch_size=8, max_len_b=12, cpu_workers=1)
    expected, captured = translator.translate(lines), len(capturer.recordings)
    assert translator.translate(lines) == expected and len(capturer.recordings) == captured > 2
    monkeypatch.setattr(graphs, "MOST_GRAPHS", 2)
    searcher_of(translator).decoder.graphs.clear()
    assert translator.translate(lines) == expected and len(searcher_of(translator).decoder.graphs._graphs) == 2


def test_graphs_share_their_caches_and_keep_to_their_share_of_memory(toy, accelerate, monkeypatch):
    capturer, lines = accelerate(), toy.lines("en", "train")[:40]
    translator = Translator(toy.model(), batch_size=8, max_len_b=30, cpu_workers=1)
    expected, own = translator.translate(lines), searcher_of(translator).decoder.graphs
    caches = [graph.sessions[0].cache.keys_values for graph in own._graphs.values()]
    storages = {each.untyped_storage().data_ptr(): each.untyped_storage().nbytes() for each in caches}
    assert len(storages) < len(caches) and sum(storages.values()) < 4 * max(each.nbytes for each in caches)
    own.clear()
    monkeypatch.setattr(cuda_graph, "total_memory", lambda device: 1000)
    replays = capturer.replays
    assert translator.translate(lines) == expected and capturer.replays == replays


def test_a_large_model_gets_graphs_only_if_asked(toy, accelerate, monkeypatch):
    capturer = accelerate()
    monkeypatch.setattr(graphs, "MOST_WORK", 1)
    for asked in (False, True):
        Translator(toy.model(), cuda_graphs=asked, max_len_b=12, cpu_workers=1).translate(toy.lines("en"))
        assert bool(capturer.replays) == asked


def refusing(step):
    raise RuntimeError("operation not permitted when stream is capturing")


def stale(step):
    """Replays nothing, as a graph would whose kernels went to another stream."""
    step()
    return lambda: None


def astray(step):
    """Replays the step on state that has moved on."""
    return lambda: [step(), step.__self__.place.zero_(), step()]


@pytest.mark.parametrize(
    ("capture", "reason"), [(refusing, "cannot be captured"), (astray, "scores differ"), (stale, "scores differ")]
)
def test_a_graph_that_fails_changes_no_output(toy, accelerate, monkeypatch, caplog, capture, reason):
    flags, lines = f"{members(toy)} -s en -t de --max-len-b 20", toy.lines("en")
    expected = Core(flags).decode(lines)
    accelerate()
    monkeypatch.setattr(cuda_graph, "Capturer", lambda: capture)
    assert_same(Core(flags).decode(lines), expected)
    assert caplog.text.count("goes on without CUDA graphs") == 1 and reason in caplog.text


def test_graphs_are_refused_on_a_cpu(toy):
    with pytest.raises(InputError, match="--cuda-graphs needs a GPU"):
        Translator(toy.model(), cuda_graphs=True, cpu=True)


@pytest.mark.parametrize("fitting", [2, 0])
def test_a_batch_that_does_not_fit_is_split(toy, monkeypatch, fitting):
    translator, lines, run = Translator(toy.model(), max_len_b=12, cpu_workers=1), toy.lines("en"), Decoder.run
    expected = translator.translate(lines)

    sizes = []

    def limited(decoder, batch):
        sizes.append(len(batch.sources))
        return run(decoder, batch) if len(batch.sources) <= fitting else torch.empty(1 << 60, dtype=torch.uint8)

    monkeypatch.setattr(Decoder, "run", limited)
    if fitting:
        assert translator.translate(lines) == expected
        sizes.clear()
        assert translator.translate(lines) == expected and max(sizes) <= fitting
    else:
        with pytest.raises(ModelError, match="one sentence does not fit in memory"):
            translator.translate(lines)
