"""Each family of hub models against transformers."""

import copy
import hashlib
import json
import logging
import re
import shutil

import pytest
import tiny_hub
import torch
from commands import assert_same, ext, generate, interactive, run, searched, searcher_of
from tiny_hub import CAUSAL, ENGLISH, GENERAL, GERMAN, SEQ2SEQ

from fairseq_ext import InputError, Translator
from fairseq_ext.backends.fused import backend, from_hub
from fairseq_ext.decoding.batch import Batch
from fairseq_ext.loading.hub.networks import Networks
from fairseq_ext.loading.hub.origin import Origin
from fairseq_ext.loading.hub.recipe import Recipe

NAMES = {"en": "English", "de": "German", "fr": "French"}
CODES = {"nllb": {"en": "eng_Latn", "de": "deu_Latn", "fr": "fra_Latn"}}
CODES["mbart"] = CODES["mbart50"] = {"en": "en_XX", "de": "de_DE", "fr": "fr_XX"}
EXAMPLES = list(zip(ENGLISH[:2], GERMAN[:2], strict=True))


def reference_input(family, tokenizer, text, target="de", examples=EXAMPLES):
    """The encoder's input, if there is one, and what the decoder reads first, as each family's manual has them."""
    if family in CAUSAL and tokenizer.chat_template:
        ask = "Translate this English text into {}. Answer with the translation alone.\n\nEnglish: {}".format
        turns = [*(t for a, b in examples for t in (("user", ask("German", a)), ("assistant", f"German: {b}")))]
        messages = [{"role": r, "content": c} for r, c in [*turns, ("user", ask(NAMES[target], text))]]
        chat = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        return None, tokenizer(f"{chat}{NAMES[target]}:", add_special_tokens=False).input_ids
    if family in CAUSAL:
        shots = "".join(f"English: {a}\nGerman: {b}\n\n" for a, b in examples)
        return None, tokenizer(f"{shots}English: {text}\n{NAMES[target]}:").input_ids
    if family in ("m2m100", "small100"):
        tokenizer.src_lang = target if family == "small100" else "en"
        return tokenizer(text).input_ids, [2] if family == "small100" else [2, tokenizer.get_lang_id(target)]
    if family in CODES:
        tokenizer.src_lang, tag = CODES[family]["en"], tokenizer.convert_tokens_to_ids(CODES[family][target])
        return tokenizer(text).input_ids, [tag] if family == "mbart" else [2, tag]
    prefix = {"marian-multi": f">>{CODES['nllb'][target][:3]}<< ", "marian": "", "pegasus": ""}
    prefix |= {"madlad": f"<2{target}> ", "fsmt": ""}
    text = prefix.get(family, f"translate English to {NAMES[target]}: ") + text
    return tokenizer(text).input_ids, [1 if "marian" in family else 2 if family == "fsmt" else 0]


@torch.no_grad()
def reference_probabilities(model, source, start, tokens, words):
    """Before each of `tokens`."""
    read = torch.tensor([[*start, *tokens[:-1]]])
    output = model(read) if source is None else model(torch.tensor([source]), decoder_input_ids=read, use_cache=False)
    return output.logits[0, len(start) - 1 :, :words].double().softmax(-1)


