"""The pairs that a student is given, and their batches."""

import numpy as np
import pytest
from commands import ext, run
from tiny_hub import ENGLISH, GERMAN
from tiny_hub_reference import reference_input, reference_probabilities
from toy import TRAINING

from fairseq_ext.training.stored_pairs import FURTHEST_MOVE, noised


@pytest.mark.parametrize("family", ["m2m100", "llama"])
def test_a_hub_model_is_asked_for_each_sentences_own_direction(hub, family, tmp_path, caplog):
    """One batch of both directions has the loss of the two apart, and en-de's is that of transformers."""
    for language, lines in (("en", ENGLISH), ("de", GERMAN)):
        (tmp_path / f"text.{language}").write_text("\n".join(lines))
    folder, model, tokenizer = hub(family)
    ext(f"prepare -s en -t de --train {tmp_path}/text --valid {tmp_path}/text --hub-model {folder} -o {tmp_path}/bin")

    def bits(flags):
        common = "--user-dir fairseq_ext --task ext_hub --arch ext_hub --lr 0 --max-update 1 --valid-subset train"
        with caplog.at_level("INFO"):
            run("train", f"{tmp_path}/bin {common} {TRAINING} --lr 0 --log-format simple --no-save {flags}")
        fields = next(r.message for r in caplog.records[::-1] if "valid on" in r.message).split(" | ")
        values = dict(field.split(" ", 1) for field in fields)
        return float(values["loss"]) * float(values["wpb"])

    apart = [bits(languages) for languages in ("-s en -t de", "-s de -t en")]
    assert bits("-s en -t de --lang-pairs en-de,de-en") == pytest.approx(sum(apart), rel=1e-3)
    expected = 0
    for source, target in zip(ENGLISH, GERMAN, strict=True):
        tokens = tokenizer(
            f" {target}<|done|>" if family == "llama" else f"{target}</s>", add_special_tokens=False
        ).input_ids
        words = model.config.vocab_size - 8 * (family == "m2m100")
        p = reference_probabilities(model, *reference_input(family, tokenizer, source, examples=[]), tokens, words)
        expected -= float(p[range(len(tokens)), tokens].log2().sum())
    assert apart[0] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_noise_drops_a_few_tokens_and_moves_the_rest_a_little(seed):
    noisy = noised(tuple(range(1000)), np.random.default_rng(seed))
    assert 850 < len(set(noisy)) == len(noisy) < 950 and list(noisy) != sorted(noisy)
    assert all(earlier - later <= FURTHEST_MOVE for place, earlier in enumerate(noisy) for later in noisy[place:][:9])
    assert noised((7,), np.random.default_rng(seed)) == (7,)
