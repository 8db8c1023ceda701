"""Properties of the search that hold whatever the method."""

import random

import pytest
import torch
from commands import assert_same, best, generate, interactive, run

from fairseq_ext.backends.fused import backend, indexed, linear
from fairseq_ext.decoding.contrast.sources import POOL_SIZE, SourcePool
from fairseq_ext.decoding.rule import Logits, Rule, WeightedLogits
from fairseq_ext.decoding.scores import Scores

JOINT = "--source-contrast 0.4 --contrast-sources 2 --language-contrast 0.2 --amateur attention-scale:0.5"


@pytest.fixture
def joint(toy):
    members = f"{toy.model(task='m2m')}:{toy.model('projected', 'm2m')}"
    return f"{toy.flags('m2m')} --path {members} {JOINT} --max-len-a 1 --max-len-b 2 --nbest 3"


def test_output_does_not_depend_on_batches_or_workers(joint):
    alone = generate(f"{joint} --batch-size 1 --cpu-workers 1")
    for flags in ("--batch-size 12", "--batch-size 2 --cpu-workers 2", "--max-tokens 30 --cpu-workers 3"):
        assert_same(generate(f"{joint} {flags}"), alone)


@pytest.mark.parametrize("flags", ["--num-shards 3 --shard-id", "--distributed-world-size 3 --distributed-rank"])
def test_shards_split_the_output(joint, flags):
    shards = [generate(f"{joint} --batch-size 2 {flags} {shard}") for shard in range(3)]
    assert [len(shard) for shard in shards] == [4, 4, 4]
    assert_same(dict(sorted(item for shard in shards for item in shard.items())), generate(joint))


@pytest.mark.parametrize("flags", ["--min-len 9 --max-len-b 20", "--score-reference"])
def test_static_shapes_and_plain_products_give_the_same(joint, flags, monkeypatch):
    """The path that accelerators take, and CPUs without oneDNN."""
    expected = generate(f"{joint} {flags}")
    monkeypatch.setattr(linear, "can_pack", lambda dtype: False)
    monkeypatch.setattr(backend, "needs_static_shapes", lambda device: True)
    assert_same(generate(f"{joint} {flags}"), expected)


def test_growing_the_cache_and_reusing_its_places_loses_nothing(toy, monkeypatch):
    flags = f"{toy.flags()} --path {toy.model()} --min-len 30 --max-len-b 40"
    expected = generate(f"{flags.replace('ext_t', 't')}")
    monkeypatch.setattr(indexed, "FIRST_CAPACITY", 1)
    assert_same(generate(flags), expected)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_no_ngram_repeats(toy, size):
    def repeats(text):
        ngrams = list(zip(*(text.split()[start:] for start in range(size)), strict=False))
        return len(set(ngrams)) < len(ngrams)

    flags = f"{toy.flags()} --path {toy.model()} --min-len 12 --max-len-b 16"
    assert any(map(repeats, best(generate(flags))))
    assert not any(map(repeats, best(generate(f"{flags} --no-repeat-ngram-size {size}"))))


def test_a_sentence_ends_when_the_masks_leave_nothing(toy):
    flags = f"{toy.flags()} --path {toy.model()} --no-repeat-ngram-size 1 --min-len 190 --beam 2"
    assert all(150 <= len(text.split()) < 190 for text in best(generate(flags)))


def test_blank_lines_and_unmet_constraints_get_an_answer(toy, tmp_path, caplog):
    flags = f"{toy.flags()} --path {toy.model()}"
    assert best(interactive(f"{flags} --match-source-len --source-contrast 1", ["", "w1"], tmp_path))[0] == ""
    assert len(interactive(f"{flags} --constraints --max-len-b 2", ["w1\tw51 w52 w53 w54"], tmp_path)) == 1
    assert "before it met all its constraints" in caplog.text


def test_the_tag_can_be_kept(toy):
    output = run("generate", f"{toy.flags('m2m')} --path {toy.model(task='m2m')} --keep-inference-langtok")
    assert output.count("\t__de__") == 3 * 12  # T, H and D lines


def test_retained_dropout_is_random(toy):
    flags = f"{toy.flags()} --path {toy.model()} --score-reference --retain-dropout"
    assert generate(f"{flags} --seed 1") != generate(f"{flags} --seed 2")


@pytest.mark.parametrize("seed", range(30))
def test_two_stage_top_equals_a_full_sort(seed):
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    width, words = rng.randint(1, 6), rng.choice([5, 63, 64, 65, 128, 1000])
    values = torch.rand(3, width, words, generator=generator) - rng.choice([0, 0.5, 0.99])
    totals = -torch.rand(3, width, generator=generator)
    expected = values.clamp(min=0).log() + totals[:, :, None]
    count = min(2 * width, words)
    logarithms, shift = values.clamp(min=0).log(), torch.randn(3, width, 1, generator=generator)
    for scores in (
        Scores(values.clone(), logarithmic=False),
        Scores(logarithms),
        Scores(logarithms + shift, shift=shift),
    ):
        found = scores.top(totals, count)
        torch.testing.assert_close(found.totals, expected.flatten(1).topk(count).values)
        picked = expected[torch.arange(3)[:, None], found.parents, found.tokens]
        torch.testing.assert_close(picked[found.totals.isfinite()], found.totals[found.totals.isfinite()])


def test_bans_leave_kept_logits_unchanged():
    logits = torch.randn(2, 1, 3, 20_000, generator=torch.Generator().manual_seed(0))
    before, expected = logits.clone(), logits[:, 0].log_softmax(-1)
    scores = Rule().score(Logits([WeightedLogits(logits, 1)]), keep_logits=True)
    for index in ((slice(None), slice(None), 7), (torch.tensor([[1]]), slice(None), torch.tensor([7, 9]))):
        scores.ban(*index)
        expected[index] = -torch.inf
    torch.testing.assert_close(scores.dense(), expected)
    assert torch.equal(logits, before)


@pytest.mark.parametrize("seed", range(20))
def test_a_sentence_is_never_its_own_contrast(seed):
    rng = random.Random(seed)
    text = [tuple(rng.choices(range(4, 7), k=rng.randint(0, 2))) for _ in range(rng.randint(0, 8))]
    pool = SourcePool(text, seed=seed, filler=3)
    for source in [*text, (), (9,)]:
        chosen = pool.choose(source, 3)
        assert len(chosen) == 3 and source not in chosen
        assert chosen == SourcePool(text + text, seed=seed, filler=3).choose(source, 3)


def test_the_pool_is_bounded_and_the_seed_matters():
    pools = [SourcePool(((number,) for number in range(10**9)), seed=seed) for seed in (1, 2)]
    assert len(pools[0].sentences) == POOL_SIZE
    assert pools[0].choose((5,), 4) != pools[1].choose((5,), 4)
