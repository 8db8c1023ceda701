"""SentencePiece models, and the fairseq dictionaries that go with them."""

import multiprocessing
import signal
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import sentencepiece
from fairseq.data import Dictionary

from fairseq_ext.errors import InputError
from fairseq_ext.processes import can_fork
from fairseq_ext.text.lines import plain_line, read_lines

MODEL = "spm.model"
TRAINING_SENTENCES = 5_000_000  # SentencePiece samples this many, to bound its memory

Encoder = tuple[Any, Callable[[str], str]]  # a dictionary, and what turns raw text into its tokens


def subword_encoder(model: str | Path, dictionary: str | Path | None = None) -> Encoder:
    """Without a dictionary, one is made of the model's pieces."""
    try:
        pieces = sentencepiece.SentencePieceProcessor(model_file=str(model))
    except (OSError, RuntimeError):
        raise InputError(f"{model} is not a SentencePiece model") from None
    vocabulary = Dictionary.load(str(dictionary)) if dictionary else Dictionary()
    for number in range(0 if dictionary else pieces.get_piece_size()):
        if not (pieces.is_control(number) or pieces.is_unknown(number)):
            vocabulary.add_symbol(pieces.id_to_piece(number))
    return vocabulary, lambda line: " ".join(pieces.encode(line, out_type=str))


def train_sentencepiece(files: Sequence[str], size: int, model: Path) -> None:
    if not files:
        raise InputError("a SentencePiece model is trained on --train or --mono text: give some, or a model")
    # The C++ trainer ignores signals until it ends, which takes minutes, so it runs in a process that can be killed.
    outcome, report = multiprocessing.Pipe(duplex=False)
    context: Any = multiprocessing.get_context("fork" if can_fork() else None)
    trainer = context.Process(target=_run_trainer, args=(files, size, model, report))
    trainer.start()
    try:
        report.close()
        error = outcome.recv()
    except EOFError:
        raise InputError("SentencePiece was killed, perhaps for memory: train it on less text") from None
    finally:
        trainer.kill()
        trainer.join()
    if isinstance(error, RuntimeError):
        raise InputError(f"SentencePiece cannot be trained: {str(error).rpartition('] ')[2]}")
    if error:
        raise error


def _run_trainer(files: Sequence[str], size: int, model: Path, report: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    try:
        with open(model, "wb") as writer:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=(plain_line(line) for file in files for line in read_lines(file) if line),
                model_writer=writer,
                vocab_size=size,
                hard_vocab_limit=False,  # a small corpus gets as many pieces as it can give
                character_coverage=1.0,
                input_sentence_size=TRAINING_SENTENCES,
                minloglevel=2,
            )
    except Exception as error:
        report.send(error)
    else:
        report.send(None)
