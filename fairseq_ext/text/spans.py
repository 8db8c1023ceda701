"""Finds what must not be translated: links, paths, code, placeholders, markup and emoji.

Each such span is taken out of the text, and one character that names its kind keeps its place.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import regex

# The kinds are Unicode noncharacters. One that a user wrote is itself a span.
WORD = "\ufdd0"  # stands where a word would, and moves like one
POSITIONAL = "\ufdd1"  # as a word, but these must stay in order, as %s and %d must
HANDLE, HASHTAG = "\ufdd2", "\ufdd3"  # words, unless they only open or close a post
OPEN, CLOSE = "\ufdd4", "\ufdd5"  # markup around words
TAG = "\ufdd6"  # markup that stands alone
SIGN = "\ufdd7"  # the sentence reads as well without it, as without an emoji
BREAK = "\ufdd8"  # no sentence goes across it
APOSTROPHE = "'"  # no span: an escaped one inside a word is part of the word
KINDS = f"[{WORD}-{BREAK}]"
ANY_KIND = regex.compile(KINDS)
LETTER = regex.compile(r"\p{L}")
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"  # scripts
LONGEST_WORD = 80  # characters; more are a digest or a key

BLOCK_TAGS = (
    "address|article|aside|blockquote|body|br|button|caption|dd|details|div|dl|dt|figcaption|figure|footer|form|h[1-6]"
    "|head|header|hr|html|label|li|link|main|meta|nav|ol|option|p|section|select|summary|table|tbody|td|tfoot|th|thead"
    "|title|tr|ul"
)
CODE_TAGS = "code|kbd|pre|samp|script|style|tt"
SUFFIXES = (  # of domains and files
    "com|org|net|edu|gov|info|io|dev|app|eu|uk|de|fr|ru|cn|jp|cz|ch|bin|cfg|conf|cpp|css|csv|docx?|exe|gif|gz|html?|ini"
    "|java|jpe?g|js|json|log|md|mp[34]|pdf|php|png|pptx?|pt|py|rs|sh|sql|svg|tar|toml|ts|tsv|txt|xlsx?|xml|ya?ml|zip"
)
# Every search ahead is bounded, or stops at the next character that could begin it, so that time stays linear.
_ATTRIBUTES = r"""(?:\s(?:"[^"]{0,9999}+"|'[^']{0,9999}+'|[^<>"'])*+)?"""
_LINK = r"""(?:[^\s<>"`()\[\]“”„«»\u3000-\u303f\uff00-\uff65]|\([^\s()]*+\)|\[[^\s\[\]]*+\])+(?<![.,;:!?'’*…])"""
_NAME = rf"[\w--[{UNSPACED}]]"
_EMOJI = r"[\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}]|[\d#*]\ufe0f?\u20e3"
_FOLDERS = r"""(?:[^\s\\:<>"]++(?: [^\s\\:<>",]++){0,2}\\)*+"""  # of Windows, whose names may have spaces
PATTERNS = [
    (WORD, r"(?<!`)(?P<ticks>`{1,3})(?!`).{1,2000}?(?<!`)(?P=ticks)(?!`)"),
    (WORD, rf"(?i:<(?P<code>{CODE_TAGS}){_ATTRIBUTES}>(?:(?!<(?P=code)\b).)*?</(?P=code)>)"),
    (WORD, r"<(?:[a-z]{2,20}://|[\w.+-]++@)[^\s<>]++>"),
    (BREAK, rf"(?i:</?(?:{BLOCK_TAGS}){_ATTRIBUTES}/?>)|<!--(?:(?!<!--).)*?-->|<!\[CDATA\[|\]\]>|<[!?][^<>]++>"),
    (TAG, rf"<[A-Za-z\d][\w:.-]*+{_ATTRIBUTES}/?(?<=/)>|<(?i:img|input|wbr){_ATTRIBUTES}>"),
    (OPEN, rf"<[A-Za-z\d][\w:.-]*+{_ATTRIBUTES}>"),
    (CLOSE, r"</[A-Za-z\d][\w:.-]*+\s*+>"),
    (OPEN, r"!?\[(?=[^\[\]]*+\]\([^\s()])"),  # Markdown's links
    (CLOSE, r"""\]\((?:[^\s()]|\([^\s()]*+\))++(?: "[^"]{0,500}+")?\)"""),
    (WORD, rf"(?<![A-Za-z])(?i:[a-z][a-z\d+]{{1,20}}://|www\.(?=\w)|mailto:){_LINK}"),
    (WORD, rf"(?<!{_NAME}|[.+%-])(?:{_NAME}|[.+%-])++@(?:{_NAME}|-)++(?:\.(?:{_NAME}|-)++)+"),
    (POSITIONAL, r"\{(?::[^{}\s]*+)?\}|(?<![\d%])%[-+#0]?\d*+(?:\.\d+)?(?:ll?|h|z)?[sdifuxXegc@](?![a-z]{3})"),
    (WORD, r"[$%#]?\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\}"),
    (WORD, r"%(?:\d+\$|\(\w+\))[-+#0]?\d*+(?:\.\d+)?l{0,2}[a-zX@]|%[A-Z_]{2,}%|(?<!\d)%\d\b|%%|\$[A-Za-z_]\w++"),
    (
        WORD,
        rf"""(?:(?<![A-Za-z])[A-Za-z]:\\|\\\\){_FOLDERS}[^\s<>"，。、；]*(?<![.,;:!?)'’”])""",
    ),
    (BREAK, r"\\[nt]|\t"),
    (
        WORD,
        r"(?<![\w/.~])(?:~|\.{1,2})?/[\w.@+~*-][\w.@+~*/-]*(?<!\.)",
    ),
    (
        WORD,
        rf"(?<!{_NAME}|[./\\-])(?:{_NAME}|[./\\-]){{1,200}}(?<![./])\.(?:{SUFFIXES})(?!{_NAME})(?:[/?](?=\w){_LINK})?",
    ),
    (HANDLE, rf"(?<!{_NAME})@{_NAME}++(?:[.@-]{_NAME}++)*+"),
    (HASHTAG, r"(?<![\w&#])#\w++"),
    (APOSTROPHE, r"(?<=\p{L})&(?:#0?39|#x27|apos|rsquo);(?=\p{L})"),
    (WORD, r"(?<![\w-])--[a-z][\w-]*+|&(?:[A-Za-z]{2,8}|#x?[\dA-Fa-f]{1,6});"),  # an option, an entity
    (WORD, rf"(?<!{_NAME})(?:_*+[A-Za-z\d]++(?:_++[A-Za-z\d]++)++_*+|__[a-z]++__)"),  # an identifier
    (WORD, rf"(?<![A-Za-z\d+/=_-])(?=[A-Za-z\d+/=_-]{{{LONGEST_WORD}}})[A-Za-z\d+/=_-]++"),
    (OPEN, r"(?<![\w*~])(?:\*{1,3}(?=[^\s*][^*]*+\*)|_{1,2}(?=[^\s_][^_]*+_)|~~(?=[^\s~][^~]*+~~))"),  # emphasis
    (CLOSE, r"(?<=[^\s*_~])(?:\*{1,3}|_{1,2}|~~)(?![\w*~])"),
    (SIGN, rf"(?:(?:{_EMOJI})[\ufe0e\ufe0f\u200d\U000e0020-\U000e007f]*+)++|{KINDS}"),
    (SIGN, r"(?<!\S)(?:[:;]-?[()DP]|<3|:[a-z_]{2,30}:)(?!\S)"),
]
# Most sentences have none of these, and are spared the search.
SUSPECT = regex.compile(
    rf"""[^\p{{L}}\p{{M}}\d ,.!?'"():;‘’“”„«»–—…£€。，、？！-]|\.\w|[:;]\S|--|[!-~]{{{LONGEST_WORD}}}|[\u2139\u20e3]"""
)


class Marked(NamedTuple):
    """A text with a kind's character in the place of each span."""

    text: str
    spans: tuple[str, ...] = ()

    @property
    def has_words(self) -> bool:
        return bool(LETTER.search(self.text))

    def restored(self) -> str:
        spans = iter(self.spans)
        return ANY_KIND.sub(lambda _: next(spans), self.text) if self.spans else self.text

    def cut(self, places: Iterable[int]) -> Iterator["Marked"]:
        """The parts between these ascending places."""
        used = 0
        for start, end in itertools.pairwise([0, *places, len(self.text)]):
            count = len(ANY_KIND.findall(self.text, start, end)) if self.spans else 0
            yield Marked(self.text[start:end], self.spans[used : used + count])
            used += count

    def stripped(self) -> "Marked":
        return Marked(self.text.strip(), self.spans)


@functools.cache
def span_pattern() -> regex.Pattern[str]:
    """On first use, since compiling takes a tenth of a second."""
    return regex.compile("|".join(f"(?P<p{n}>{pattern})" for n, (_, pattern) in enumerate(PATTERNS)), regex.V1)


def mark_spans(text: str) -> Marked:
    spans = []

    def take(match: regex.Match[str]) -> str:
        kind = PATTERNS[int(str(match.lastgroup)[1:])][0]
        if kind != APOSTROPHE:
            spans.append(match[0])
        return kind

    return Marked(span_pattern().sub(take, text) if SUSPECT.search(text) else text, tuple(spans))


def without_spans(text: str) -> str:
    marked = mark_spans(text)
    return " ".join(ANY_KIND.sub(" ", marked.text).split()) if marked.spans else text
