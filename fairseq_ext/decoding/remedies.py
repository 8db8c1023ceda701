"""Other searches for a sentence whose translation looks wrong, the likeliest to help first."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from fairseq_ext.decoding.batch import Batch
from fairseq_ext.decoding.contrast.languages import wrong_languages
from fairseq_ext.decoding.decoder import Decoder
from fairseq_ext.decoding.options import MethodOptions
from fairseq_ext.errors import InputError
from fairseq_ext.judging.judge import Verdict
from fairseq_ext.judging.repairing import is_in_another_language
from fairseq_ext.judging.untranslated import content_words, source_only_words
from fairseq_ext.text.layouts import Direction, Tokens

WRONG_LANGUAGES = {"english": "en", "source": "src", "other": "en,src"}  # for each kind of off-target output
MILD_CONTRAST, STRONG_CONTRAST = 0.5, 0.9
NGRAM = 2  # that may not repeat under strong contrast, which causes loops
LEAST_BANNED_LETTERS = 3  # of a word's first token; a shorter one begins too many words of the target language


def remedies(sentence: Batch, verdict: Verdict, decoder: Decoder, languages: Direction) -> Iterator[Batch]:
    """`sentence` is a batch of one, without contrast."""
    method, plain = decoder.method, decoder.method.without_contrast()
    strict = replace(decoder.options, no_repeat_ngram_size=min(decoder.options.no_repeat_ngram_size or NGRAM, NGRAM))
    if method.has_contrast():
        contrasts = [method, method]
    elif verdict.off_target and (against := _language_contrast(WRONG_LANGUAGES[verdict.off_target], sentence, decoder)):
        contrasts = [against, against]
    elif is_in_another_language(verdict):
        contrasts = []  # source contrast rewards copying
    else:
        contrasts = [replace(method, source_contrast=weight) for weight in (MILD_CONTRAST, STRONG_CONTRAST)]
    has_flags, banned = bool(verdict.flags), _banned(sentence.sources[0], verdict, decoder, languages)
    if banned:  # first, since contrast with the source's language also bends names
        yield sentence._replace(banned=[banned])
    if not has_flags:
        return
    if contrasts:
        yield sentence._replace(method=contrasts[0])
        yield sentence._replace(method=contrasts[1], options=strict, banned=[banned] if banned else None)
    members = [place for place, weight in enumerate(method.member_weights(len(decoder.loaded.members))) if weight]
    for member in members if len(members) > 1 else ():
        alone = ",".join("1" if place == member else "0" for place in range(len(decoder.loaded.members)))
        yield sentence._replace(method=replace(plain, ensemble_weights=alone))


def _language_contrast(wrong: str, sentence: Batch, decoder: Decoder) -> MethodOptions | None:
    """None if the models cannot be asked for those languages, as a bilingual one cannot."""
    with contextlib.suppress(InputError):
        languages, *_ = [wrong_languages(wrong, each.layout, sentence.direction) for each in decoder.models.members]
        if languages:
            return replace(decoder.method, language_contrast=1 / len(languages), contrast_langs=wrong)
    return None


def _banned(source: Tokens, verdict: Verdict, decoder: Decoder, languages: Direction) -> Tokens:
    """The first tokens of the source's words, if some were left untranslated: the model must then translate them."""
    if not content_words(verdict.untranslated):
        return ()
    tokenizer, tokens = decoder.tokenizer, set()
    for word in source_only_words(decoder.reader.source(source), *languages):
        context, spelt = (tokenizer.encode(text, target=True) for text in (".", f". {word}"))
        first = next((x for x in spelt[len(context) :] if decoder.reader.letters(x)), None)
        if first is not None and decoder.reader.letters(first) >= min(len(word), LEAST_BANNED_LETTERS):
            tokens.add(first)
    return tuple(sorted(tokens - {tokenizer.unwritable}))
