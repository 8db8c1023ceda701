"""Ways in which people and their editors save the same text."""

import unicodedata

FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: f"\ufeff{text}",
    "no last newline": lambda text: text.removesuffix("\n"),
    "trailing spaces": lambda text: text.replace("\n", " \t\n"),
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "line separators": lambda text: text.replace(" ", "\u2028"),
    "next lines": lambda text: text.replace(" ", "\x85"),
    "form feeds": lambda text: text.replace(" ", "\f"),
    "lone carriage returns": lambda text: text.replace(" ", "\r"),
}
