"""Writing soft targets while decoding: what is stored, and that a store is never mixed or made twice."""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
import slow_rule
import torch
from commands import assert_same, best, ext, generate, run
from hub_cache import go_offline, put_in_cache
from slow_rule import SlowRule
from tiny_hub import ENGLISH

from fairseq_ext import InputError, Translator
from fairseq_ext.decoding.decoder import Decoder
from fairseq_ext.soft_targets import Store


@pytest.mark.parametrize("mode", ["", "--score-reference"])
@pytest.mark.parametrize("contrast", [0, 0.6])
def test_the_distributions_are_the_rules(toy, mode, contrast, tmp_path):
    paths = [toy.model(architecture, "m2m") for architecture in ("pre-norm", "projected")]
    (first, words), (second, _) = (slow_rule.load(toy.flags("m2m"), path) for path in paths)
    rule = SlowRule(words, [(first, "m2m", 1), (second, "m2m", 1)], source_weight=contrast, other_sources=["<unk>"])
    flags = f"{toy.flags('m2m')} --path {':'.join(paths)} --source-contrast {contrast} --batch-size 2 {mode}"
    flags += "" if mode else " --max-len-b 12"
    found = generate(f"{flags} --save-soft-targets {tmp_path}/store --soft-targets-k 7")
    assert_same(found, generate(flags))
    for line, (output,), stored in zip(toy.lines("en"), found.values(), Store(tmp_path / "store"), strict=True):
        assert (words.string(stored.source), words.string(stored.target)) == (line, output.text.removeprefix("__de__ "))
        _, s, _ = rule.terms(line, stored.target[:-1].tolist())
        s /= s.sum(1, keepdims=True)
        probabilities = np.exp(stored.top_log_probs.astype(float))
        np.testing.assert_allclose(probabilities, -np.sort(-s)[:, :7], rtol=1e-2, atol=1e-5)
        named = np.take_along_axis(s, stored.top_tokens.astype(int), 1)
        np.testing.assert_allclose(probabilities, named * (probabilities > 0), rtol=1e-2, atol=1e-5)


def test_shards_form_one_store_and_nothing_is_done_twice(toy, tmp_path, monkeypatch):
    plain = f"{toy.flags('m2m')} --path {toy.model(task='m2m')} --cpu-workers 1"
    flags, expected = f"{plain} --save-soft-targets {tmp_path}", generate(plain)
    decoded, run = [], Decoder.run
    monkeypatch.setattr(Decoder, "run", lambda self, batch: decoded.extend(batch.ids) or run(self, batch))
    generate(f"{flags} --num-shards 3 --shard-id 1 --batch-size 3")
    generate(f"{flags} --distributed-world-size 4 --distributed-rank 0 --batch-size 1")
    with pytest.raises(InputError, match="is unfinished"):
        Store(tmp_path)
    for _ in range(2):
        assert_same(generate(flags), expected, tolerance=5e-3)
    assert sorted(decoded) == list(range(12)) and len(Store(tmp_path)) == 12


def test_skipped_sentences_leave_a_whole_store(toy, tmp_path):
    flags = "--max-source-positions 6 --skip-invalid-size-inputs-valid-test"
    found = generate(f"{toy.flags()} --path {toy.model()} {flags} --save-soft-targets {tmp_path}")
    assert [number for number, stored in enumerate(Store(tmp_path)) if len(stored.target)] == list(found)
    assert len(found) < 12


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--beam 2", "beam: None, and now 2"),
        ("--soft-targets-k 3", "k: 20, and now 3"),
        ("--source-contrast 0.1", "source_contrast"),
        ("--gen-subset valid", "input"),
        ("--path {other}", "models"),
        ("--save-soft-targets {data}", "exists and is not a store"),
        ("--nbest 2", "--nbest must be 1"),
    ],
)
def test_a_store_is_never_mixed_or_overwritten(toy, flags, message, tmp_path):
    command = f"{toy.flags()} --path {toy.model()} --save-soft-targets {tmp_path}"
    generate(f"{command} --num-shards 2")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(InputError, match=message):
        generate(f"{command} {flags.format(other=toy.model('small'), data=toy.data)}")
    assert before == {file: file.read_bytes() for file in tmp_path.iterdir()}


