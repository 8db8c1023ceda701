"""A hub model's tokenizer, such that text stays text: nothing that a user writes becomes a control token."""

import functools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import transformers

from fairseq_ext.errors import InputError
from fairseq_ext.loading.hub.origin import Origin
from fairseq_ext.text.languages import names_of_languages
from fairseq_ext.text.layouts import Direction, Tokens
from fairseq_ext.text.lines import clean_line
from fairseq_ext.text.vocabularies import differing_controls, fingerprint

PROBE = "Two tokenizers agree on THIS: naïve façades, 1234.5 km, Привет, 你好."
QUOTES, OTHER_SPEECH_MARKS = '"“„«「', "”»'‘‚‹『-–—"
T5_UNK = 2  # T5Tokenizer gives this id to unknown text, even where it is </s>, as in MADLAD-400
NAMES_TO_SENTENCES = 1.15  # with this, the ratio for languages' names was above that of 99% of news sentences


class HubTokenizer:
    def __init__(self, origin: Origin) -> None:
        self.origin, folder = origin, origin.files()
        settings = folder / "tokenizer_config.json"
        declared = json.loads(settings.read_text("utf-8")).get("tokenizer_class", "") if settings.exists() else ""
        # SMaLL-100 brings a tokenizer as code. It is M2M-100's with the tags placed otherwise.
        marks = [origin.name.rpartition("/")[2], declared, *(file.name for file in folder.glob("*.py"))]
        loader: Any = transformers.M2M100Tokenizer if "SMALL100" in declared else transformers.AutoTokenizer
        with loading(origin):
            self.config: Any = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            self.inner: Any = loader.from_pretrained(folder, trust_remote_code=False)
            if isinstance(self.inner, transformers.NllbTokenizer) and not _language_tags(self.inner):
                # Without tokenizer.json, transformers leaves them out. They come after the pieces, and before <mask>.
                codes = [*transformers.models.nllb.tokenization_nllb.FAIRSEQ_LANGUAGE_CODES, "<mask>"]
                self.inner = loader.from_pretrained(
                    folder, trust_remote_code=False, extra_special_tokens=codes, mask_token=None
                )
        self.is_small100 = isinstance(self.inner, transformers.M2M100Tokenizer) and (
            getattr(self.config, "is_small100", False) or any("small100" in mark.lower() for mark in marks)
        )
        self.is_causal = not self.config.is_encoder_decoder
        self.is_saved_in_bf16 = str(self.config.dtype).endswith("bfloat16")
        self.is_marian = isinstance(self.inner, transformers.MarianTokenizer)
        # FSMT's reads only the source language, and writes only the target one.
        self._reverse = _reversed(self.inner) if isinstance(self.inner, transformers.FSMTTokenizer) else None
        self.has_two_sides = self.is_marian or self._reverse is not None
        self.tags = _language_tags(self.inner)
        if not self.is_marian and max(self.tags.values(), default=0) >= self.config.get_text_config().vocab_size:
            raise InputError(f"the tokenizer of {origin.name} gives its language tags ids that the model lacks")
        self.controls = self._control_tokens()
        self._control_ids = set(self.controls.values())
        self.control_pattern = re.compile(
            "(" + "|".join(map(re.escape, sorted(self.controls, key=len, reverse=True))) + ")"
        )
        self.eos: int = self.inner.sep_token_id if self._reverse is not None else self.inner.eos_token_id
        if self.eos is None:
            raise InputError(f"the tokenizer of {origin.name} has no end-of-sentence token")
        self.unk: int | None = None if self.is_causal else self.inner.unk_token_id
        self._control_ids.discard(self.unk if self.unk is not None else -1)
        # A language model's own padding token often ends its output too, so a NUL stands in.
        self.pad: int = self.encode("\0")[-1] if self.is_causal else self.inner.pad_token_id

    def symbols(self, *, target: bool = False) -> list[str]:
        """By id. A model's spare output rows, which differ between sizes of one family, have none."""
        if self._reverse is not None:
            vocabulary = (self._reverse if target else self.inner).get_vocab()
            rows = self.config.tgt_vocab_size if target else self.config.src_vocab_size
        elif target and getattr(self.inner, "separate_vocabs", False):
            vocabulary, rows = self.inner.target_encoder, self.config.decoder_vocab_size
        else:
            vocabulary, rows = self.inner.get_vocab(), self.config.get_text_config().vocab_size
        names = {number: name for name, number in vocabulary.items()}
        names.update(getattr(self.inner, "id_to_lang_token", {}))
        return [names.get(number, f"<unused {number}>") for number in range(min(max(names) + 1, rows))]

    def reads_like(self, other: "HubTokenizer") -> bool:
        """Whether they have one vocabulary, but for control tokens at the end of the longer."""
        for target in (False, True):
            shorter, longer = sorted((each.symbols(target=target) for each in (self, other)), key=len)
            if differing_controls(shorter, longer) != list(range(len(shorter), len(longer))):
                return False
        return self.encode(PROBE) == other.encode(PROBE)

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint([*self.symbols(), *self.symbols(target=True), str(self.encode(PROBE))])

    def encode(self, text: str, *, target: bool = False) -> Tokens:
        """Bare tokens of a user's text."""
        inner = self._reverse if target and self._reverse is not None else self.inner
        text_argument = {"text_target" if target and self.is_marian else "text": text}
        found = inner(**text_argument, add_special_tokens=False, split_special_tokens=True, verbose=False)
        # Some vocabularies reach their control tokens from plain text too.
        return tuple(part for token in found["input_ids"] for part in self._as_text(token))

    def encode_line(self, line: str, *, target: bool = False) -> Tokens:
        return self.encode(clean_line(line.removeprefix("\ufeff")), target=target)

    def decode_line(self, tokens: Iterable[int], *, target: bool) -> str:
        """What a stop token holds after its line break is not part of the translation."""
        text = self.decode([token for token in tokens if token != self.pad], target=target)
        return text.strip().partition("\n")[0].strip()

    def encode_trusted(self, text: str) -> Tokens:
        """Tokens of a template, whose control tokens are meant."""
        return tuple(self.inner(text, add_special_tokens=False, verbose=False)["input_ids"])

    def decode(self, tokens: Iterable[int], *, target: bool = True) -> str:
        inner = self.inner if target or self._reverse is None else self._reverse
        side = {"use_source_tokenizer": not target} if self.is_marian else {}
        words = [token for token in tokens if token not in self._control_ids]
        return inner.decode(words, skip_special_tokens=False, clean_up_tokenization_spaces=False, **side)

    def around_text(self) -> tuple[Tokens, Tokens]:
        """The special tokens that the tokenizer puts before and after a text."""
        bare, whole = self.encode("a"), tuple(self.inner("a")["input_ids"])
        start = whole.index(bare[0])
        return whole[:start], whole[start + len(bare) :]

    @functools.cached_property
    def line_ends(self) -> Tokens:
        """The tokens that end a language model's translation: any with a line break, and control tokens."""
        # Byte-level vocabularies write a line feed as Ċ.
        breaks = [n for n, name in enumerate(self.symbols()) if "\n" in name or "Ċ" in name or name == "<0x0A>"]
        breaks = [token for token in breaks if "\n" in self.inner.decode([token])]
        return tuple(sorted({*breaks, *self._control_ids} & set(range(len(self.symbols())))))

    @functools.cached_property
    def opening_quotes(self) -> frozenset[int]:
        """The tokens that begin with a whole quotation mark."""
        return self._beginning_like([tokens[0] for mark in QUOTES if len(tokens := self.encode(mark)) == 1])

    @functools.cached_property
    def speech_openers(self) -> frozenset[int]:
        """The tokens with which any language's direct speech may begin, if only with a mark's first byte."""
        return self._beginning_like([self.encode(mark)[0] for mark in QUOTES + OTHER_SPEECH_MARKS])

    @functools.cached_property
    def _unmarked_symbols(self) -> list[str]:
        return [symbol.lstrip("▁Ġ") for symbol in self.symbols()]

    def _beginning_like(self, tokens: Sequence[int]) -> frozenset[int]:
        symbols = self._unmarked_symbols
        beginnings = tuple(filter(None, (symbols[token] for token in tokens)))
        return frozenset(token for token, symbol in enumerate(symbols) if symbol.startswith(beginnings))

    def length_ratio(self, direction: Direction) -> float:
        """How many tokens a translation may need for each of its source, by one text that every language has."""
        source, target = map(names_of_languages, direction)
        return NAMES_TO_SENTENCES * len(self.encode(target, target=True)) / len(self.encode(source))

    def _as_text(self, token: int) -> Sequence[int]:
        if token not in self._control_ids:
            return (token,)
        if token == T5_UNK and isinstance(self.inner, transformers.T5Tokenizer):
            return (self.inner.unk_token_id,)
        return self.inner.convert_tokens_to_ids(list(self.inner.convert_ids_to_tokens(token)))

    def _control_tokens(self) -> dict[str, int]:
        template = str(getattr(self.inner, "chat_template", None) or "")
        added = [
            token.content
            for token in self.inner.added_tokens_decoder.values()
            if token.special or (token.content.startswith("<") and token.content in template)
        ]
        names = [*added, *self.inner.all_special_tokens, *self.inner.convert_ids_to_tokens(list(self.tags.values()))]
        return {name: self.inner.convert_tokens_to_ids(name) for name in names}


