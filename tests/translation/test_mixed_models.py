"""Models of several vocabularies in one `Translator`, and consensus among one model's candidates."""

import shutil

import numpy as np
import pytest
import sacrebleu
from commands import ext
from tiny_hub import ENGLISH, GERMAN

from fairseq_ext import InputError, Translator

SHORT = {"beam": 3, "max_len_b": 10}
CONSENSUS_ALONE = {"risk_weight": 0, "score_weight": 0}


@pytest.fixture
def mixed(toy, hub):
    return [toy.model(), hub("t5")[0], toy.model(task="m2m"), toy.model("lstm"), hub("llama")[0], hub("t5-gated")[0]]


def test_models_are_grouped_by_vocabulary(mixed, toy):
    translator, lines = Translator(mixed, "en", "de", **SHORT), toy.lines("en")[:4]
    assert translator.groups() == [[0, 3], [1, 5], [2], [4]]
    groups = [Translator([mixed[place] for place in places], "en", "de", **SHORT) for places in translator.groups()]
    offered = [group.candidates(lines, 3) for group in groups]
    for row, candidates in enumerate(translator.candidates(lines, 3)):
        assert {each.text for each in candidates} <= {each.text for own in offered for each in own[row]}
    assert translator.translate(lines) == [best.text for best, *_ in translator.candidates(lines, 2)]
    scores = np.mean([group.score(lines, lines) for group in groups], axis=0)
    assert translator.score(lines, lines) == pytest.approx(scores, abs=1e-5)
    alone = translator.with_method(ensemble_weights=[1, 0, 0, 3, 0, 0])
    assert alone.translate(lines) == groups[0].with_method(ensemble_weights=[1, 3]).translate(lines)


def test_one_model_chooses_by_consensus_as_a_slow_formula_does(toy):
    metric, lines = sacrebleu.CHRF(beta=1), toy.lines("en")
    chosen = Translator(toy.model(), candidates=6, **CONSENSUS_ALONE).translate(lines)
    assert chosen != Translator(toy.model(), beam=6).translate(lines)
    for text, beam in zip(chosen, Translator(toy.model()).candidates(lines, 6), strict=True):
        votes = [max(1 - each.risk, 0.01) for each in beam]
        merits = {
            each.text: np.average([metric.sentence_score(each.text, [x.text]).score for x in beam], weights=votes)
            for each in beam
        }
        assert merits[text] == pytest.approx(max(merits.values()), abs=0.01)


def test_each_flag_goes_to_the_models_that_it_is_for(toy, hub, tmp_path):
    (tmp_path / "examples").write_text(f"{ENGLISH[0]}\t{GERMAN[0]}\n")
    paths = [shutil.copy(toy.model(), tmp_path), hub("t5")[0], hub("llama")[0]]
    own = [{"data": toy.data, "amateur": toy.model("small")}, {}, {"prompt_examples": tmp_path / "examples"}]
    translator = Translator(paths, "en", "de", **SHORT, **own[0], **own[2])
    for path, keywords, weights in zip(paths, own, np.eye(3), strict=True):
        expected = Translator(path, "en", "de", **SHORT, **keywords).translate("w1 w2")
        assert translator.with_method(ensemble_weights=weights.tolist()).translate("w1 w2") == expected


def test_a_document_through_the_command(mixed, tmp_path):
    (tmp_path / "in").write_text("# w1 w2\n\n- w3 https://example.org\n```\nw1\n```\n")
    flags = f"--path {':'.join(map(str, mixed))} -s en -t de --max-len-b 10 --contrast-when flagged"
    heading, blank, item, *code = ext(f"translate {flags} -i {tmp_path}/in").splitlines()
    assert heading.startswith("# ") and not blank and "https://example.org" in item and code == ["```", "w1", "```"]


def test_what_needs_one_vocabulary_is_refused(toy, hub, tmp_path):
    with pytest.raises(InputError, match="takes one vocabulary"):
        Translator([toy.model(), hub("t5")[0]], "en", "de", save_soft_targets=tmp_path / "store")
    with pytest.raises(InputError, match="vocabularies differ"):
        Translator([toy.model(), toy.model(task="m2m")], "en", "de", amateur=hub("t5")[0])
    assert not (tmp_path / "store").exists()
