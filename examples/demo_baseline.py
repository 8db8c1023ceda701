"""The demo's baseline: T5 through transformers alone, with the model's own settings for English to German.

It translates each line whole, and then again sentence by sentence, as a careful user would.
"""

import functools
import sys
from pathlib import Path

import sentencex
import transformers


def main(name: str, source: str, by_line: str, by_sentence: str) -> None:
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    settings = dict(model.config.task_specific_params["translation_en_to_de"])
    prefix = settings.pop("prefix")

    @functools.cache
    def translate(text: str) -> str:
        if not text:
            return ""
        tokens = model.generate(**tokenizer(prefix + text, return_tensors="pt"), **settings)
        return tokenizer.decode(tokens[0], skip_special_tokens=True)

    lines = Path(source).read_text("utf-8").splitlines()
    Path(by_line).write_text("".join(f"{translate(line)}\n" for line in lines), "utf-8")
    split = (" ".join(translate(each.strip()) for each in sentencex.segment("en", line)) for line in lines)
    Path(by_sentence).write_text("".join(f"{line}\n" for line in split), "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
