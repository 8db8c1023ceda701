"""What each kind of contrast does to real translations. `--validation` uses lines that no test scores."""

import argparse
import logging
import tempfile
from pathlib import Path

import sacrebleu
from commands import best, generate
from py3langid.langid import MODEL_FILE, LanguageIdentifier
from real_data import CAPTIONS, NEWS, TASK, paths, prepare, read

from benchmarks import FIXTURES

SOURCE = ["--source-contrast 0.7", "--source-contrast 0.7 --contrast-source-file {input}"]
AMATEUR = "--amateur {amateur}"
SETTINGS = {
    ("member-a", CAPTIONS, "de-fr"): [f"--language-contrast {theta} --contrast-langs en" for theta in (0.1, 0.9, 1)],
    ("member-a", NEWS, "en-de"): [*SOURCE, AMATEUR, f"{SOURCE[0]} {AMATEUR}"],
    ("member-a", CAPTIONS, "en-de"): SOURCE,
    ("lowres-fr", CAPTIONS, "en-de"): SOURCE,
}
VALIDATION = {CAPTIONS: ("multi30k/val", slice(500)), NEWS: (NEWS, slice(200, 600))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--validation", action="store_true")
    validation = parser.parse_args().validation
    logging.disable(logging.INFO)
    identifier = LanguageIdentifier.from_model_file(MODEL_FILE)
    identifier.set_languages(["en", "de", "fr", "cs"])
    print("| model, text | flags | chrF2 | off-target | chrF2 < 10 |\n|---|---|---|---|---|")
    for (model, corpus, pair), methods in SETTINGS.items():
        title = f"`{model}`, {pair} {'news' if corpus == NEWS else 'captions'}"
        corpus, lines = VALIDATION[corpus] if validation else (corpus, slice(200))
        source, target = pair.split("-")
        references = read(FIXTURES, corpus, target, lines)
        with tempfile.TemporaryDirectory() as folder:
            flags = f"{prepare(FIXTURES, Path(folder), corpus, pair, lines)} --task ext_{TASK} --max-len-b 100"
            files = {"input": f"{folder}/test.{source}", "amateur": paths(FIXTURES, "amateur")}
            for method in ["", *methods]:
                output = best(generate(f"{flags} --path {paths(FIXTURES, model)} {method.format(**files)}"))
                chrf = sacrebleu.corpus_chrf(output, [references]).score
                off_target = sum(identifier.classify(line)[0] != target for line in output)
                low = sum(sacrebleu.sentence_chrf(a, [b]).score < 10 for a, b in zip(output, references, strict=True))
                shown = f"`{method.format(input='INPUT', amateur='amateur.pt')}`" if method else "none"
                print(f"| {'' if method else title} | {shown} | {chrf:.2f} | {off_target} | {low} |", flush=True)


if __name__ == "__main__":
    main()