def test_translate_stores_and_resumes(toy, tmp_path):
    command = f"translate --path {toy.model()} -i {tmp_path}/in --save-soft-targets {tmp_path}/store --buffer-size 2"
    (tmp_path / "in").write_text("w1 w2\n\nw3\nw4 w1\n")
    output = ext(command)
    (index,) = tmp_path.glob("store/*.index")
    os.truncate(index, 20)
    assert json.loads(ext(f"show {tmp_path}/store"))["whole"] is False
    assert ext(command) == output
    assert [stored.source.tolist() for stored in Store(tmp_path / "store")] == [[5, 6], [7], [8, 5]]
    source, *positions = ext(f"show {tmp_path}/store 2").splitlines()
    assert source == "source: w4 w1"
    assert [line.split()[0] for line in positions] == [*output.splitlines()[3].split(), "</s>"]
    for text in ("w1 w2\nw9\nw4 w1", "w1 w2", "w1 w2\nw3\nw4 w1\nw5"):
        (tmp_path / "in").write_text(text)
        with pytest.raises(InputError, match="made from another input"):
            ext(command)


def test_a_model_that_differs_in_one_weight_is_another_model(toy, tmp_path):
    state, path = torch.load(toy.model(), weights_only=False), tmp_path / "model.pt"
    state["spare"] = torch.zeros(1_000_000)  # so that samples of the file miss the change
    command = f"{toy.flags()} --path {path} --save-soft-targets {tmp_path}/store"
    torch.save(state, path)
    generate(command)
    state["spare"][500_001] = 1
    torch.save(state, path)
    with pytest.raises(InputError, match=r"made with other settings \(models"):
        generate(command)


