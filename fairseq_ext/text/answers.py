"""Takes the translation out of a language model's answer. Nothing is removed that the source has too."""

import regex

QUOTE = regex.compile('["“”„«»「」]')
REASONING = regex.compile(r"^<think>(?:.*?</think>|.*)\s*")
_FREE = '[^:"“„«]{{0,80}}'
_ANNOUNCING = r"translat|{language} (?:text|version|sentence)|\b(?:text|sentence) in(?:to)? {language}|is the sentence"
PREAMBLE = rf"(?i)^\W*(?:{{language}}|answer|{_FREE}(?:{_ANNOUNCING}){_FREE})\**:\**(?!\d)\s*"
NOTE = regex.compile(
    r"(?i)\s+[(\[*]*(?:notes?|explanation|(?:literal )?translation|literally):.*|\s+\((?:note|transl|lit\.).*"
)
QUOTED = regex.compile(r'["“„«「]\s*(.+?)\s*["”“»」](.*)')
BOLD = regex.compile(r"\*\*(.+)\*\*")


def translation_in(answer: str, source: str, language: str) -> str:
    """Empty if the answer has only begun. `language` is the target's English name."""
    if "<think>" not in source:
        answer = REASONING.sub("", answer)
    only_announces = answer.endswith(":") and not source.endswith((":", "："))
    if only_announces or answer.count(":") > source.count(":") + source.count("："):
        answer = regex.sub(PREAMBLE.format(language=regex.escape(language)), "", answer)
    if answer.count(":") + answer.count("(") > sum(map(source.count, ":：(（")):
        answer = NOTE.sub("", answer)
    if "**" not in source and (bold := BOLD.fullmatch(answer)):
        answer = bold[1]
    if (quoted := QUOTED.fullmatch(answer)) and not QUOTE.search(source):
        inside, rest = quoted.groups()
        # After a whole quoted sentence comes a comment. After a quoted name, the sentence goes on.
        is_whole = inside[-1] in ".!?。" or not regex.search(r"\w", rest)
        return inside + (rest if rest in (".", "!", "?") and inside[-1] not in ".!?" else "") if is_whole else answer
    is_unclosed = QUOTE.match(answer) and len(QUOTE.findall(answer)) == 1 and not QUOTE.search(source)
    return answer[1:].lstrip() if is_unclosed else answer
