"""Rebuilds the flags that a checkpoint was trained with, on a machine where its paths may be dead."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fairseq import utils

from fairseq_ext.errors import InputError
from fairseq_ext.flags import flag_name
from fairseq_ext.loading.checkpoints import Checkpoint
from fairseq_ext.loading.options import FileOptions
from fairseq_ext.text.languages import match_language
from fairseq_ext.text.layouts import Direction
from fairseq_ext.text.lines import read_lines
from fairseq_ext.text.outputs import scratch_path

MULTILINGUAL, MBART = "translation_multi_simple_epoch", "translation_from_pretrained_bart"
COPIED = {
    "translation": (),
    MBART: ("langs", "prepend_bos"),
    MULTILINGUAL: (
        *("langs", "lang_pairs", "lang_tok_style", "langtoks_specs", "langtoks", "left_pad_source"),
        *("encoder_langtok", "decoder_langtok", "lang_tok_replacing_bos_eos", "extra_data"),
    ),
}
FILES = ("fixed_dictionary", "source_dict", "target_dict", "lang_dict")
SENTENCEPIECE_FILES, BPE_FILES = ("*spm*.model", "sentence*.model"), ("bpecodes", "*code", "*codes")
OVERRIDES = (*FILES, "langs", "lang_pairs", "task", "tokenizer", "bpe", "sentencepiece_model", "bpe_codes")


def saved_values(checkpoint: Checkpoint, given: FileOptions, asked: Direction) -> tuple[Path, dict[str, Any]]:
    """The data folder, and the task's flags by name. A side of `asked` may be empty."""
    task = (given.task or checkpoint.task).removeprefix("ext_")
    if task not in COPIED:
        raise InputError(f"{checkpoint.path} was trained with --task {task}: give --task as one of {', '.join(COPIED)}")
    values: dict[str, Any] = {name: checkpoint.flags.get(name) for name in COPIED[task]}
    folder = _data_folder(checkpoint, given)
    places = [folder, Path(checkpoint.path).parent]
    if task == MULTILINGUAL:
        values.update({name: _alive(checkpoint.flags.get(name), places) for name in FILES})
        if given.langs or given.lang_dict:
            values.update(langs=None, lang_dict=None)
    values.update({name: value for name in OVERRIDES if (value := getattr(given, name))})
    if task == MULTILINGUAL:
        _check_language_list(checkpoint, values, folder)
    values.update(task=f"ext_{task}")
    values.update(_languages(task, checkpoint, values, asked))
    dictionary = values.get("fixed_dictionary") or values.get("source_dict")
    dictionary = dictionary or _find([f"dict.{values['source_lang']}.txt", "dict.txt"], [folder])
    values.update(_text_stages(checkpoint, given, places, dictionary))
    return folder, values


def as_words(checkpoint: Checkpoint, values: Mapping[str, Any]) -> list[str]:
    words = []
    if not values["task"].endswith(MULTILINGUAL) and str(checkpoint.flags.get("left_pad_source")) == "False":
        words.append("--left-pad-source")  # here the flag turns it off
    for name, value in values.items():
        if name == "left_pad_source" or not isinstance(value, bool):
            text = ",".join(value) if isinstance(value, Sequence) and not isinstance(value, str) else value
            words += [] if value is None else [f"{flag_name(name)}={text}"]
        elif value:
            words.append(flag_name(name))
    return words


def _data_folder(checkpoint: Checkpoint, given: FileOptions) -> Path:
    if given.data:
        if not os.path.isdir(given.data):
            raise InputError(f"--data {given.data} is not a folder")
        return Path(given.data)
    recorded = checkpoint.flags.get("data")
    folders = [
        Path(checkpoint.path).parent,
        *([Path(utils.split_paths(recorded)[0])] if isinstance(recorded, str) else []),
    ]
    folders.insert(1, Path(checkpoint.path).absolute().parent.parent / "final_bin")  # as IndicTrans2 is published
    found = next((folder for folder in folders if any(folder.glob("*dict*.txt"))), None)
    if found is None and not (given.fixed_dictionary or given.source_dict):
        raise InputError(f"no dictionary lies beside {checkpoint.path} or where it was trained: give --data FOLDER")
    return found or folders[0]


def _check_language_list(checkpoint: Checkpoint, values: dict[str, Any], folder: Path) -> None:
    """The order of the languages gives the tags their ids, unless the dictionary has the tags itself."""
    if not values.get("fixed_dictionary") and not any(folder.glob("dict.*txt")):
        values["fixed_dictionary"] = _find(["model_dict*.txt", "dictionary.txt"], [folder])
    lost = checkpoint.flags.get("lang_dict") and not (values.get("lang_dict") or values.get("langs"))
    fixed = values.get("fixed_dictionary")
    if lost and not (fixed and any(line.startswith(("__en__ ", "[en")) for line in read_lines(fixed))):
        raise InputError(f"the language list {checkpoint.flags['lang_dict']} is gone: give --lang-dict or --langs")