def search(path, tmp_path, family, **flags):
    """The translator, and every hypothesis that it finds."""
    if family in CAUSAL:
        (tmp_path / "examples.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in EXAMPLES))
        flags["prompt_examples"] = tmp_path / "examples.tsv"
    translator = Translator(path, "en", "de", **{"max_len_b": 12, "beam": 3, **flags})
    sources = [searcher_of(translator).tokenizer.encode(line) for line in ENGLISH]
    # The second batch reuses the first one's prefix.
    batches = [Batch(searcher_of(translator).direction, part) for part in (sources[:1], sources[1:])]
    return translator, [found for results in searcher_of(translator).runner.run(batches) for found in results]


@pytest.mark.parametrize("path", ["default", "static", "general"])
@pytest.mark.parametrize("family", SEQ2SEQ + CAUSAL)
def test_scores_equal_transformers(hub, family, path, tmp_path, monkeypatch, caplog):
    if family in GENERAL and path != "default":
        return
    if path == "static":
        monkeypatch.setattr(backend, "needs_static_shapes", lambda device: True)
    if path == "general":
        monkeypatch.setattr(from_hub, "obstacle", lambda network: "of this test")
    folder, model, tokenizer = hub(family)
    theta = 0 if family in ("marian", "pegasus", "fsmt") else 0.3
    with caplog.at_level(logging.INFO):
        translator, results = search(folder, tmp_path, family, language_contrast=theta, contrast_langs="fr")
    assert f"the {'general' if family in GENERAL or path == 'general' else 'fused'} backend" in caplog.text
    words = searcher_of(translator).tokenizer.vocab_size
    for line, hypotheses in zip(ENGLISH, results, strict=True):
        true, wrong = (reference_input(family, tokenizer, line, target) for target in ("de", "fr"))
        lead = 0 if family in CAUSAL else len(true[1]) - 1
        for hypothesis in hypotheses:
            tokens = hypothesis.tokens.tolist()[lead:]
            p, q = (reference_probabilities(model, *each, tokens, words) for each in (true, wrong))
            s = (p - theta * q)[range(len(tokens)), tokens]
            free = 12 - lead  # the end at the limit is forced
            assert torch.tensor(hypothesis.token_scores[lead:][:free]).exp().tolist() == pytest.approx(
                s[:free].tolist(), rel=1e-3, abs=1e-6
            )


@pytest.mark.parametrize("family", ["m2m100", "marian", "t5-gated", "llama", "gpt2"])
def test_greedy_text_equals_transformers(hub, family):
    folder, model, tokenizer = hub(family)
    translator = Translator(folder, "en", "de", beam=1, max_len_b=8 + (family == "m2m100"), min_len=0)
    special = searcher_of(translator).tokenizer.special
    for line, ours in zip(ENGLISH, searched(translator, ENGLISH), strict=True):
        source, start = reference_input(family, tokenizer, line, examples=[])
        inputs = {"input_ids": start} if source is None else {"input_ids": source, "decoder_input_ids": start}
        tokens = model.generate(
            **{name: torch.tensor([value]) for name, value in inputs.items()},
            max_new_tokens=8,
            eos_token_id=[tokenizer.eos_token_id, *special.other_ends],
            begin_suppress_tokens=list(special.quotes) or None,
            suppress_tokens=[
                special.pad,
                *range(searcher_of(translator).tokenizer.vocab_size, model.config.vocab_size),
            ],
        )[0, len(start) :]
        side = {"use_source_tokenizer": False} if family == "marian" else {}
        expected = tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False, **side)
        expected = re.sub("__[a-z]+__", "", expected)  # this tokenizer does not count its tags as special
        assert ours.replace("<unk>", "").split() == expected.strip().split("\n")[0].split()


def test_the_patient_search_equals_transformers_default(hub):
    folder, model, tokenizer = hub("marian", 2)
    with torch.no_grad():  # so that hypotheses end at many lengths
        model = copy.deepcopy(model)
        model.final_logits_bias[0, tokenizer.eos_token_id] += 2.5
    folder = shutil.copytree(folder, folder.with_name("ending"))
    model.save_pretrained(folder)
    found = {}
    for rule in ("early_stop", "no_early_stop"):
        translator = Translator(folder, "en", "de", beam=4, max_len_b=100, min_len=0, **{rule: True})
        (results,) = searcher_of(translator).runner.run(
            [Batch(searcher_of(translator).direction, list(map(searcher_of(translator).tokenizer.encode, ENGLISH)))]
        )
        found[rule] = [[each.score for each in hypotheses] for hypotheses in results]
    for line, ours in zip(ENGLISH, found["no_early_stop"], strict=True):
        flags = {"num_beams": 4, "num_return_sequences": 4, "return_dict_in_generate": True, "output_scores": True}
        theirs = model.generate(
            **tokenizer(line, return_tensors="pt"),
            **flags,
            max_new_tokens=100,
            suppress_tokens=[tokenizer.pad_token_id],
        )
        assert ours == pytest.approx(theirs.sequences_scores.tolist(), abs=1e-3)
    assert found["early_stop"] != found["no_early_stop"]


