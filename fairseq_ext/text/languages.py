"""Matches the language codes that users write with those that a model knows, and names languages."""

import functools
import logging
import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from fairseq_ext.errors import InputError
from fairseq_ext.libraries import require

if TYPE_CHECKING:
    from langcodes import Language

logger = logging.getLogger(__name__)

OPUS_CODES = {"pob": "pt-BR", "zhs": "zh-Hans", "zht": "zh-Hant", "jap": "ja"}  # which ISO 639-3 gives other meanings
# Valid codes, but in a file's name they mean no language.
SIDE_NAMES = ("src", "tgt", "trg", "tar", "ref", "hyp", "out", "SRC", "TGT")
NO_USUAL_REGION = ("pt",)  # plain Portuguese may be either country's
WELL_KNOWN = "ar bn cs da de el en es fa fi fr he hi hu id it ja ko nl pl pt ro ru sv sw ta th tr uk vi zh"


def match_language(code: str, known: Collection[str], *, written: bool = False) -> str:
    """The member of `known` that `code` names: `de`, `DE`, `deu`, `de_DE` and `deu_Latn` are one language.

    A language to be `written` must be there in the right script. Any other lost script or variety gets a warning.
    """
    return code if code in known else _checked_match(code, tuple(known), written)


def match_direction(source: str, target: str, known: Collection[str]) -> tuple[str, str]:
    return match_language(source, known), match_language(target, known, written=True)


def nearest_language(code: str, known: Collection[str]) -> str:
    """As `match_language`, but any script or variety will do."""
    if code in known:
        return code
    matches = [name for name in known if _subtags(name) == _subtags(code)] or _same_language(code, known)
    matches = matches or [name for name in known if _subtags(name)[: len(_subtags(code))] == _subtags(code)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(f"the language {code!r} is ambiguous: write one of {', '.join(matches)}")
    raise InputError(f"unknown language {code!r}: the model has {', '.join(known)}")


def is_one_language(code: str | None) -> bool:
    """False for a side's name, such as src, and for a group of languages, such as mul or ROMANCE."""
    tag = _parse(code) if code and code not in SIDE_NAMES else None
    return bool(tag and tag.language and tag.language not in _groups())


@functools.cache
def base_language(code: str) -> str:
    """The shortest code, without script or region."""
    tag = _parse(code)
    return (tag and tag.language) or code


@functools.cache
def script_of(code: str) -> str | None:
    tag = _parse(code)
    return tag.maximize().script if tag else None


@functools.cache
def usual_codes(code: str) -> list[str]:
    """The ways to write this language and variety in BCP 47, the fullest first."""
    tag = _parse(code)
    if tag is None:
        return [code]
    script = None if script_of(code) == script_of(base_language(code)) else script_of(code)
    spellings = [(script, _variety(tag)), (None, tag.territory if script else _variety(tag)), (script, None)]
    whole = [each for each in spellings if any(each) or not (script or _variety(tag))]
    return list(dict.fromkeys("-".join(filter(None, (tag.language, *each))) for each in whole))


@functools.cache
def language_name(code: str) -> str:
    """The English name, with the script and the region unless they are the language's usual ones."""
    langcodes = _langcodes()
    if not code or not langcodes.tag_is_valid(code):
        raise InputError(f"unknown language {code!r}: give a code such as de, deu or deu_Latn")
    tag = langcodes.get(OPUS_CODES.get(code, code))
    script, usual = tag.maximize().script, langcodes.Language.make(tag.language).maximize().script
    named = langcodes.Language.make(tag.language, script=None if script == usual else script, territory=_variety(tag))
    return named.display_name("en")


def names_of_languages(code: str) -> str:
    """Those of `WELL_KNOWN`, in this language if CLDR has it, and else in English."""
    return " ".join(_langcodes().get(each).language_name(_parse(code) or "en") for each in WELL_KNOWN.split())


@functools.cache
def _checked_match(code: str, known: tuple[str, ...], written: bool) -> str:
    match = nearest_language(code, known)
    if _subtags(match)[: len(_subtags(code))] == _subtags(code):
        return match
    wanted, found = _parse(code), _parse(match)
    assert wanted and found
    other_script = (wanted.script or wanted.territory) and script_of(code) != script_of(match)
    if other_script and written:
        raise InputError(
            f"the model cannot be asked for {code}, which is in the script {script_of(code)}: "
            f"it has {match}, in {script_of(match)}"
        )
    if other_script or (written and _variety(wanted) not in (None, found.territory)):
        logger.warning("the model has no %s of its own, so it is given %s", code, match)
    return match


def _subtags(code: str) -> list[str]:
    return re.split("[-_]", code.lower())


@functools.cache
def _langcodes() -> Any:
    """On first use, so that a copied plugin folder runs without it while codes match."""
    require("matching a language's code", "langcodes")
    import langcodes

    return langcodes


def _parse(code: str) -> "Language | None":
    code = OPUS_CODES.get(code, code)
    return _langcodes().get(code).prefer_macrolanguage() if _langcodes().tag_is_valid(code) else None


def _variety(tag: "Language") -> str | None:
    """The region, if it says more than the language and the script do. mBART's XX says nothing."""
    usual = tag.update_dict({"territory": None, "script": tag.maximize().script}).maximize().territory
    is_usual = tag.territory == usual and tag.language not in NO_USUAL_REGION
    return None if is_usual or tag.territory in ("XX", "ZZ") else tag.territory


def _same_language(code: str, known: Collection[str]) -> list[str]:
    wanted = _parse(code)
    if wanted is None:
        return []
    same = {name: tag for name in known if (tag := _parse(name)) and tag.language == wanted.language}
    # Each preference narrows the choice, unless that would leave none.
    in_script = {name: tag for name, tag in same.items() if script_of(name) == script_of(code)} or same
    in_region = [name for name, tag in in_script.items() if tag.territory == wanted.territory]
    choices = in_region or [name for name, tag in in_script.items() if not tag.territory] or list(in_script)
    return [name for name in choices if _subtags(name)[0] == _subtags(code)[0]] or choices


@functools.cache
def _groups() -> frozenset[str]:
    from langcodes.registry_parser import parse_registry

    return frozenset(entry["Subtag"] for entry in parse_registry() if entry.get("Scope") in ("collection", "special"))
