"""Raw text in files."""

from tiny_hub import ENGLISH, GERMAN


def write_corpus(folder, english=ENGLISH, german=GERMAN):
    for language, lines in (("en", english), ("de", german)):
        (folder / f"text.{language}").write_text("\n".join(lines) + "\n")
    return f"{folder}/text"
