"""Contrast with wrong target languages, against off-target output (Sennrich, Vamvas and Mohammadshahi 2024)."""

from dataclasses import dataclass

from fairseq_ext.decoding.contrast.base import Context, Inputs, Term
from fairseq_ext.errors import InputError
from fairseq_ext.flags import check_range, flag
from fairseq_ext.text.layouts import Direction, Layout


@dataclass
class LanguageFlags:
    language_contrast: float = flag(0.0, "weight of the contrast against each wrong target language")
    contrast_langs: str = flag("en,src", "the wrong target languages; src is the source language")


class LanguageContrast(Term):
    flags, switches = LanguageFlags, ("language_contrast", "contrast_langs")

    def check(self, options: LanguageFlags) -> None:
        check_range("--language-contrast", options.language_contrast, most=1)

    def inputs(self, options: LanguageFlags, context: Context) -> Inputs | None:
        weight, direction = options.language_contrast, context.direction
        if not weight:
            return None
        # Every member must be able to ask for them.
        languages, *_ = [wrong_languages(options.contrast_langs, layout, direction) for layout in context.layouts]
        return Inputs(
            (weight,) * len(languages),
            lambda source: [(source, direction._replace(target=language)) for language in languages],
            f"--language-contrast {weight:g} for each of {', '.join(languages) or 'no language but the target'}",
        )


def wrong_languages(listed: str, layout: Layout, direction: Direction) -> list[str]:
    """Without repeats and the target. Raises if the model cannot be asked for one."""
    target = layout.language(direction.target)
    codes = [code.strip() for code in listed.split(",")]
    if "src" in codes and not direction.source:
        raise InputError("--contrast-langs has src, but the source language is not known")
    codes = [direction.source if code == "src" else code for code in codes]
    distinct = {layout.language(code): code for code in codes}
    return [code for language, code in distinct.items() if language != target]
