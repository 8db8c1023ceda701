"""Real checkpoints on real text."""

import pytest
import sacrebleu
from commands import best, generate
from py3langid.langid import MODEL_FILE, LanguageIdentifier
from real_data import CAPTIONS, NEWS, TASK, paths, prepare, read

FIRST = slice(200)


@pytest.mark.parametrize("members", [["member-a"], ["member-a", "member-b", "member-c"], ["lowres-fr", "amateur"]])
def test_plain_decoding_equals_stock(fixtures, members, tmp_path):
    flags = f"{prepare(fixtures, tmp_path, CAPTIONS, 'en-de', FIRST)} --path {paths(fixtures, *members)}"
    ours, stock = (generate(f"{flags} --task {prefix}{TASK}") for prefix in ("ext_", ""))
    same = [
        (line, other)
        for (line,), (other,) in zip(ours.values(), stock.values(), strict=True)
        if line.text == other.text
    ]
    assert len(same) >= 0.995 * len(stock)
    for line, other in same:
        assert [line.score, *line.token_scores] == pytest.approx([other.score, *other.token_scores], abs=1e-3)


def decoder(fixtures, folder, corpus, pair):
    flags = f"{prepare(fixtures, folder, corpus, pair, FIRST)} --task ext_{TASK} --max-len-b 100"
    return lambda method: best(generate(f"{flags} --path {paths(fixtures, 'member-a')} {method}"))


def test_language_contrast_stops_off_target_output(fixtures, tmp_path):
    identifier = LanguageIdentifier.from_model_file(MODEL_FILE)
    identifier.set_languages(["en", "de", "fr", "cs"])
    decode = decoder(fixtures, tmp_path, CAPTIONS, "de-fr")
    plain, contrasted = (
        sum(identifier.classify(line)[0] != "fr" for line in decode(method))
        for method in ("", "--language-contrast 1 --contrast-langs en")
    )
    assert plain >= 190 and contrasted <= 10


def test_source_contrast_stops_hallucinations(fixtures, tmp_path):
    references = read(fixtures, NEWS, "de", FIRST)
    outputs = list(map(decoder(fixtures, tmp_path, NEWS, "en-de"), ("", "--source-contrast 0.7")))
    plain, contrasted = (sacrebleu.corpus_chrf(lines, [references]).score for lines in outputs)
    assert contrasted >= plain + 1.8
    plain, contrasted = (
        sum(
            sacrebleu.sentence_chrf(line, [reference]).score < 10
            for line, reference in zip(lines, references, strict=True)
        )
        for lines in outputs
    )
    assert contrasted <= plain / 2
