"""A made-up corpus, and tiny models that stock fairseq trains on it when a test first asks for them."""

import random
import shutil

from commands import run
from filelock import FileLock

LANGUAGES = ["en", "de", "fr"]
WORDS = 150  # more than two of the search's blocks
PAIRS = "en-de,en-fr,de-fr,de-en"
MULTILINGUAL = f"translation_multi_simple_epoch --langs en,de,fr --lang-pairs {PAIRS}"
TASKS = {
    "bilingual": "translation",
    "right-padded": "translation --left-pad-source",
    "m2m": f"{MULTILINGUAL} --encoder-langtok src --decoder-langtok",
    "source-tag": f"{MULTILINGUAL} --encoder-langtok tgt",
    "replacing": f"{MULTILINGUAL} --encoder-langtok src --decoder-langtok --lang-tok-replacing-bos-eos",
    "mbart": "translation_from_pretrained_bart --langs en,de,fr",
}


def transformer(width=32, layers=2, arch="transformer"):
    sides = "--{0}-embed-dim {1} --{0}-ffn-embed-dim 48 --{0}-layers {2} --{0}-attention-heads 4"
    return f"--arch {arch} " + " ".join(sides.format(side, width, layers) for side in ("encoder", "decoder"))


PRE_NORM = "--encoder-normalize-before --decoder-normalize-before"
ARCHITECTURES = {
    "post-norm": transformer(),
    "pre-norm": f"{transformer()} {PRE_NORM} --share-all-embeddings",
    "small": f"{transformer(16, 1)} {PRE_NORM}",
    "learned": f"{transformer()} --encoder-learned-pos --decoder-learned-pos --layernorm-embedding "
    "--activation-fn gelu --no-scale-embedding --share-decoder-input-output-embed",
    "uneven": f"{transformer()} --encoder-embed-dim 24 --encoder-attention-heads 2 --activation-fn gelu_accurate "
    "--no-token-positional-embeddings --decoder-layerdrop 0.1",
    "projected": f"{transformer()} --decoder-output-dim 24",
    "adaptive": f"{transformer()} --adaptive-softmax-cutoff 20,60 --criterion adaptive_loss --ddp-backend legacy_ddp",
    "align": f"{transformer(arch='transformer_align')} --alignment-layer 0 --full-context-alignment",
    "bart": transformer(arch="mbart_base"),
    "lstm": "--arch lstm --encoder-embed-dim 24 --decoder-embed-dim 24 --decoder-out-embed-dim 24 "
    "--encoder-bidirectional",
    "fconv": "--arch fconv --encoder-embed-dim 16 --decoder-embed-dim 16 --decoder-out-embed-dim 16 "
    "--encoder-layers '[(16,3)]*2' --decoder-layers '[(16,3)]*2'",
}
TRAINING = "--optimizer adam --lr 0.01 --batch-size 48 --num-workers 0 --no-epoch-checkpoints --log-format none"


def sentences(count, seed):
    """Lists of word numbers. A language writes each with its own offset."""
    rng = random.Random(seed)
    return [[int(rng.paretovariate(0.8)) % 50 for _ in range(rng.randint(1, 9))] for _ in range(count)]


def write(numbers, language):
    return " ".join(f"w{number + 50 * LANGUAGES.index(language)}" for number in numbers)


def make_once(folder, make):
    """Of all the processes that ask, the first calls `make`, and the others wait for it."""
    folder.mkdir(exist_ok=True)
    with FileLock(folder / ".lock"):
        if not (folder / ".done").exists():
            make()
            (folder / ".done").touch()


class Toy:
    def __init__(self, folder):
        self.folder, self.data = folder, folder / "bin"
        self.splits = {"train": sentences(600, 1), "valid": sentences(12, 2), "test": sentences(12, 3)}
        make_once(folder, self._prepare)

    def _prepare(self):
        folder = self.folder
        (folder / "dict.txt").write_text("".join(f"w{number} 1\n" for number in range(WORDS)))
        for split in self.splits:
            for language in LANGUAGES:
                (folder / f"{split}.{language}").write_text("\n".join(self.lines(language, split)) + "\n")
        prefixes = " ".join(f"--{split}pref {folder / split}" for split in self.splits)
        dictionary = f"--srcdict {folder}/dict.txt"
        for pair in ("en -t de", "en -t fr", "de -t fr"):
            run("preprocess", f"-s {pair} {prefixes} {dictionary} --tgtdict {folder}/dict.txt --destdir {self.data}")
        shutil.copy(folder / "dict.txt", self.data)  # a language model looks for it there

    def lines(self, language, split="test"):
        return [write(numbers, language) for numbers in self.splits[split]]

    def flags(self, task="bilingual", pair="en-de", stock=False):
        source, target = pair.split("-") if pair else (None, None)
        prefix = "--task " if stock else "--user-dir fairseq_ext --task ext_"
        return f"{self.data} {prefix}{TASKS[task]}" + (f" -s {source} -t {target}" if pair else "")

    def model(self, architecture="pre-norm", task="bilingual", seed=1):
        folder = self.folder / f"{architecture}-{task}-{seed}"
        multilingual = "multi" in TASKS[task]
        # The stock mBART task cannot load data.
        flags = self.flags(task, None if multilingual else "en-de", stock=task != "mbart")
        updates = (
            f"--max-update {45 if task in ('bilingual', 'right-padded') else 120} --disable-validation --seed {seed}"
        )
        flags = f"{flags} {ARCHITECTURES[architecture]} {TRAINING} {updates} --save-dir {folder}"
        make_once(folder, lambda: run("train", flags))
        return str(folder / "checkpoint_last.pt")

    def language_model(self):
        folder = self.folder / "lm"
        size = "--decoder-embed-dim 16 --decoder-ffn-embed-dim 16 --decoder-layers 1 --decoder-attention-heads 2"
        task = "--task language_modeling --sample-break-mode eos --arch transformer_lm"
        texts = f"--trainpref {self.folder}/train.de --validpref {self.folder}/valid.de"

        def train():
            run("preprocess", f"--only-source {texts} --srcdict {self.folder}/dict.txt --destdir {folder}")
            run("train", f"{folder} {task} {size} {TRAINING} --max-update 20 --save-dir {folder}")

        make_once(folder, train)
        return str(folder / "checkpoint_last.pt")