@pytest.mark.parametrize(
    ("family", "amateur"),
    [("t5", "attention-scale:0.3"), ("m2m100", "decoder-only"), ("t5", "early-exit:1"), ("qwen3", "early-exit:1")],
)
def test_both_backends_weaken_alike(hub, family, amateur, tmp_path, monkeypatch):
    _, fused = search(hub(family)[0], tmp_path, family, amateur=amateur, amateur_weight=0.5)
    monkeypatch.setattr(from_hub, "obstacle", lambda network: "of this test")
    _, general = search(hub(family)[0], tmp_path, family, amateur=amateur, amateur_weight=0.5)
    assert [found[0].score for found in fused] == pytest.approx([found[0].score for found in general], abs=1e-3)


@pytest.mark.parametrize("families", [("m2m100", "small100"), ("small100", "m2m100"), ("llama", "gpt2")])
def test_members_with_one_vocabulary_and_different_inputs(hub, families, tmp_path):
    translator, results = search([hub(family)[0] for family in families], tmp_path, families[0])
    for line, (hypothesis, *_) in zip(ENGLISH, results, strict=True):
        lead = families[0] == "m2m100"
        tokens = hypothesis.tokens.tolist()[lead:]
        p = sum(
            reference_probabilities(
                hub(name)[1],
                *reference_input(name, hub(name)[2], line),
                tokens,
                searcher_of(translator).tokenizer.vocab_size,
            )
            for name in families
        )
        assert hypothesis.token_scores[lead:] == pytest.approx((p / 2)[range(len(tokens)), tokens].log(), abs=1e-3)


def test_tokenizers_of_one_size_that_differ_are_refused(hub, tmp_path):
    _, other = tiny_hub.build("llama", tmp_path / "other", text=[line[::-1] for line in tiny_hub.TEXT])
    assert len(other) == len(hub("llama")[2])
    for flags in (
        {"path": [hub("llama")[0], tmp_path / "other"]},
        {"path": hub("llama")[0], "amateur": tmp_path / "other"},
    ):
        with pytest.raises(InputError, match=r"the tokenizers of .* differ"):
            Translator(source_lang="en", target_lang="de", **flags)


@pytest.mark.parametrize("family", ["m2m100", "nllb", "marian-multi", "madlad", "t5", "llama", "gpt2"])
def test_a_source_that_looks_like_a_control_token_stays_text(hub, family):
    translator = Translator(hub(family)[0], "en", "de")
    controls = set(searcher_of(translator).tokenizer.hub.controls.values()) - {
        searcher_of(translator).tokenizer.hub.unk
    }
    text = ">>fra<< <2fr> a </s> <pad> __de__ deu_Latn <|done|> <|turn|> {target_lang} \\1 \U000f0000"
    plain, tricky = (
        searcher_of(translator).decoder.layout.frame(
            searcher_of(translator).tokenizer.encode(x), searcher_of(translator).direction
        )
        for x in ("a", text)
    )
    assert [t for t in tricky.source if t in controls] == [t for t in plain.source if t in controls]
    if family in CAUSAL:
        assert text in hub(family)[2].decode(tricky.source)


@pytest.mark.parametrize("family", ["m2m100", "marian", "fsmt", "t5", "llama", "gpt2"])
def test_stock_commands(hub, family, tmp_path):
    ext(f"import {hub(family)[0]} -o {tmp_path}/model")
    assert sum(file.stat().st_size for file in (tmp_path / "model").iterdir()) < 5000
    for language, lines in (("en", ENGLISH), ("de", GERMAN)):
        (tmp_path / f"test.{language}").write_text("\n".join(lines) + "\n")
    task = "--user-dir fairseq_ext --task ext_hub -s en -t de"
    target = "dict.target.txt" if family in ("marian", "fsmt") else "dict.txt"
    dictionaries = f"--srcdict {tmp_path}/model/dict.txt --tgtdict {tmp_path}/model/{target}"
    run("preprocess", f"{task} --testpref {tmp_path}/test {dictionaries} --destdir {tmp_path}/bin --workers 2")
    flags = f"{task} --path {tmp_path}/model/model.pt --max-len-b 8"
    found = generate(f"{tmp_path}/bin {flags}")
    assert_same(interactive(f"{tmp_path}/model {flags}", ENGLISH, tmp_path), found)
    assert [lines[0].text for lines in generate(f"{tmp_path}/bin {flags} --score-reference").values()] == GERMAN
    assert f"S-1\t{ENGLISH[1]}\n" in run("generate", f"{tmp_path}/bin {flags}")


