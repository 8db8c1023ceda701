"""Properties of the search that hold whatever the method."""

import pytest
import torch
from commands import Core, assert_same, best, generate, generate_log, interactive
from marks import slow

from fairseq_ext.backends.fused import backend, indexed, linear
from fairseq_ext.tasks import lookahead

JOINT = "--source-contrast 0.4 --contrast-sources 2 --language-contrast 0.2 --amateur attention-scale:0.5"


@pytest.fixture
def method(toy):
    return f"--path {toy.model(task='m2m')}:{toy.model('projected', 'm2m')} {JOINT} --max-len-a 1 --max-len-b 2"


@pytest.fixture
def joint(toy, method):
    return f"{toy.flags('m2m')} {method} --nbest 3"


def test_output_does_not_depend_on_batches_or_workers(joint):
    alone = generate(f"{joint} --batch-size 1 --cpu-workers 1")
    for flags in ("--batch-size 12", "--batch-size 2 --cpu-workers 2", "--max-tokens 30 --cpu-workers 3"):
        assert_same(generate(f"{joint} {flags}"), alone)


def test_decoding_ahead_of_the_printing_changes_nothing(toy, monkeypatch):
    flags = f"{toy.flags()} --path {toy.model()} --batch-size 1 --max-len-b 12"
    expected, begun, begin = generate(flags), [], lookahead.Window._begin
    monkeypatch.setattr(lookahead, "SENTENCES_FOR_EACH_CORE", 3)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(lookahead.Window, "_begin", lambda *given: begun.append(begin(*given)))
    assert_same(generate(f"{flags} --cpu-workers 2"), expected)
    assert len(begun) == 2  # the second and third windows, of four samples each


@pytest.mark.parametrize("flags", ["--num-shards 3 --shard-id", slow("--distributed-world-size 3 --distributed-rank")])
def test_shards_split_the_output(joint, flags):
    shards = [generate(f"{joint} --batch-size 2 {flags} {shard}") for shard in range(3)]
    assert [len(shard) for shard in shards] == [4, 4, 4]
    assert_same(dict(sorted(item for shard in shards for item in shard.items())), generate(joint))


@pytest.mark.parametrize("scored", [False, True])
def test_static_shapes_and_plain_products_give_the_same(toy, method, scored, monkeypatch):
    """The path that accelerators take, and CPUs without oneDNN."""
    flags = f"{method} -s en -t de --min-len 9 --max-len-b 20"
    texts = toy.lines("en"), toy.lines("de") if scored else None
    expected = Core(flags).decode(*texts, nbest=3)
    monkeypatch.setattr(linear, "can_pack", lambda dtype: False)
    monkeypatch.setattr(backend, "needs_static_shapes", lambda device: True)
    assert_same(Core(f"{flags} --no-cuda-graphs").decode(*texts, nbest=3), expected)


def test_growing_the_cache_and_reusing_its_places_loses_nothing(toy, monkeypatch):
    flags = f"--path {toy.model()} --min-len 30 --max-len-b 40"
    expected = generate(f"{toy.flags(stock=True)} {flags}")
    monkeypatch.setattr(indexed, "FIRST_CAPACITY", 1)
    assert_same(Core(flags).decode(toy.lines("en"), nbest=1), expected)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_no_ngram_repeats(toy, size):
    def repeats(text):
        ngrams = list(zip(*(text.split()[start:] for start in range(size)), strict=False))
        return len(set(ngrams)) < len(ngrams)

    flags, lines = f"--path {toy.model()} --min-len 12 --max-len-b 16", toy.lines("en")
    assert any(map(repeats, best(Core(flags).decode(lines))))
    assert not any(map(repeats, best(Core(f"{flags} --no-repeat-ngram-size {size}").decode(lines))))


def test_a_sentence_ends_when_the_masks_leave_nothing(toy):
    core = Core(f"--path {toy.model()} --no-repeat-ngram-size 1 --min-len 190 --beam 2")
    assert all(150 <= len(text.split()) < 190 for text in best(core.decode(toy.lines("en"))))


def test_blank_lines_and_unmet_constraints_get_an_answer(toy, tmp_path, caplog):
    flags = f"{toy.flags()} --path {toy.model()}"
    assert best(interactive(f"{flags} --match-source-len --source-contrast 1", ["", "w1"], tmp_path))[0] == ""
    assert len(interactive(f"{flags} --constraints --max-len-b 2", ["w1\tw51 w52 w53 w54"], tmp_path)) == 1
    assert "before it met all its constraints" in caplog.text


def test_the_tag_can_be_kept(toy):
    output = generate_log(f"{toy.flags('m2m')} --path {toy.model(task='m2m')} --keep-inference-langtok")
    assert output.count("\t__de__") == 3 * 12  # T, H and D lines


def test_retained_dropout_is_random(toy):
    flags = f"{toy.flags()} --path {toy.model()} --score-reference --retain-dropout"
    assert generate(f"{flags} --seed 1") != generate(f"{flags} --seed 2")