@functools.cache
def tokenizer_of(origin: Origin) -> HubTokenizer:
    return HubTokenizer(origin)


@contextmanager
def loading(origin: Origin) -> Iterator[None]:
    """Turns what transformers raises about a model's files into one message, and keeps its notes quiet."""
    verbosity, shows_progress = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # damaged files can fail in any way
        if "trust_remote_code" in str(error):
            raise InputError(f"{origin.name} needs its own code to load, and a model's code is never run") from None
        raise InputError(f"cannot load {origin.name}: {str(error).strip().splitlines()[0]}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
        if shows_progress:
            transformers.logging.enable_progress_bar()


def _reversed(fsmt: Any) -> Any:
    files = {
        "src_vocab_file": fsmt.tgt_vocab_file,
        "tgt_vocab_file": fsmt.src_vocab_file,
        "merges_file": fsmt.merges_file,
    }
    return type(fsmt)([fsmt.tgt_lang, fsmt.src_lang], **files, do_lower_case=fsmt.do_lower_case)


def _language_tags(tokenizer: Any) -> dict[str, int]:
    if isinstance(tokenizer, transformers.MarianTokenizer):
        return {tag[2:-2]: tokenizer.encoder[tag] for tag in tokenizer.supported_language_codes}
    if isinstance(tokenizer, transformers.NllbTokenizer):
        return {k: v for k, v in tokenizer.get_added_vocab().items() if re.fullmatch("[a-z]{3}_[A-Z][a-z]{3}", k)}
    if isinstance(tokenizer, transformers.T5Tokenizer):  # MADLAD-400, which also has tags for regions and scripts alone
        tags = ((re.fullmatch(r"<2([a-z]{2,3}(?:[_-]\w+)?)>", name), n) for name, n in tokenizer.get_vocab().items())
        return dict(sorted((tag[1], number) for tag, number in tags if tag))
    return dict(getattr(tokenizer, "lang_code_to_id", {}))
