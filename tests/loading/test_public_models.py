"""Tiny models with the files and habits of public ones. The templates and text are model-written."""

import io
import json
import shutil

import pytest
import sentencepiece
import tiny_hub
import torch
import transformers as hf
from commands import best, best_outputs, ext, framed, generate, run, searched, searcher_of
from tiny_hub import ENGLISH, GERMAN
from toy import TRAINING

from fairseq_ext import InputError, Translator
from fairseq_ext.loading.checkpoints import read_checkpoint

WITH_CODES = (
    "{% set names = {'en': 'English', 'de': 'German', 'fr': 'French', 'pt-BR': 'Portuguese', 'zh-TW': 'Chinese'} %}"
    "{% for m in messages %}<|turn|>{% if m.role == 'user' %}{% set c = m.content[0] %}"
    "{{ names[c['source_lang_code']] + ' to ' + names[c['target_lang_code']] + ' (' + c['target_lang_code'] + '): ' }}"
    "{{ c['text'] }}{% else %}{{ m.content }}{% endif %}<|done|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>{% endif %}"
)


def inputs(translator, text="Rain"):
    found = framed(translator, text)
    return list(found.source), list(found.start)


def test_madlad_gets_its_tag_and_reads_unknown_text_as_unknown(hub):
    folder, _, tokenizer = hub("madlad")
    translator = Translator(folder, "en", "zh_TW", max_len_b=3)
    assert inputs(translator) == (tokenizer("<2zh_Hant> Rain").input_ids, [0])
    assert searcher_of(translator).tokenizer.encode("☂")[-1] == tokenizer.unk_token_id and "☂" in translator.translate(
        "Rain ☂ Rain"
    )
    with pytest.raises(InputError, match="the model has de, en, fr, zh_Hant"):
        Translator(folder, "en", "es")


@pytest.mark.parametrize("listed", [True, False])
def test_nllb_with_only_its_sentencepiece_model(listed, tmp_path):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(tiny_hub.TEXT), model_writer=model, vocab_size=70, model_type="bpe", minloglevel=2
    )
    (tmp_path / "sentencepiece.bpe.model").write_bytes(model.getvalue())
    codes = hf.models.nllb.tokenization_nllb.FAIRSEQ_LANGUAGE_CODES
    settings = {"tokenizer_class": "NllbTokenizer", "additional_special_tokens": None, "src_lang": None}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    if listed:
        (tmp_path / "special_tokens_map.json").write_text(json.dumps({"additional_special_tokens": codes}))
    config = hf.M2M100Config(vocab_size=71 + len(codes) + 3, decoder_start_token_id=2, **tiny_hub.BART_SIZE)
    hf.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(tmp_path)
    # fairseq has one special token more than SentencePiece, and puts the tags after the pieces.
    pieces = [token + 1 for token in sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode("Rain")]
    english, german = (71 + codes.index(code) for code in ("eng_Latn", "deu_Latn"))
    assert inputs(Translator(tmp_path, "en", "de")) == ([english, *pieces, 2], [2, german])


def test_gemma_3_with_and_without_the_token_for_images(hub, tmp_path):
    small, text_model, tokenizer = hub("gemma3")
    tokenizer = hf.AutoTokenizer.from_pretrained(small)
    tokenizer.add_tokens(["<image_soft_token>"], special_tokens=True)
    text = hf.Gemma3TextConfig(**{**text_model.config.to_dict(), "vocab_size": len(tokenizer) + 7})
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = hf.Gemma3Config(
        text_config=text, vision_config={**vision, "image_size": 8, "patch_size": 4}, mm_tokens_per_image=4
    )
    large = hf.Gemma3ForConditionalGeneration(config)
    large.save_pretrained(tmp_path / "large-it")
    for folder in (tmp_path / "large-it", shutil.copytree(small, tmp_path / "small-it")):
        tokenizer.save_pretrained(folder)
    paths, flags = [tmp_path / "large-it", tmp_path / "small-it"], {"max_len_b": 5, "beam": 2}
    one, other, alone = (Translator(each, "en", "de", **flags) for each in (paths, paths[::-1], paths[1]))
    scores = [[best.total for best in best_outputs(each, ENGLISH)] for each in (one, other, alone)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-4) and scores[0] != pytest.approx(scores[2], abs=0.1)
    assert searcher_of(one).tokenizer.vocab_size == len(tokenizer) - 1
    assert searched(Translator(paths[0], "en", "de", amateur=paths[1], **flags), ENGLISH)[0]