def known_languages(values: Mapping[str, Any]) -> list[str]:
    """In the order of their tags. A bilingual model has none."""
    known = values.get("langs") or (values.get("lang_dict") and [*filter(None, read_lines(values["lang_dict"]))])
    if not known and values["task"].endswith(MULTILINGUAL):
        pairs = values.get("lang_pairs") or ""
        pairs = Path(pairs).read_text("utf-8") if isinstance(pairs, str) and os.path.isfile(pairs) else pairs
        known = sorted({code for pair in _as_list(pairs) for code in pair.strip().split("-")})
    return _as_list(known or [])


def _languages(task: str, checkpoint: Checkpoint, values: dict[str, Any], asked: Direction) -> dict[str, str]:
    known = known_languages(values)
    languages = {}
    for side, given in zip(("source_lang", "target_lang"), asked, strict=True):
        own = None if task == MULTILINGUAL else checkpoint.flags.get(side)
        code = given or own
        if not code:
            raise InputError(f"the model is multilingual: give {flag_name(side)}")
        languages[side] = match_language(code, known, written=side == "target_lang") if known else own or code
    return languages


def _text_stages(
    checkpoint: Checkpoint, given: FileOptions, places: list[Path], dictionary: str | None
) -> dict[str, Any]:
    """The tokenizer and the subword model: given, recorded, or found beside the dictionary."""
    words = {line.rpartition(" ")[0] for line in read_lines(dictionary)} if dictionary else set()
    recorded = checkpoint.text_stages["bpe"]
    kind = given.bpe or (given.sentencepiece_model and "sentencepiece") or (given.bpe_codes and "subword_nmt")
    if not kind and any(word.startswith("▁") for word in words):
        kind = "sentencepiece"
    elif not kind and any(len(word) > 2 and word.endswith("@@") for word in words):
        kind = "subword_nmt"
    if checkpoint.pair and {"eng_Latn", "hin_Deva"} <= words:
        raise InputError(
            f"{checkpoint.path} looks like IndicTrans2, whose text needs two language tags, its own normalisation and "
            "transliteration: prepare it with IndicTrans2's scripts, and use fairseq-generate --task ext_translation"
        )
    escaped_quotes = "&quot;" in words or "&apos;s" in words
    escaped = escaped_quotes or "@-@" in words  # what Moses leaves behind
    tokenizer = given.tokenizer or checkpoint.text_stages["tokenizer"].get("_name")
    stages: dict[str, Any] = {"bpe": kind, "tokenizer": tokenizer or ("moses" if escaped else None)}
    if stages["tokenizer"] == "moses":
        # A flag that was not recorded still shows in the dictionary.
        pieces = {word.removesuffix("@@") for word in words}
        shown = {
            "moses_no_dash_splits": bool(words) and not any("@" in piece for piece in pieces),
            "moses_no_escape": bool(pieces & {'"', "'", "'s"}) and not escaped_quotes,
        }
        stages.update({name: bool(checkpoint.text_stages["tokenizer"].get(name) or x) for name, x in shown.items()})
    if kind in ("sentencepiece", "subword_nmt", "fastbpe"):
        name, patterns = (
            ("sentencepiece_model", SENTENCEPIECE_FILES) if kind == "sentencepiece" else ("bpe_codes", BPE_FILES)
        )
        file = getattr(given, name) or _alive(recorded.get(name), places) or _find(patterns, places)
        if not file or not os.path.isfile(file):
            raise InputError(f"{file} does not exist" if file else f"the model reads subwords: give {flag_name(name)}")
        stages[name] = _for_subword_nmt(file) if kind == "subword_nmt" else file
    return stages


def _for_subword_nmt(codes: str) -> str:
    """fastBPE's codes are subword-nmt's with a count on each line, and subword-nmt needs no compiler."""
    merges = [line.split(" ") for line in read_lines(codes)]
    if not merges or len(merges[0]) != 3:
        return codes
    converted = scratch_path("codes", codes)
    converted.write_text("#version: 0.2\n" + "".join(f"{m[0]} {m[1]}\n" for m in merges if m[1:]), "utf-8")
    return str(converted)


def _alive(path: str | None, places: Sequence[Path]) -> str | None:
    """A file of the recorded name beside the data or the checkpoint, or else the recorded file itself."""
    candidates = [*(place / Path(path).name for place in places), Path(path)] if path else []
    return next((str(file) for file in candidates if file.is_file()), None)


def _find(patterns: Sequence[str], places: Sequence[Path]) -> str | None:
    """The only file that a pattern matches."""
    matches = (sorted(place.glob(pattern)) for place in places for pattern in patterns)
    return next((str(files[0]) for files in matches if len(files) == 1), None)


def _as_list(value: Any) -> list[str]:
    return value.split(",") if isinstance(value, str) else list(value)
