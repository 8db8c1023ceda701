"""What `translate` gains and costs on documents and on sentences. Name some of the tables to make only those."""

import functools
import itertools
import logging
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median

import sacrebleu
from commands import searched, searcher_of
from hub_reference import SMOLLM, T5
from real_data import CAPTIONS, NEWS, paths, read
from spanned_text import lost_spans, with_spans

from benchmarks import FIXTURES
from benchmarks.subjects import exact_translator
from fairseq_ext.text.documents import split_line
from fairseq_ext.text.spans import mark_spans

MEMBER, LARGER = paths(FIXTURES, "member-a"), SMOLLM.replace("135M", "360M")
NAMES = {MEMBER: "`member-a`", T5: "`t5-small`", SMOLLM: "SmolLM2-135M", LARGER: "SmolLM2-360M"}
VALID = "multi30k/val"
Rows = Iterator[Sequence[object]]


def texts(corpus: str, pair: str = "en-de", lines: slice = slice(None)) -> list[list[str]]:
    return [read(FIXTURES, corpus, code, lines) for code in pair.split("-")]


def chrf(output: Sequence[str], references: Sequence[str]) -> str:
    return f"{sacrebleu.corpus_chrf(output, [references]).score:.2f}"


def bare(path: str, pair: str = "en-de") -> Callable[[Sequence[str]], list[str]]:
    """The control: the model alone on whole lines, with fairseq's search."""
    return functools.partial(searched, exact_translator(path, *pair.split("-"), early_stop=True, max_len_b=200))


