"""fairseq checkpoints as they are published: their flags, dictionaries and subword models are found."""

import io
import shutil

import pytest
import sacremoses
import torch
from commands import best, ext, generate, run, searcher_of
from corpus_files import write_corpus
from marks import slow
from subword_nmt import apply_bpe, learn_bpe
from tiny_hub import ENGLISH, GERMAN
from toy import ARCHITECTURES, TRAINING

from fairseq_ext import InputError, Translator
from fairseq_ext.loading.checkpoints import read_checkpoint

MEMORISE = f"{ARCHITECTURES['pre-norm']} {TRAINING} --dropout 0 --max-update 80 --disable-validation --save-interval 80"


def publish(tmp_path, *files):
    """Trains on the folder bin, and leaves only a copy of the checkpoint with `files`, as a download would."""
    run("train", f"{tmp_path}/bin -s en -t de {MEMORISE} --save-dir {tmp_path}/public")
    for file in files:
        shutil.copy(tmp_path / "bin" / file, tmp_path / "public")
    shutil.rmtree(tmp_path / "bin")
    return tmp_path / "public" / "checkpoint_last.pt"


@pytest.mark.parametrize("task", ["bilingual", "right-padded", "m2m", "source-tag", "replacing", "mbart"])
def test_the_checkpoint_supplies_its_flags(toy, task):
    path = toy.model(task=task)
    expected = best(
        generate(f"{toy.flags(task)} --path {path} --source-contrast 0.2 --max-len-b 9 --beam 2 --no-early-stop")
    )
    translator = Translator(
        path, "EN", "deu_Latn", source_contrast=0.2, max_len_b=9, beam=2, batch_size=2, no_fast=True
    )
    assert translator.translate(toy.lines("en")) == expected


def test_sentencepiece_from_raw_text_to_raw_text(tmp_path):
    text = write_corpus(tmp_path)
    ext(f"prepare -s en -t de --train {text} --valid {text} --mono {text} --vocab-size 80 -o {tmp_path}/bin")
    ext(f"prepare -s en -t de --test {text} --sentencepiece-model {tmp_path}/bin/spm.model -o {tmp_path}/again")
    for ours, other in (("mono.de-en.de.bin", "test.en-de.de.bin"), ("dict.de.txt", "dict.en.txt")):
        assert (tmp_path / "bin" / ours).read_bytes() == (tmp_path / "again" / other).read_bytes()
    path = publish(tmp_path, "dict.en.txt", "dict.de.txt")
    with pytest.raises(InputError, match="give --sentencepiece-model"):
        Translator(path)
    ext(f"translate --path {path} --sentencepiece-model {tmp_path}/again/spm.model -i {text}.en -o {tmp_path}/out")
    assert (tmp_path / "out").read_text().splitlines() == GERMAN


@pytest.mark.parametrize("counts", [False, slow(True)], ids=["subword-nmt", "fastBPE"])
def test_moses_and_bpe(tmp_path, counts):
    english, german = [*ENGLISH, 'A "well-fed" dog\'s day.'], [*GERMAN, 'Ein "guter" Hunde-Tag.']
    tokenized = [
        [
            sacremoses.MosesTokenizer(language).tokenize(line, aggressive_dash_splits=True, return_str=True)
            for line in lines
        ]
        for language, lines in (("en", english), ("de", german))
    ]
    codes = io.StringIO()
    learn_bpe.learn_bpe(io.StringIO("\n".join(tokenized[0] + tokenized[1])), codes, 60, min_frequency=1)
    bpe = apply_bpe.BPE(codes)
    text = write_corpus(tmp_path, *([bpe.process_line(line) for line in lines] for lines in tokenized))
    run("preprocess", f"-s en -t de --trainpref {text} --validpref {text} --joined-dictionary --destdir {tmp_path}/bin")
    merges = codes.getvalue().splitlines()
    (tmp_path / "bin" / "bpecodes").write_text("\n".join([f"{merge} 7" for merge in merges[1:]] if counts else merges))
    path = publish(tmp_path, "dict.en.txt", "dict.de.txt", "bpecodes")
    assert Translator(path, tokenizer="moses").translate(english) == german


@pytest.mark.parametrize("recorded", [True, False])
def test_moses_flags_are_those_of_training(tmp_path, recorded):
    english, german = ['A well-fed " dog " .', "A cat ."], ['Ein satter " Hund " .', "Eine Katze ."]
    text = write_corpus(tmp_path, english, german)
    run("preprocess", f"-s en -t de --trainpref {text} --validpref {text} --joined-dictionary --destdir {tmp_path}/bin")
    moses = "--tokenizer moses --moses-no-dash-splits --moses-no-escape" * recorded
    run(
        "train", f"{tmp_path}/bin -s en -t de {MEMORISE} {moses} --max-update 1 --save-interval 1 --save-dir {tmp_path}"
    )
    translator = Translator(tmp_path / "checkpoint_last.pt", tokenizer=None if recorded else "moses")
    assert [
        searcher_of(translator).tokenizer.source[token]
        for token in searcher_of(translator).tokenizer.encode('A well-fed "dog".')
    ] == english[0].split()


def test_a_checkpoint_as_m2m_100_was_published(toy, tmp_path):
    """The old format with flat arguments, dead paths, and a dictionary that holds the tags."""
    state = read_checkpoint(toy.model(task="m2m"))
    args = state.pop("cfg")["model"]
    vars(args).update(data="/gone", langs=None, lang_dict="/gone/langs", fixed_dictionary="/gone/model_dict.128k.txt")
    torch.save({**state, "args": args}, tmp_path / "418M.pt", _use_new_zipfile_serialization=False)
    words = (toy.folder / "dict.txt").read_text()
    (tmp_path / "model_dict.128k.txt").write_text(words + "__en__ 1\n__de__ 1\n__fr__ 1\n")
    outputs = (
        Translator(path, "de", "fr").translate(toy.lines("de"))
        for path in (tmp_path / "418M.pt", toy.model(task="m2m"))
    )
    assert next(outputs) == next(outputs)


def test_a_dictionary_that_does_not_fit_is_named(toy, tmp_path, caplog):
    (tmp_path / "dict.txt").write_text("w1 1\n")
    with pytest.raises(InputError, match="trained with a source dictionary of 154 words, and the one given has 5"):
        Translator(toy.model(), data=tmp_path)
    Translator(toy.model(), max_len_b=1).translate([*toy.lines("en"), "a rare word"])
    assert "cannot read" not in caplog.text
    # A stock checkpoint records only its dictionary's size, and its place.
    (tmp_path / "dict.txt").write_text((toy.folder / "dict.txt").read_text().replace("w", "v"))
    with pytest.raises(InputError, match=r"dict\.txt has the size of .*bin/dict\.en\.txt, which belongs to"):
        Translator(toy.model(), data=tmp_path)
    Translator(shutil.copy(toy.model(), tmp_path), max_len_b=1).translate(toy.lines("en"))
    assert caplog.text.count("the model cannot read most of this text") == 1