def test_a_store_with_digests_of_samples_goes_on(toy, tmp_path):
    command = f"{toy.flags()} --path {toy.model()} --save-soft-targets {tmp_path} --num-shards 2"
    generate(command)
    manifest, content = json.loads((tmp_path / "store.json").read_text()), Path(toy.model()).read_bytes()
    samples = b"".join(content[len(content) * number // 64 :][:4096] for number in range(64))
    manifest["made_with"]["models"] = [hashlib.sha256(samples).hexdigest()[:16]]
    del manifest["made_with"]["input_files"]
    (tmp_path / "store.json").write_text(json.dumps(manifest))
    generate(f"{command} --shard-id 1")
    assert len(Store(tmp_path)) == 12


def test_two_streams_cannot_share_a_store(toy, tmp_path):
    one, other = (Translator(toy.model(), save_soft_targets=tmp_path) for _ in range(2))
    one.translate(["w1", "w2"])
    with pytest.raises(InputError, match="another command is writing"):
        other.translate(["w3", "w4"])
    one.finish()
    assert [stored.source.tolist() for stored in Store(tmp_path)] == [[5], [6]]


def test_shards_of_inputs_that_differ_in_one_sentence_cannot_share_a_store(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("fairseq_ext.tasks.split_digests.SAMPLED_SENTENCES", 2)
    dictionaries = f"--srcdict {toy.folder}/dict.txt --tgtdict {toy.folder}/dict.txt"
    for name, word in (("one", "w1"), ("other", "w2")):
        for language in ("en", "de"):
            (tmp_path / f"{name}.{language}").write_text(f"w3\n{word}\nw3\nw3\n")
        run("preprocess", f"-s en -t de --testpref {tmp_path / name} {dictionaries} --destdir {tmp_path / name}")
    flags = f"--user-dir fairseq_ext --task ext_translation --path {toy.model()} --num-shards 2"
    generate(f"{tmp_path}/one {flags} --save-soft-targets {tmp_path}/store")
    with pytest.raises(InputError, match=r"other settings \(input_files"):
        generate(f"{tmp_path}/other {flags} --save-soft-targets {tmp_path}/store --shard-id 1")


@pytest.mark.parametrize("flags", ["", "--sampling-topk 3", "--sampling-topp 0.7 --source-contrast 0.3"])
def test_sampled_labels_depend_on_neither_batches_nor_resuming(toy, flags, tmp_path):
    command = f"{toy.flags()} --path {toy.model()} --sampling --beam 1 --max-len-b 12 {flags} --save-soft-targets"
    straight = best(generate(f"{command} {tmp_path}/straight"))
    generate(f"{command} {tmp_path}/resumed --num-shards 3 --batch-size 2")
    assert best(generate(f"{command} {tmp_path}/resumed --batch-size 5")) == straight
    assert best(generate(f"{command} {tmp_path}/other --seed 2")) != straight


def test_seeded_samples_follow_the_models_distribution(toy, tmp_path):
    flags = {"sampling": True, "sampling_topk": 3, "beam": 1, "max_len_b": 1, "soft_targets_k": 4}
    translator = Translator(toy.model(), save_soft_targets=tmp_path, **flags)
    translator.translate(["w7 w9"] * 2000)
    translator.finish()
    first, *_ = sentences = list(Store(tmp_path))
    top = [(token, np.exp(float(x))) for token, x in zip(first.top_tokens[0], first.top_log_probs[0], strict=True)]
    top = [(token, p) for token, p in top if token != 2][:3]  # the end may not come first
    shares = [sum(each.target[0] == token for each in sentences) / 2000 for token, _ in top]
    assert shares == pytest.approx([p / sum(p for _, p in top) for _, p in top], abs=0.03)


def test_a_store_of_whole_lines_is_read_but_not_continued(toy, tmp_path):
    command = f"translate --path {toy.model()} -i {tmp_path}/in --save-soft-targets {tmp_path}/store"
    (tmp_path / "in").write_text("w1 w2\n")
    ext(command)
    manifest = tmp_path / "store" / "store.json"
    manifest.write_text(manifest.read_text().replace('"input": "sentences"', '"input": "text"'))
    before = {file: file.read_bytes() for file in manifest.parent.iterdir()}
    with pytest.raises(InputError, match="did not split lines into sentences"):
        ext(command)
    assert (
        before == {file: file.read_bytes() for file in manifest.parent.iterdir()} and len(Store(manifest.parent)) == 1
    )


@pytest.mark.parametrize("begins", ["name", "import"])
def test_a_hub_models_name_and_its_import_go_on_with_each_others_store(hub, begins, tmp_path, monkeypatch):
    name = f"stores/begun-by-{begins}"  # the files of a name are looked up once
    go_offline(monkeypatch, tmp_path / "cache")
    put_in_cache(hub("t5")[0], name)
    imported = ext(f"import {name} -o {tmp_path}/imported").strip()
    first, second = (name, imported) if begins == "name" else (imported, name)
    (tmp_path / "in").write_text("\n".join(ENGLISH))
    command = f"translate -s en -t de -i {tmp_path}/in --no-split --max-len-b 5 --cpu-workers 1 --buffer-size 1"
    command += f" --save-soft-targets {tmp_path}/store --path"
    output, whole = ext(f"{command} {first}"), [each.target.tolist() for each in Store(tmp_path / "store")]
    (index,) = tmp_path.glob("store/*.index")
    os.truncate(index, index.stat().st_size - 1)  # which loses the last sentence

    with pytest.raises(InputError, match=r"made with other settings \(models"):
        ext(f"{command} {hub('t5', 1)[0]}")
    decoded, run = [], Decoder.run
    monkeypatch.setattr(Decoder, "run", lambda self, batch: decoded.extend(batch.sources) or run(self, batch))
    assert ext(f"{command} {second}") == output
    store = Store(tmp_path / "store")
    assert [each.target.tolist() for each in store] == whole and len(whole) == len(ENGLISH)
    assert decoded == [tuple(store[len(ENGLISH) - 1].source.tolist())]
