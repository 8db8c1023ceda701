"""Combines real systems' translations of WMT24's sentences, and scores the paragraphs that they make.

python -m benchmarks.combine [--similarity-model NAME]

Weights are learnt on the odd paragraphs for the even ones, and the other way round.
"""

import argparse
from collections.abc import Sequence

from real_data import read
from sacrebleu.metrics import BLEU, CHRF

from benchmarks import FIXTURES
from fairseq_ext.evaluation.corpus import Corpus, Text
from fairseq_ext.judging.choosing import DEFAULT_COEFFICIENTS, Weighting
from fairseq_ext.judging.judge import load_judge
from fairseq_ext.pipelines.combination import combine, learn

STRONG, WEAK = ("nllb-3.3b", "marian", "tower-7b"), ("nllb-600m", "m2m100-418m", "llama-3.2-1b")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--similarity-model", metavar="NAME")
    judge = load_judge("en", "de", parser.parse_args().similarity_model)
    sources, references = (read(FIXTURES, "wmt24/paragraphs", code) for code in ("en", "de"))
    places = list(map(int, read(FIXTURES, "wmt24/sentences", "paragraph")))
    places = [place - min(places) for place in places]

    def paragraphs(sentences: Sequence[str]) -> list[str]:
        parts: list[list[str]] = [[] for _ in references]
        for place, sentence in zip(places, sentences, strict=True):
            parts[place].append(sentence)
        return list(map(" ".join, parts))

    def show(title: str, lines: Sequence[str]) -> None:
        scores = [
            metric.corpus_score(lines[half], [references[half]]).score
            for half in (slice(None), slice(1, None, 2))
            for metric in (CHRF(), BLEU())
        ]
        print(f"| {title} | {' | '.join(f'{score:.2f}' for score in scores)} |", flush=True)

    def chosen(corpus: Corpus, weighting: Weighting) -> list[str]:
        return paragraphs([each.text for each in combine(corpus, judge, weighting)])

    for names in (STRONG, WEAK):
        systems = [Text(name, read(FIXTURES, f"wmt24/{name}", "de")) for name in names]
        corpus = Corpus(Text("source", read(FIXTURES, "wmt24/sentences", "en")), systems)
        print("| system | chrF2 | BLEU | chrF2, even paragraphs | BLEU, even paragraphs |\n|---|---|---|---|---|")
        for system in systems:
            show(system.name, paragraphs(system.lines))
        show("equal weights", chosen(corpus, Weighting((1,) * len(names), DEFAULT_COEFFICIENTS)))
        lines = [""] * len(references)
        for tuned, tested in ((slice(0, None, 2), slice(1, None, 2)), (slice(1, None, 2), slice(0, None, 2))):
            outputs = [Text(system.name, paragraphs(system.lines)[tuned]) for system in systems]
            learnt = learn(Corpus(Text("", sources[tuned]), outputs, Text("", references[tuned])), judge)
            lines[tested] = chosen(corpus, learnt.weighting)[tested]
            print(f"learnt: {learnt.weighting}, gain {learnt.gain:.2f} ± {learnt.standard_error:.2f}")
        show("learnt weights", lines)


if __name__ == "__main__":
    main()
