"""What each kind of contrast does to real translations. `--validation` uses lines that no test scores."""

import argparse
import logging
import shlex
import tempfile
from pathlib import Path

from commands import searched
from real_data import CAPTIONS, NEWS, paths, read

from benchmarks import FIXTURES
from fairseq_ext import Translator
from fairseq_ext.evaluation.corpus import Corpus, Text
from fairseq_ext.evaluation.scoring import ScoreOptions, score

SOURCE, AMATEUR = "--source-contrast 0.7", "--amateur amateur.pt"
REAL_SOURCES = f"{SOURCE} --contrast-source-file input.txt"
AMATEURS = [AMATEUR, "--amateur decoder-only", "--amateur attention-scale:0.25", "--amateur early-exit:2"]
LANGUAGE = "--language-contrast {} --contrast-langs en".format
BOTH = f"{SOURCE} {LANGUAGE(0.1)}"
EVERY_KIND = [SOURCE, LANGUAGE(0.1), BOTH, *AMATEURS, f"{BOTH} {AMATEUR}"]
SETTINGS = {
    ("member-a", CAPTIONS, "de-fr"): [*EVERY_KIND, LANGUAGE(0.9), LANGUAGE(1)],
    ("member-a", NEWS, "en-de"): [*EVERY_KIND, REAL_SOURCES, f"{SOURCE} {AMATEUR}"],
    ("member-a", CAPTIONS, "en-de"): [*EVERY_KIND, REAL_SOURCES],
    ("lowres-fr", CAPTIONS, "en-de"): [SOURCE, REAL_SOURCES],
}
VALIDATION = {CAPTIONS: ("multi30k/val", slice(500)), NEWS: (NEWS, slice(200, 600))}


def rows(model: str, sources: Text, references: Text, methods: list[str], folder: Path) -> list[str]:
    (folder / "input.txt").write_text("\n".join(sources.lines))
    files = {"input.txt": str(folder / "input.txt"), "amateur.pt": paths(FIXTURES, "amateur")}
    common = ["--path", paths(FIXTURES, model), "-s", sources.name, "-t", references.name, "--max-len-b", "100"]
    outputs = []
    for method in methods:
        translator = Translator.from_flags(
            [*common, "--early-stop", "--no-fast", *(files.get(word, word) for word in shlex.split(method))]
        )
        outputs.append(Text(f"`{method}`" if method else "plain", searched(translator, sources.lines)))
    options = ScoreOptions(source_lang=sources.name, target_lang=references.name, resamples=0)
    return [
        f"| {r.name} | {r.measures['chrf'].score:.2f} | {len(r.off_target)} | {len(r.chrf_below[10])} "
        f"| {len(r.oscillating)} | {len(r.tng)} |"
        for r in score(Corpus(sources, outputs, references), options)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--only", metavar="FLAGS", help="one setting beside plain decoding, such as tune's")
    flags = parser.parse_args()
    logging.disable(logging.INFO)
    for (model, corpus, pair), methods in SETTINGS.items():
        print(f"\n`{model}`, {pair} {'news' if corpus == NEWS else 'captions'}:\n")
        print("| flags | chrF2 | off-target | chrF2 < 10 | oscillating | TNG |\n|---|---|---|---|---|---|")
        corpus, lines = VALIDATION[corpus] if flags.validation else (corpus, slice(200))
        sources, references = (Text(code, read(FIXTURES, corpus, code, lines)) for code in pair.split("-"))
        with tempfile.TemporaryDirectory() as folder:
            chosen = ["", *([flags.only] if flags.only else methods)]
            print(*rows(model, sources, references, chosen, Path(folder)), sep="\n", flush=True)


if __name__ == "__main__":
    main()
