"""Hub models under fairseq-train, and back to transformers."""

import json
import logging

import peft
import pytest
import torch
from commands import assert_same, ext, generate, run, searcher_of
from marks import slow
from tiny_hub import CAUSAL, ENGLISH, GERMAN
from tiny_hub_reference import reference_input, reference_probabilities

from fairseq_ext import InputError, Translator
from fairseq_ext.loading.checkpoints import read_checkpoint

TASK = "--user-dir fairseq_ext --task ext_hub -s en -t de"
TRAINING = "--arch ext_hub --optimizer adam --lr 0.01 --batch-size 4 --num-workers 0 --no-epoch-checkpoints"


@pytest.fixture
def train(hub, tmp_path, caplog):
    for language, lines in (("en", ENGLISH), ("de", GERMAN)):
        (tmp_path / f"text.{language}").write_text("\n".join(lines))

    def train(family, flags, name="run"):
        """The checkpoint, and the validation losses in bits."""
        if not (tmp_path / "bin").exists():
            splits = " ".join(f"--{split} {tmp_path}/text" for split in ("train", "valid", "test"))
            ext(f"prepare -s en -t de {splits} --hub-model {hub(family)[0]} -o {tmp_path}/bin")
        caplog.clear()
        with caplog.at_level(logging.INFO):
            run("train", f"{tmp_path}/bin {TASK} {TRAINING} --save-dir {tmp_path / name} --log-format json {flags}")
        losses = [float(json.loads(r.message)["valid_loss"]) for r in caplog.records if '"valid_loss"' in r.message]
        return tmp_path / name / "checkpoint_last.pt", losses

    return train


@pytest.mark.parametrize("family", ["m2m100", "t5", "llama", "gpt2"])
def test_the_loss_covers_the_translation_only(hub, train, family):
    _, model, tokenizer = hub(family)
    _, (loss,) = train(family, "--max-update 1 --lr 0")
    bits = []
    for source, target in zip(ENGLISH, GERMAN, strict=True):
        text = {"llama": f" {target}<|done|>", "gpt2": f" {target}\n"}.get(family, f"{target}</s>")
        tokens = tokenizer(text, add_special_tokens=False).input_ids
        words = model.config.vocab_size - 8 * (family == "m2m100")
        p = reference_probabilities(model, *reference_input(family, tokenizer, source, examples=[]), tokens, words)
        bits += (-p[range(len(tokens)), tokens].log2()).tolist()
    assert loss == pytest.approx(sum(bits) / len(bits), abs=2e-3)


@pytest.mark.parametrize(
    ("family", "lora"),
    [
        slow("t5-gated", ""),
        slow("small100", "--lora-rank 2"),
        ("qwen3", "--lora-rank 4 --lora-targets v_proj,up_proj"),
        slow("gemma", "--lora-rank 2"),
    ],
)
def test_training_resumes_and_exports(hub, train, family, lora, tmp_path):
    train(family, f"--max-update 3 {lora} --eval-bleu --eval-bleu-args '{{\"max_len_b\": 3}}'")
    path, _ = train(family, "--max-update 6")
    straight, losses = train(family, f"--max-update 6 {lora}", "straight")
    assert losses[-1] < losses[0]
    tensors = read_checkpoint(str(path))["model"]
    torch.testing.assert_close(tensors, read_checkpoint(str(straight))["model"])
    assert all(".lora_" in name for name in tensors) == bool(lora)

    def decode(checkpoint):
        return generate(f"{tmp_path}/bin {TASK} --path {checkpoint} --max-len-b 10")

    scored = generate(f"{tmp_path}/bin {TASK} --path {path} --score-reference")
    for kind in ["merged", "adapter"] if lora else ["merged"]:
        ext(f"export {path} -o {tmp_path / kind} {'--adapter' * (kind == 'adapter')}")
        assert_same(decode(ext(f"import {tmp_path / kind} -o {tmp_path / kind}-again").strip()), decode(path))
        _, base, tokenizer = hub(family)
        loader = peft.AutoPeftModelForCausalLM if family in CAUSAL else peft.AutoPeftModelForSeq2SeqLM
        model = (loader if kind == "adapter" else type(base)).from_pretrained(tmp_path / kind).eval()
        tokens = tokenizer(f" {GERMAN[0]}" if family in CAUSAL else GERMAN[0], add_special_tokens=False).input_ids
        source, start = reference_input(family, tokenizer, ENGLISH[0], examples=[])
        p = reference_probabilities(model, source, start, tokens, base.config.vocab_size - 8 * (family == "small100"))
        assert scored[0][0].token_scores[:-1] == pytest.approx(p[range(len(tokens)), tokens].log().tolist(), abs=1e-3)


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_a_packed_batch_trains_as_a_padded_one(train, family, tmp_path, monkeypatch):
    (tmp_path / "examples").write_text(f"{ENGLISH[0]}\t{GERMAN[0]}\n")
    flags = f"--max-update 3 --lora-rank 2 --optimizer sgd --prompt-examples {tmp_path}/examples"
    once, _ = train(family, flags)
    monkeypatch.setattr("fairseq_ext.models.hub.has_whole_attention", lambda config: False)
    each, _ = train(family, flags, "each")
    torch.testing.assert_close(*(read_checkpoint(str(path))["model"] for path in (once, each)))


def test_adapters_share_their_base(hub, train):
    paths = [train("llama", f"--max-update 1 --lora-rank 2 --seed {seed}", str(seed))[0] for seed in (1, 2)]
    first, second = (member.backend for member in searcher_of(Translator(paths, "en", "de")).decoder.models.members)
    assert first.output is second.output
    assert first.decoder.embedding.table.data_ptr() == second.decoder.embedding.table.data_ptr()
    one, other = (each.decoder.layers[0].feed_forward.contract for each in (first, second))
    assert one.base is other.base and not torch.equal(one.up, other.up)


@pytest.mark.parametrize("targets", ["down_proj", "down_proj,lm_head"])
def test_members_on_one_base_score_as_they_do_alone(hub, train, targets):
    """The base's own weights are let go, unless an adapter needs them for the general backend."""
    adapted, _ = train("llama", f"--max-update 1 --lora-rank 2 --lora-targets {targets}")
    paths = [hub("llama")[0], adapted, train("llama", "--max-update 1 --lora-rank 2", "all")[0]]
    together = Translator(paths, "en", "de", no_fast=True)
    for place, path in enumerate(paths):
        one = together.with_method(ensemble_weights=[int(place == each) for each in range(3)])
        alone = Translator(path, "en", "de", no_fast=True)
        assert one.score(ENGLISH, GERMAN) == pytest.approx(alone.score(ENGLISH, GERMAN), abs=1e-4)
    (base,) = together._ensembles[0].loader.networks._bases.values()
    assert base.model.layers[0].mlp.up_proj.weight.isnan().all() == (targets == "down_proj")


def test_the_starting_checkpoint_decides_the_model(hub, train, tmp_path):
    other = ext(f"import {hub('qwen3')[0]} -o {tmp_path}/other").strip()
    path, _ = train("llama", f"--max-update 1 --finetune-from-model {other} --bf16")
    assert any("q_norm" in name for name in read_checkpoint(str(path))["model"])
    with pytest.raises(InputError, match="was trained in full"):
        train("llama", f"--max-update 1 --finetune-from-model {path} --lora-rank 2", "again")