def test_a_chat_template_that_takes_language_codes(hub, tmp_path, caplog):
    folder = shutil.copytree(hub("gemma3")[0], tmp_path / "translate-it")
    (folder / "chat_template.jinja").write_text(WITH_CODES)
    (tmp_path / "examples").write_text("Who\tWer\n")

    def prompt(target, **flags):
        source, start = inputs(Translator(folder, "eng_Latn", target, **flags))
        return hub("gemma3")[2].decode(source + start)

    asked = "<|turn|>English to German (de): {}<|done|><|turn|>".format
    assert prompt("deu", prompt_examples=tmp_path / "examples") == f"{asked('Who')}Wer<|done|>{asked('Rain')}"
    assert "(pt-BR)" in prompt("pt_BR") and "(zh-TW)" in prompt("zh_TW") and "of its own" not in caplog.text
    assert prompt("de_LI") == asked("Rain") and "has no de_LI of its own" in caplog.text
    assert Translator(folder, "en", "de", language_contrast=0.3, max_len_b=3).translate("Rain")
    with pytest.raises(InputError, match="unknown language 'es': the chat template"):
        prompt("es")


@pytest.mark.slow
def test_fsmt_is_bilingual_and_trains(hub, tmp_path):
    folder, model, tokenizer = hub("fsmt")
    with pytest.raises(InputError, match="only en to de"):
        Translator(folder, "de", "en")
    written = model.generate(
        **tokenizer(ENGLISH[0], return_tensors="pt"), num_beams=1, max_new_tokens=6, suppress_tokens=[1]
    )
    (ours,) = searched(Translator(folder, "en", "de", beam=1, max_len_b=6), ENGLISH[:1])
    assert ours.replace("<unk>", "") == tokenizer.decode(written[0], skip_special_tokens=True)
    for language, lines in (("en", ENGLISH), ("de", GERMAN)):
        (tmp_path / f"text.{language}").write_text("\n".join(lines))
    ext(f"prepare -s en -t de --train {tmp_path}/text --valid {tmp_path}/text --hub-model {folder} -o {tmp_path}/bin")
    task = f"{tmp_path}/bin --user-dir fairseq_ext --task ext_hub --arch ext_hub -s en -t de"
    run("train", f"{task} {TRAINING} --max-update 150 --disable-validation --save-interval 150 --save-dir {tmp_path}")
    assert Translator(tmp_path / "checkpoint_last.pt", "en", "de").translate(ENGLISH[::2]) == GERMAN[::2]


def test_a_checkpoint_of_nllbs_fairseq(toy, tmp_path):
    """It has three more symbols after the language tags, and one dictionary.txt."""
    state = torch.load(toy.model(task="m2m"), weights_only=False)
    vars(state["cfg"]["task"]).update(add_data_source_prefix_tags=True, data="/gone")
    for name, tensor in state["model"].items():
        if name.endswith(("embed_tokens.weight", "output_projection.weight")):
            state["model"][name] = torch.cat([tensor, tensor[[1, 1, 1]]])
    torch.save(state, tmp_path / "nllb.pt")
    shutil.copy(toy.folder / "dict.txt", tmp_path / "dictionary.txt")
    tuning = f"--arch ext_inherit --finetune-from-model {tmp_path}/nllb.pt --lr 0 --max-update 1 --save-dir {tmp_path}"
    run("train", f"{toy.flags('m2m', None)} {TRAINING} {tuning}")
    paths = toy.model(task="m2m"), tmp_path / "nllb.pt", tmp_path / "checkpoint_last.pt"
    expected, *found = (Translator(path, "de", "fr", beam=1).translate(toy.lines("de")) for path in paths)
    assert found == [expected, expected]


def test_indictrans2_is_refused_on_raw_text_and_runs_on_prepared_text(toy, tmp_path):
    state = read_checkpoint(toy.model())
    state["cfg"]["model"].arch = state["cfg"]["model"]._name = "transformer_18_18"
    state["cfg"]["task"].update(source_lang="SRC", target_lang="TGT", data="/gone")
    for name in ("model", "final_bin"):
        (tmp_path / name).mkdir()
    torch.save(state, tmp_path / "model" / "checkpoint_best.pt")
    words = (toy.folder / "dict.txt").read_text().replace("w148 ", "eng_Latn ").replace("w149 ", "hin_Deva ")
    for side in ("SRC", "TGT"):
        (tmp_path / "final_bin" / f"dict.{side}.txt").write_text(words)
    with pytest.raises(InputError, match="looks like IndicTrans2, whose text needs two language tags"):
        Translator(tmp_path / "model" / "checkpoint_best.pt", "en", "hi")
    outputs = (
        best(generate(f"{toy.flags()} --path {path}")) for path in (toy.model(), tmp_path / "model/checkpoint_best.pt")
    )
    assert next(outputs) == next(outputs)
    state["cfg"]["model"].arch = state["cfg"]["model"]._name = "my_own"
    torch.save(state, tmp_path / "own.pt")
    with pytest.raises(InputError, match="has the architecture my_own, which fairseq does not know"):
        generate(f"{toy.flags()} --path {tmp_path}/own.pt")
