"""The other sources that a sentence is contrasted with."""

import random

import pytest

from fairseq_ext.decoding.contrast.sources import POOL_SIZE, SourcePool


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
