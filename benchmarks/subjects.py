"""The models and texts that the speed benchmark runs on. What is built is kept in outputs/benchmarks."""

import functools
import json
import random
import shutil
from dataclasses import dataclass
from pathlib import Path

import sentencepiece
import torch
from commands import framed, run, searcher_of
from real_data import CAPTIONS, NEWS, TASK, read

from benchmarks import FIXTURES, ROOT
from benchmarks.programs import PROMPTS
from fairseq_ext import Translator
from fairseq_ext.backends.prefix import common_start
from fairseq_ext.compat.remedies import checkpoint_classes
from fairseq_ext.loading.checkpoints import read_checkpoint
from fairseq_ext.loading.hub.origin import Origin
from fairseq_ext.text.outputs import atomic_file, atomic_folder

KEPT = ROOT / "outputs" / "benchmarks"
BASE = "--arch transformer --encoder-normalize-before --decoder-normalize-before --share-all-embeddings"

exact_translator = functools.partial(Translator, no_fast=True)  # for figures of quality that rounding should not blur


@dataclass(frozen=True)
class Subject:
    """`folder` has the raw text as source.txt and any reference.txt, and for fairseq's models their data too."""

    folder: Path
    paths: list[str]
    pair: tuple[str, str] = ("en", "de")
    task: str | None = None  # None for a hub model
    pieces: str | None = None  # the SentencePiece model
    length: int | None = None  # of every translation, since random weights never stop

    def lines(self, name: str = "source") -> list[str]:
        file = self.folder / f"{name}.txt"
        return file.read_text("utf-8").splitlines() if file.exists() else []

    def converted(self) -> Path:
        """The first model, for CTranslate2."""
        folder = KEPT / f"ctranslate2-{Path(self.paths[0]).parent.name}-{Path(self.paths[0]).stem}"
        if not folder.exists():
            from ctranslate2 import converters

            if self.task:
                converter = converters.FairseqConverter(self.paths[0], str(self.folder), *self.pair)
            else:
                converter = converters.TransformersConverter(self.paths[0])
            with atomic_folder(folder) as draft, checkpoint_classes():
                converter.convert(str(draft), force=True)
        return folder

    def as_gguf(self) -> Path:
        """The first model, for llama.cpp."""
        from benchmarks.gguf_file import write_gguf

        file = KEPT / f"{Path(self.paths[0]).name}.q8_0.gguf"
        if not file.exists():
            with atomic_file(file) as draft:
                write_gguf(self.paths[0], draft)
        return file


@functools.cache
def small(members: int = 1, lines: int = 1000, *, news: bool = False) -> Subject:
    """Real 3+3-layer models of width 192 with 8,000 words. Beyond three, they repeat, and so does the text."""
    corpus, models = NEWS if news else CAPTIONS, FIXTURES / "models"
    corpora = [corpus] if lines <= 1000 else [corpus, "multi30k/val"]  # so that no buffer has a line twice
    texts = [[line for each in corpora for line in read(FIXTURES, each, language)] for language in ("en", "de")]
    texts = [(text * (lines // 1000 + 1))[:lines] for text in texts]
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(models / "spm.model"))
    split = [[" ".join(line) for line in pieces.encode(text, out_type=str)] for text in texts]
    folder = _data(f"{Path(corpus).name}-{lines}", texts, split, models / "dict.txt")
    paths = [str(models / f"member-{'abc'[number % 3]}.pt") for number in range(members)]
    return Subject(folder, paths, task=TASK, pieces=str(models / "spm.model"))


@functools.cache
def base(members: int = 1, lines: int = 256, *, words: int = 32_000, length: int = 24, half: bool = False) -> Subject:
    """6+6 layers of width 512 with random weights, on random words. With `half`, as --fp16 saves them."""
    model = KEPT / f"base-{words}{'-half' * half}"
    if not model.exists():
        with atomic_folder(model) as draft:
            _random_model(draft, words, half)
    draw = random.Random(0)
    text = [" ".join(f"w{draw.randrange(words - 4)}" for _ in range(length - 1)) for _ in range(lines)]
    folder = _data(f"random-{words}-{length}-{lines}", [text], [text], model / "dict.txt")
    return Subject(folder, [str(model / "model.pt")] * members, task="translation", length=length)


@functools.cache
def hub(name: str, corpus: str, pair: tuple[str, str], lines: int) -> Subject:
    folder = KEPT / f"{Path(corpus).name}-{'-'.join(pair)}-{lines}"
    folder.mkdir(parents=True, exist_ok=True)
    _write(folder, ("source.txt", "reference.txt"), [read(FIXTURES, corpus, code, slice(lines)) for code in pair])
    examples = zip(*(read(FIXTURES, "multi30k/train", code, slice(4)) for code in ("fr", "en")), strict=True)
    _write(folder, ["examples.tsv"], [list(map("\t".join, examples))])
    return Subject(folder, [name], pair)


@functools.cache
def prompted(name: str, lines: int) -> Subject:
    """French captions, with four examples."""
    subject = hub(name, CAPTIONS, ("fr", "en"), lines)
    translator = Translator(name, "fr", "en", prompt_examples=subject.folder / "examples.tsv")
    prompts = [(*each.source, *each.start) for each in (framed(translator, line) for line in subject.lines())]
    end = searcher_of(translator).decoder.layout.closing(searcher_of(translator).direction)[-1]
    shared, special = common_start(prompts), searcher_of(translator).tokenizer.special
    found = {
        "shared": shared,
        "rests": [prompt[len(shared) :] for prompt in prompts],
        "ends": [end, *special.other_ends],
    }
    found["tokenizer"] = str(Origin.pin(name).files() / "tokenizer.json")
    (subject.folder / PROMPTS).write_text(json.dumps(found))
    return subject


def _data(name: str, texts: list[list[str]], split: list[list[str]], words: Path) -> Path:
    folder = KEPT / name
    if not folder.exists():
        with atomic_folder(folder) as draft:
            _write(draft, ("source.txt", "reference.txt"), texts)
            _write(draft, ["test.en"], split)
            run("preprocess", f"-s en -t de --only-source --testpref {draft}/test --srcdict {words} --destdir {draft}")
            for language in ("de", "fr", "cs"):
                shutil.copyfile(words, draft / f"dict.{language}.txt")
    return folder


def _write(folder: Path, names, texts: list[list[str]]) -> None:
    for name, lines in zip(names, texts, strict=False):
        (folder / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def _random_model(folder: Path, words: int, half: bool) -> None:
    _write(folder, ("dict.txt", "text.en", "text.de"), [[f"w{n} 1" for n in range(words - 4)], ["w1"], ["w2"]])
    dictionaries = f"--srcdict {folder}/dict.txt --joined-dictionary"
    run(
        "preprocess",
        f"-s en -t de --trainpref {folder}/text --validpref {folder}/text {dictionaries} --destdir {folder}",
    )
    brief = "--optimizer sgd --lr 0 --max-update 1 --batch-size 1 --no-epoch-checkpoints --disable-validation"
    run("train", f"{folder} {BASE} {brief} --num-workers 0 --save-dir {folder}")
    state = read_checkpoint(str(folder / "checkpoint_last.pt"))
    state.pop("last_optimizer_state", None)
    if half:
        state["model"] = {name: tensor.half() for name, tensor in state["model"].items()}
    torch.save(state, folder / "model.pt")
    (folder / "checkpoint_last.pt").unlink()
