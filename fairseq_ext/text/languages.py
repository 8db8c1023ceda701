"""Matches the language codes that users write with those that a model knows."""

import re
from collections.abc import Collection

from fairseq_ext.errors import InputError


def match_language(code: str, known: Collection[str]) -> str:
    """The member of `known` that `code` names: `de`, `DE`, `deu`, `de_DE` and `deu_Latn` are one language."""
    if code in known:
        return code
    matches = [name for name in known if _subtags(name)[: len(_subtags(code))] == _subtags(code)]
    matches = matches or _same_language(code, known)
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(f"the language {code!r} is ambiguous: write one of {', '.join(matches)}")
    raise InputError(f"unknown language {code!r}: the model has {', '.join(known)}")


def _subtags(code: str) -> list[str]:
    return re.split("[-_]", code.lower())


def _same_language(code: str, known: Collection[str]) -> list[str]:
    import langcodes  # here, so that a copied plugin folder runs without it while codes match

    def parse(name: str) -> langcodes.Language | None:
        return langcodes.get(name).prefer_macrolanguage() if langcodes.tag_is_valid(name) else None

    wanted = parse(code)
    if wanted is None:
        return []
    same = {name: tag for name in known if (tag := parse(name)) and tag.language == wanted.language}
    # A script that is written out, or implied by a region, must agree: zh_TW is not zho_Hans.
    script = wanted.maximize().script
    in_script = [name for name, tag in same.items() if tag.maximize().script == script]
    if wanted.script or wanted.territory:
        return in_script or [name for name, tag in same.items() if not tag.script]
    return in_script or list(same)
