"""Checks at run time for the libraries that an installer may not have seen to: extras, or those of a copied folder."""

import functools
import importlib.metadata
import importlib.util
import re

from fairseq_ext.errors import InputError

# As in pyproject.toml: the lowest version that works, and the first that is not known to.
VERSIONS = {
    "ctranslate2": ("4.9", None),
    "fastchrf": ("0.2.1", None),
    "langcodes": ("3.5", None),
    "language_data": ("1.2", None),
    "numba": ("0.68", None),
    "peft": ("0.22", None),
    "py3langid": ("0.4", None),
    "sacrebleu": ("2.3", None),
    "sentence_transformers": ("6.3", None),  # some earlier ones run the code that a model's folder names
    "sentencex": ("1.0.32", None),
    "transformers": ("5.27", "6"),  # with 4, T5 runs and its scores are wrong
    "unicode_rbnf": ("2.5", None),
    "wordfreq": ("3.1", None),
    "xopen": ("2", None),
}


def require(purpose: str, *names: str) -> None:
    if unfit := {name: found for name in names if (found := _unfit(name))}:
        wanted = " ".join(f"'{requirement(name)}'" for name in unfit)
        raise InputError(f"{purpose} needs other libraries ({', '.join(unfit.values())}): pip install {wanted}")


def is_usable(name: str) -> bool:
    return not _unfit(name)


def requirement(name: str) -> str:
    least, beyond = VERSIONS[name]
    return f"{name.replace('_', '-')}>={least}" + (f",<{beyond}" if beyond else "")


def _unfit(name: str) -> str | None:
    if importlib.util.find_spec(name) is None:
        return f"{name} is missing"
    version, (least, beyond) = _version(name), VERSIONS[name]
    is_fit = version is None or _numbers(least) <= _numbers(version) < _numbers(beyond or "99999")
    return None if is_fit else f"{name} is at {version}"


@functools.cache
def _version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:  # it is on the path without being installed
        return None


def _numbers(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", version)[:3]))