def timed(work: Callable[[], list[str]]) -> tuple[list[str], float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def paragraphs() -> Rows:
    yield "model", "text", "whole lines", "`translate`", "given one sentence a line", "doubtful lines", "their chrF2"
    captions, references = texts(CAPTIONS)
    works = [
        (
            T5,
            "WMT24",
            *(read(FIXTURES, "wmt24/sentences", x) for x in ("en", "paragraph")),
            texts("wmt24/paragraphs")[1],
        ),
        (MEMBER, "captions in threes", captions, threes := [n // 3 for n in range(1000)], _joined(references, threes)),
    ]
    for path, name, sentences, numbers, references in works:
        sources = _joined(sentences, numbers)
        lines = list(exact_translator(path, "en", "de").report(sources))
        alone = _joined(exact_translator(path, "en", "de", no_split=True).translate(sentences), numbers)
        scores = [chrf(output, references) for output in (bare(path)(sources), [line.text for line in lines], alone)]
        doubtful = [(line.text, reference) for line, reference in zip(lines, references, strict=True) if line.flags]
        yield NAMES[path], name, *scores, f"{len(doubtful)} of {len(lines)}", chrf(*zip(*doubtful, strict=True))


def _joined(lines: Sequence[str], numbers: Sequence[object]) -> list[str]:
    groups = itertools.groupby(zip(numbers, lines, strict=True), key=lambda pair: pair[0])
    return [" ".join(line for _, line in group) for _, group in groups]


def sentences() -> Rows:
    yield "model", "text", "whole lines", "`translate`", "time"
    works = [(MEMBER, CAPTIONS, 1000, 9), (MEMBER, NEWS, 500, 5), (T5, CAPTIONS, 1000, 3), (T5, NEWS, 500, 3)]
    for path, corpus, count, rounds in works:
        sources, references = texts(corpus, lines=slice(count))
        ways = [functools.partial(way, sources) for way in (bare(path), exact_translator(path, "en", "de").translate)]
        runs = [list(map(timed, ways)) for _ in range(rounds)]
        ratio = median(ours[1] / theirs[1] for theirs, ours in runs)
        name = "captions" if corpus == CAPTIONS else "news"
        yield NAMES[path], f"{count:,} {name}", *(chrf(output, references) for output, _ in runs[0]), f"{ratio:.2f}×"


def spans() -> Rows:
    """WMT24's paragraphs of one sentence that have a span, and captions with random spans put in."""
    yield (
        "model",
        "text",
        "lines",
        "losing a span: whole lines",
        "`translate`",
        "fallback",
        "chrF2: whole lines",
        "`translate`",
    )
    rng = random.Random(1)
    real = [(a, b, mark_spans(a).spans) for a, b in zip(*texts("wmt24/paragraphs"), strict=True) if mark_spans(a).spans]
    for path, pair, count in ((T5, "en-de", 200), (MEMBER, "en-de", 200), (SMOLLM, "fr-en", 40)):
        readable = ["https://example.org/a?b=1", "@ann_lee", "#Friday", "/usr/bin", "`ls -l`", "{name}", "%1$s", "🍀"]
        made = [with_spans(rng, line, readable) for line in texts(CAPTIONS, pair, slice(count))[0]]
        works = [
            ("WMT24", "en-de", [(source, own, []) for source, _, own in real[:count]], [x[1] for x in real[:count]]),
            ("captions", pair, [each for each in made if mark_spans(each[0]).spans], None),
        ]
        for name, direction, given, references in works:
            sources = [source for source, _, _ in given]
            lines = list(exact_translator(path, *direction.split("-")).report(sources))
            # The control splits sentences too, so that only the protection differs.
            parts = [
                [x.restored() for cell in split_line(each, "en") for x in cell.sentences if x.text] for each in sources
            ]
            unprotected = iter(bare(path, direction)([part for own in parts for part in own]))
            outputs = [" ".join(next(unprotected) for _ in own) for own in parts], [line.text for line in lines]
            losses = [sum(map(_loses_a_span, output, given)) for output in outputs]
            scores = [chrf(output, references) if references else "" for output in outputs]
            yield NAMES[path], name, len(given), *losses, sum("span-guessed" in line.flags for line in lines), *scores


def _loses_a_span(output: str, given: tuple[str, Sequence[str], list[list[str]]]) -> bool:
    _, movable, in_order = given
    return any(output.count(span) < movable.count(span) for span in movable) or bool(lost_spans(output, [], in_order))


def stopping() -> Rows:
    yield "model", "text", "fairseq's rule", "the patient rule", "time"
    works = [
        (MEMBER, VALID, "en-de", slice(None)),
        (T5, VALID, "en-de", slice(500)),
        (T5, NEWS, "en-de", slice(700, 1000)),
        *((path, VALID, "fr-en", slice(80)) for path in (SMOLLM, LARGER)),
    ]
    for path, corpus, pair, lines in works:
        sources, references = texts(corpus, pair, lines)
        runs = []
        for rule in ("early_stop", "no_early_stop"):
            translator = exact_translator(path, *pair.split("-"), **{rule: True})
            runs.append(timed(functools.partial(translator.translate, sources)))
        name = f"{len(sources):,} {'captions' if corpus == VALID else 'news'}"
        yield NAMES[path], name, *(chrf(output, references) for output, _ in runs), f"{runs[1][1] / runs[0][1]:.2f}×"


def prompts() -> Rows:
    """The mean of three directions, greedily."""
    ask = "Translate this {source_lang} text into {target_lang}"
    choices = {
        "the default": {},
        "the request, with no answer begun": {
            "prompt_template": f"{ask}. Answer with the translation alone.\n{{source}}"
        },
        "`Translate this … into …:`": {"prompt_template": f"{ask}:\n{{source}}"},
        "`--no-chat-template`": {"no_chat_template": True},
    }
    works = [(VALID, "fr-en", slice(80)), (NEWS, "de-en", slice(900, 940)), (VALID, "en-fr", slice(100, 140))]
    yield "prompt", "135M", "with four examples", "360M", "with four examples"
    with tempfile.TemporaryDirectory() as folder:
        for _, pair, _ in works:
            examples = zip(*texts("multi30k/train", pair, slice(4)), strict=True)
            Path(folder, pair).write_text("".join(f"{a}\t{b}\n" for a, b in examples), "utf-8")
        for name, flags in choices.items():
            row = []
            for path, shots in itertools.product((SMOLLM, LARGER), (0, 4)):
                scores = []
                for corpus, pair, lines in works:
                    sources, references = texts(corpus, pair, lines)
                    examples = {"prompt_examples": Path(folder, pair), "prompt_shots": shots}
                    translator = exact_translator(
                        path, *pair.split("-"), beam=1, max_len_b=70, bf16=True, **examples, **flags
                    )
                    scores.append(float(chrf(translator.translate(sources), references)))
                row.append(f"{sum(scores) / len(scores):.1f}")
            yield name, *row


def references() -> Rows:
    """How human translations of news fare under SmolLM2's length limits."""
    yield "target", "over 200 tokens and twice the source", "over the fitted limit", "over four times that"
    for language in ("de", "cs", "hi", "ur", "bn", "ml"):
        translator = exact_translator(SMOLLM, "en", language)
        pairs = list(zip(*texts(NEWS, f"en-{language}", slice(500)), strict=True))
        sizes = [[len(searcher_of(translator).tokenizer.encode(text)) for text in pair] for pair in pairs]
        ratio = searcher_of(translator).tokenizer.length_ratio
        limits = [lambda n: max(200, 2 * n), *(lambda n, k=k, r=ratio: k * (r * n + 10) for k in (1, 4))]
        counts = [sum(b > limit(a) for a, b in sizes) for limit in limits]
        yield language, *(f"{count / len(pairs):.1%}" for count in counts)


def long_lines() -> Rows:
    yield "a line of", "seconds to split 100 kB", "1 MB"
    units = {
        "sentences": "The dog of Dr. Lee sleeps. ",
        "words": "word ",
        "Chinese sentences": "他来了。",
        "one letter": "ä",
    }
    sentences = exact_translator(MEMBER, "en", "de")
    for name, unit in {**units, "links and tags": "<b>See</b> https://a.org/b {x} "}.items():
        lines = (unit * (size // len(unit.encode())) for size in (100_000, 1_000_000))
        yield name, *(f"{timed(functools.partial(sentences._split, line))[1]:.2f}" for line in lines)


TABLES = {table.__name__: table for table in (paragraphs, sentences, spans, stopping, prompts, references, long_lines)}


def main() -> None:
    logging.disable(logging.WARNING)
    for name in sys.argv[1:] or TABLES:
        print(f"\n{name}\n")
        for number, row in enumerate(TABLES[name]()):
            print(f"| {' | '.join(map(str, row))} |" + ("" if number else f"\n|{'---|' * len(row)}"), flush=True)


if __name__ == "__main__":
    main()
