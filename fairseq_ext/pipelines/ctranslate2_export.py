"""Exports a model through CTranslate2's own converters, with its subword model and a script that runs it."""

import argparse
import copy
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fairseq_ext.data.subwords import MODEL
from fairseq_ext.errors import InputError, ModelError
from fairseq_ext.loading.checkpoints import Checkpoint, read_checkpoint
from fairseq_ext.loading.loader import Loader
from fairseq_ext.loading.models import find_model
from fairseq_ext.pipelines.model_flags import COMPANIONS
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.outputs import atomic_folder
from fairseq_ext.translation.ensemble import checked_loaders
from fairseq_ext.translation.options import TranslatorOptions

SCRIPT = "example.py"
FAIRSEQ_SPECIALS = 4  # a dictionary's file lacks them


class Framing(NamedTuple):
    """The tokens that CTranslate2 must be given beside the text."""

    before: list[str]
    after: list[str]
    target_prefix: list[str]


class Subwords(NamedTuple):
    """Python source for the script. `line` is the text, and `tokens` its translation."""

    library: str | None = None
    load: str | None = None
    encode: str = "line.split()"
    decode: str = '" ".join(tokens)'
    comment: str = ""


def export_ctranslate2(path: str, flags: Sequence[str], output: str, *, int8: bool = False) -> str:
    """`flags` load the model, as in `translate`. Returns the script."""
    from ctranslate2 import converters

    options = TranslatorOptions.from_flags([f"--path={path}", *flags])
    if len(options.paths) > 1:
        raise InputError("CTranslate2 has no ensembles: export one model, or distill them into one")
    found, (loader,) = find_model(path), checked_loaders(options)
    direction = loader.spell(options.languages)
    if loader.tokenizer(direction).is_prompted:
        raise ModelError(f"{path} is a language model, and only translators are exported: distill it into one")
    framing = _framing(loader, found.path, direction)
    with atomic_folder(output) as folder, tempfile.TemporaryDirectory(dir=folder) as scratch:
        converted = Path(scratch, "converted")  # the converter makes its folder itself
        settings = {"output_dir": str(converted), "quantization": "int8" if int8 else None}
        try:
            if isinstance(found, Checkpoint):
                framing = _without_end_token(framing, loader, found.path, direction)
                _convert_fairseq(converters, loader, found.path, Path(scratch), settings)
                subwords = _copy_subwords(loader, folder)
            else:
                converters.TransformersConverter(_hub_folder(found, Path(scratch))).convert(**settings)
                subwords = _copy_tokenizer(found, folder)
        except ValueError as error:
            raise ModelError(f"CTranslate2 cannot convert {path}: {' '.join(str(error).split())}") from None
        for file in converted.iterdir():
            file.replace(folder / file.name)
        script = _script(framing, subwords)
        (folder / SCRIPT).write_text(script, "utf-8")
    return script


def _framing(loader: Loader, path: str, direction: Direction) -> Framing:
    symbols, marker = loader.tokenizer(direction).symbols, -1
    source, start = loader.layout(path, direction).frame((marker,), direction)
    place = source.index(marker)
    before, after = ([symbols["source"][token] for token in part] for part in (source[:place], source[place + 1 :]))
    return Framing(before, after, [symbols["target"][token] for token in start[1:]])


def _without_end_token(framing: Framing, loader: Loader, path: str, direction: Direction) -> Framing:
    """A converted fairseq model itself ends the source, and begins the translation, with </s>."""
    first = loader.layout(path, direction).frame((), direction).start[0]
    if framing.after != ["</s>"] or loader.tokenizer(direction).symbols["target"][first] != "</s>":
        raise ValueError("it has language tags in the place of </s>")
    return framing._replace(after=[])


def _convert_fairseq(converters: Any, loader: Any, path: str, scratch: Path, settings: dict[str, Any]) -> None:
    """The converter sets up the checkpoint's task, whose files may be gone. So it gets a plain bilingual copy."""
    from fairseq_ext.compat.remedies import checkpoint_classes

    state = read_checkpoint(path)
    flags = copy.copy(state.get("args") or state["cfg"]["model"])
    if not isinstance(flags, argparse.Namespace):
        raise ValueError("its converter reads only the checkpoints of fairseq-train, with an --arch")
    flags.task, flags.lang_dict = "translation", None
    for side, dictionary in loader.dictionaries.items():  # with their language tags
        lines = (f"{symbol} 1 #fairseq:overwrite\n" for symbol in dictionary.symbols[FAIRSEQ_SPECIALS:])
        (scratch / f"dict.{side}.txt").write_text("".join(lines), "utf-8")
    torch.save({"args": flags, "model": loader.read(path).state_dict()}, scratch / "model.pt")
    with checkpoint_classes():
        converters.FairseqConverter(str(scratch / "model.pt"), str(scratch), "source", "target").convert(**settings)


def _hub_folder(found: Any, scratch: Path) -> str:
    """As transformers reads it, with any adapter merged."""
    from fairseq_ext.loading.hub.exchange import export_model, import_model  # needs transformers

    path = found.path if found.is_checkpoint else import_model(found.path, scratch / "imported")
    export_model(str(path), scratch / "merged")
    return str(scratch / "merged")


def _copy_tokenizer(found: Any, folder: Path) -> Subwords:
    from fairseq_ext.loading.hub.tokenizer import tokenizer_of

    tokenizer_of(found.recipe.origin).inner.save_pretrained(folder / "tokenizer")
    return Subwords(
        "transformers",
        'transformers.AutoTokenizer.from_pretrained(f"{folder}/tokenizer")',
        "subwords.tokenize(line)",
        "subwords.convert_tokens_to_string(tokens)",
    )


def _copy_subwords(loader: Any, folder: Path) -> Subwords:
    stages = loader.stages
    files = {name: getattr(stages.bpe, flag, None) for flag, name in COMPANIONS.items()}
    for name, file in files.items():
        if file:
            shutil.copyfile(file, folder / name)
    if files[MODEL] and not stages.tokenizer:
        load = f'sentencepiece.SentencePieceProcessor(f"{{folder}}/{MODEL}")'
        return Subwords("sentencepiece", load, "subwords.encode(line, out_type=str)", "subwords.decode(tokens)")
    steps = " and ".join(filter(None, [getattr(stages.tokenizer, "tokenizer", None), stages.bpe.bpe]))
    return Subwords(comment=f"# Each line must have been through {steps}, as in training.\n" if steps else "")


def _script(framing: Framing, subwords: Subwords) -> str:
    source = ", ".join([*map(repr, framing.before), f"*{subwords.encode}", *map(repr, framing.after)])
    prefix = framing.target_prefix
    forced, skipped = (f", target_prefix=[{prefix!r}]", f"[{len(prefix)}:]") if prefix else ("", "")
    lines = [
        f"import {', '.join(filter(None, ['os', 'sys', 'ctranslate2', subwords.library]))}",
        "folder = os.path.dirname(os.path.abspath(__file__))",
        "model = ctranslate2.Translator(folder)",
        *([f"subwords = {subwords.load}"] if subwords.load else []),
        "for line in map(str.strip, sys.stdin):",
        f"    tokens = model.translate_batch([[{source}]]{forced}, beam_size=1)[0].hypotheses[0]{skipped}",
        f"    print({subwords.decode})",
    ]
    return subwords.comment + "".join(f"{line}\n" for line in lines)
