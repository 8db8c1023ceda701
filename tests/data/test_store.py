"""The store of soft targets: what it holds, and that it is never lost or taken for whole."""

import os
import random
import shutil

import numpy as np
import pytest
from places import FORMATS

from fairseq_ext import InputError
from fairseq_ext.data.soft_targets.layout import Manifest, Sentence
from fairseq_ext.data.soft_targets.writer import StoreWriter
from fairseq_ext.soft_targets import Store


def manifest(words, sentences, k=20):
    return Manifest(k, words, {"source": "a", "target": "b"}, "en", "de", [5], [2], {}, sentences)


def random_sentence(rng, words, length, k=20):
    tokens = (rng.integers(words - 30, words, shape) for shape in (length - 1, length, (length, k)))
    scores = (-rng.random(shape).astype(np.float16) for shape in ((length, k), length + 1))
    return Sentence(*tokens, *scores, -0.5)


def assert_equal(store, sentences):
    assert len(store) == len(sentences)
    for stored, sentence in zip(store, sentences, strict=True):
        for ours, theirs in zip(stored, sentence, strict=True):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(("words", "budget"), [(65_536, 90), (65_537, 130), (256_000, 130)])
def test_ids_and_size(words, budget, tmp_path):
    rng = np.random.default_rng(0)
    sentences = [random_sentence(rng, words, rng.integers(2, 20)) for _ in range(300)]
    StoreWriter(tmp_path, manifest(words, 300), [[], []]).add(dict(enumerate(sentences)))
    assert_equal(Store(tmp_path), sentences)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= budget * sum(len(s.target) for s in sentences)


@pytest.mark.parametrize("seed", range(15))
def test_jobs_killed_at_any_byte_are_finished_by_later_ones(seed, tmp_path):
    rng, choice = np.random.default_rng(seed), random.Random(seed)
    sentences = [random_sentence(rng, 100, rng.integers(1, 6)) for _ in range(12)]
    while (writer := StoreWriter(tmp_path, manifest(100, 12), [[], []])) and len(writer.earlier) < 12:
        with pytest.raises(InputError, match="is unfinished"):
            Store(tmp_path)
        before = set(tmp_path.glob("*.index"))
        writer.add({number: sentences[number] for number in choice.sample(range(12), 6)})
        (index,) = set(tmp_path.glob("*.index")) - before
        os.truncate(index, choice.randint(0, index.stat().st_size))
    assert_equal(Store(tmp_path), sentences)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("*.data", lambda data: data[:-1], "is damaged: part-.* is missing or cut off"),
        ("*.data", lambda data: data[:50] + bytes([data[50] ^ 1]) + data[51:], "is damaged: .* fails its checksum"),
        ("*.index", lambda data: data[:-12], "is unfinished"),
        ("store.json", lambda data: data[:-9], "is damaged: store.json"),
        ("store.json", lambda data: data.replace(b'"version": 1', b'"version": 2'), "has format 2, from a newer"),
    ],
)
def test_damage_is_named(file, change, message, tmp_path):
    store = shutil.copytree(FORMATS / "store-1", tmp_path / "store")
    (path,) = store.glob(file)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        Store(store).verify()


def test_a_store_of_format_1_opens():
    store = Store(FORMATS / "store-1")
    assert store.symbols() == (["a", "b", "c"], ["x", "y", "z"])
    assert_equal(
        store,
        [
            Sentence([0, 1], [1, 2], [[1, 0], [2, 1]], [[-0.25, -2], [-0.5, -np.inf]], [-1, -0.25, -0.5], -0.75),
            Sentence([2], [2], [[2, 0]], [[-0.125, -3]], [-1, -0.125], -0.5),
        ],
    )
