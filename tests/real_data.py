"""Prepares the real text and checkpoints of the fixtures folder. The benchmarks use this too."""

import gzip

import sentencepiece
from commands import run

CAPTIONS, NEWS = "multi30k/test_2016_flickr", "ntrex/ntrex"
TASK = "translation_multi_simple_epoch --langs en,de,fr,cs --lang-pairs en-de --encoder-langtok src --decoder-langtok"


def read(fixtures, corpus, language, lines=slice(None)):
    with gzip.open(fixtures / "data" / f"{corpus}.{language}.gz", "rt", encoding="utf-8") as file:
        return [line.rstrip("\n") for line in file][lines]


def prepare(fixtures, folder, corpus, pair, lines=slice(None)):
    """Binarises a test set. Returns the flags that decode it, but for the task and the models."""
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(fixtures / "models" / "spm.model"))
    source, target = pair.split("-")
    folder.mkdir(exist_ok=True)
    for language in (source, target):
        encoded = pieces.encode(read(fixtures, corpus, language, lines), out_type=str)
        (folder / f"test.{language}").write_text("".join(" ".join(line) + "\n" for line in encoded))
    words, languages = fixtures / "models" / "dict.txt", f"-s {source} -t {target}"
    run("preprocess", f"{languages} --testpref {folder}/test --srcdict {words} --tgtdict {words} --destdir {folder}")
    return f"{folder} {languages} --post-process sentencepiece --batch-size 32 --user-dir fairseq_ext"


def paths(fixtures, *names):
    return ":".join(str(fixtures / "models" / f"{name}.pt") for name in names)
