"""Hub models' tokenizers, prompts and files, and what is refused."""

import hashlib
import json
import shutil

import pytest
import tiny_hub
from commands import ext, framed, searcher_of
from tiny_hub import CAUSAL

from fairseq_ext import InputError, Translator
from fairseq_ext.loading.hub.networks import Networks
from fairseq_ext.loading.hub.origin import Origin
from fairseq_ext.loading.hub.recipe import Recipe


def test_tokenizers_of_one_size_that_differ_never_decode_together(hub, tmp_path):
    _, other = tiny_hub.build("llama", tmp_path / "other", text=[line[::-1] for line in tiny_hub.TEXT])
    assert len(other) == len(hub("llama")[2])
    assert Translator([hub("llama")[0], tmp_path / "other"], "en", "de").groups() == [[0], [1]]
    with pytest.raises(InputError, match=r"the tokenizers of .* differ"):
        Translator(hub("llama")[0], "en", "de", amateur=tmp_path / "other")


@pytest.mark.parametrize("family", ["m2m100", "nllb", "marian-multi", "madlad", "t5", "llama", "gpt2"])
def test_a_source_that_looks_like_a_control_token_stays_text(hub, family):
    translator = Translator(hub(family)[0], "en", "de")
    tokenizer = searcher_of(translator).tokenizer.hub
    controls = set(tokenizer.controls.values()) - {tokenizer.unk}
    text = ">>fra<< <2fr> a </s> <pad> __de__ deu_Latn <|done|> <|turn|> {target_lang} \\1 \U000f0000"
    plain, tricky = (framed(translator, x) for x in ("a", text))
    assert [t for t in tricky.source if t in controls] == [t for t in plain.source if t in controls]
    if family in CAUSAL:
        assert text in hub(family)[2].decode(tricky.source)


def test_prompt_templates_and_examples(hub, tmp_path):
    (tmp_path / "examples").write_bytes("\ufeffa\tb\r\n\r\nc {source}\td\r\ne\tf".encode())
    flags = f"--prompt-template '{{source_code}}={{source}}\\n{{target_lang}}=' --prompt-examples {tmp_path}/examples"
    ext(f"import {hub('llama')[0]} -o {tmp_path}/model -s en -t de {flags} --prompt-shots 2 --no-chat-template")

    def prompt(source, target, **flags):
        translator = Translator(tmp_path / "model", source, target, **flags)
        read = framed(translator, "x")
        return hub("llama")[2].decode(read.source + read.start)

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