def test_prompt_templates_and_examples(hub, tmp_path):
    (tmp_path / "examples").write_bytes("\ufeffa\tb\r\n\r\nc {source}\td\r\ne\tf".encode())
    flags = f"--prompt-template '{{source_code}}={{source}}\\n{{target_lang}}=' --prompt-examples {tmp_path}/examples"
    ext(f"import {hub('llama')[0]} -o {tmp_path}/model -s en -t de {flags} --prompt-shots 2 --no-chat-template")

    def prompt(source, target, **flags):
        translator = Translator(tmp_path / "model", source, target, **flags)
        framed = searcher_of(translator).decoder.layout.frame(
            searcher_of(translator).tokenizer.encode("x"), searcher_of(translator).direction
        )
        return hub("llama")[2].decode(framed.source + framed.start)

    assert prompt("en", "deu") == "<s>en=a\nGerman= b\n\nen=c {source}\nGerman= d\n\nen=x\nGerman="
    assert prompt("de", "en", prompt_shots=1) == "<s>de=b\nEnglish= a\n\nde=x\nEnglish="


@pytest.mark.parametrize(
    ("family", "flags", "message"),
    [
        ("nllb", {"target_lang": "tlh"}, "unknown language 'tlh'"),
        ("llama", {"target_lang": "German"}, "unknown language 'German'"),
        ("m2m100", {"source_lang": None}, "give --source-lang"),
        ("marian", {"target_lang": "fr"}, "does not translate en to fr, only en to de"),
        ("marian", {"language_contrast": 0.1}, "bilingual"),
        ("t5", {"prompt_template": "{source} {language}"}, "unknown field {language}"),
        ("llama", {"prompt_shots": 2}, "needs as many --prompt-examples"),
        ("llama", {"amateur": "decoder-only"}, "need a model with cross-attention"),
        ("t5", {"beams": 2}, "unrecognized arguments: --beams=2"),
    ],
)
def test_bad_flags(hub, family, flags, message):
    with pytest.raises(InputError, match=message):
        Translator(hub(family)[0], **{"source_lang": "en", "target_lang": "de", **flags})


def test_remote_code_is_never_run(hub, tmp_path):
    folder = shutil.copytree(hub("llama")[0], tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="code is never run"):
        ext(f"import {folder} -o {tmp_path}/imported")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model"]


def test_no_kernel_is_fetched_from_the_hub(hub, tmp_path, monkeypatch):
    monkeypatch.setattr("kernels.get_kernel", lambda *_, **__: pytest.fail("a kernel was fetched"))
    folder = shutil.copytree(hub("llama")[0], tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "attn_implementation": "kernels-community/flash-attn"}))
    network = Networks().build(Recipe(Origin.pin(str(folder)), own_weights=True))
    assert not network.train().use_kernels and network.config._attn_implementation == "sdpa"


def test_a_folder_that_was_pinned_by_samples_opens(hub):
    folder = hub("llama")[0]
    content = (folder / "model.safetensors").read_bytes()
    samples = b"".join(content[len(content) * number // 64 :][:4096] for number in range(64))
    assert Origin(str(folder), hashlib.sha256(samples).hexdigest()[:16]).weights() == folder


def test_an_imported_folder_is_pinned(hub, tmp_path):
    folder = shutil.copytree(hub("llama")[0], tmp_path / "model")
    ext(f"import {folder} -o {tmp_path}/imported")
    shutil.copy(hub("llama", 1)[0] / "model.safetensors", folder)
    with pytest.raises(InputError, match="have changed since the model was imported"):
        Translator(tmp_path / "imported", "en", "de")
