"""Every method against the slow implementation of the rule."""

import math

import pytest
import slow_rule
from commands import Core, assert_same, best, generate, interactive
from slow_rule import SlowRule

OTHERS = ["w40 w41 w1 w42", "w7 w43"]
SEARCH = "--beam 3 --max-len-b 25"


def members(toy, task, *architectures, weights=None):
    paths = [toy.model(architecture, task) for architecture in architectures]
    loaded = [slow_rule.load(toy.flags(task), path) for path in paths]
    cast = [(model, task, weight) for (model, _), weight in zip(loaded, weights or [1] * len(paths), strict=True)]
    return f"--path {':'.join(paths)}", loaded[0][1], cast


def pool(tmp_path, lines):
    (tmp_path / "pool.txt").write_text("\n".join(lines))
    return f"--contrast-source-file {tmp_path}/pool.txt --contrast-sources {len(lines)}"


def through_the_core(toy, task, flags, pair, score):
    core, lines = Core(f"{flags} -s {pair[0]} -t {pair[1]} {SEARCH}"), toy.lines(pair[0])
    return [core.decode(lines), core.decode(lines, toy.lines(pair[1]))] if score else [core.decode(lines)]


def through_the_task(toy, task, flags, pair, score):
    modes = [f"{SEARCH} --nbest 3", "--score-reference"] if score else [f"{SEARCH} --nbest 3"]
    return [generate(f"{toy.flags(task, '-'.join(pair))} {flags} {mode}") for mode in modes]


def check(toy, task, flags, rule, way=through_the_core):
    """The scores of what the search finds, and of the references."""
    closing = f"</s> [{rule.pair[1]}]" if task == "mbart" else "</s>"
    results = way(toy, task, f"{flags} --batch-size 5", rule.pair, score=rule.temperature == 1)
    checked = 0
    for found in results:
        for source, lines in zip(toy.lines(rule.pair[0]), found.values(), strict=True):
            for line in lines:
                line.text = line.text.removeprefix(f"__{rule.pair[1]}__ ")  # a reference keeps its tag
                tokens, scores = rule.ids(f"{line.text} {closing}"), line.token_scores[task == "m2m" :]
                if len(line.token_scores) > 25:  # the end was forced, and mBART's </s> may not have come
                    tokens, scores = rule.ids(line.text), scores[:-1]
                if len(tokens) == len(scores):  # else the text hides a special token
                    rule.assert_scores(source, tokens, scores)
                    checked += 1
    assert checked >= 12 * len(results)


@pytest.mark.parametrize("mode", ["prob", "logprob"])
def test_weighted_ensemble_of_different_architectures(toy, mode):
    path, words, cast = members(toy, "bilingual", "pre-norm", "small", "lstm", weights=[3, 1, 2])
    flags = f"{path} --ensemble-mode {mode} --ensemble-weights 3,1,2 --temperature 1.3"
    check(toy, "bilingual", flags, SlowRule(words, cast, mode=mode, temperature=1.3))


@pytest.mark.parametrize("architecture", ["post-norm", "lstm"])
@pytest.mark.parametrize("count", [1, 2])
def test_source_contrast(toy, architecture, count, tmp_path):
    path, words, cast = members(toy, "bilingual", architecture)
    rule = SlowRule(words, cast, source_weight=0.7, other_sources=OTHERS[:count])
    check(toy, "bilingual", f"{path} --source-contrast 0.7 {pool(tmp_path, OTHERS[:count])}", rule)


def test_unknown_words_stand_in_for_other_sources(toy):
    path, words, cast = members(toy, "m2m", "pre-norm")
    rule = SlowRule(words, cast, source_weight=0.7, other_sources=["<unk>", "<unk> <unk>"])
    check(toy, "m2m", f"{path} --source-contrast 0.7 --contrast-sources 2", rule)


@pytest.mark.parametrize("task", ["m2m", "source-tag", "replacing"])
@pytest.mark.parametrize(("pair", "languages"), [(("de", "fr"), ["en", "de"]), (("de", "en"), ["de"])])
def test_language_contrast(toy, task, pair, languages):
    path, words, cast = members(toy, task, "pre-norm")
    rule = SlowRule(words, cast, pair, language_weight=0.4, languages=languages)
    check(toy, task, f"{path} --language-contrast 0.4", rule)


def test_mbart_contrast(toy, tmp_path):
    path, words, cast = members(toy, "mbart", "pre-norm")
    rule = SlowRule(words, cast, source_weight=0.3, other_sources=OTHERS, language_weight=0.2, languages=["en", "fr"])
    flags = f"{path} --source-contrast 0.3 {pool(tmp_path, OTHERS)} --language-contrast 0.2 --contrast-langs src,fra,DE"
    check(toy, "mbart", flags, rule, through_the_task)


@pytest.mark.parametrize("architecture", ["pre-norm", "post-norm", "projected"])
@pytest.mark.parametrize("spec", ["decoder-only", "attention-scale:0.25", "early-exit:1"])
def test_the_model_as_its_own_amateur(toy, architecture, spec):
    path, words, cast = members(toy, "bilingual", architecture)
    amateurs = [(slow_rule.weaken(model, spec), *rest) for model, *rest in cast]
    rule = SlowRule(words, cast, amateurs=amateurs, beta=0.3, alpha=0.01)
    check(toy, "bilingual", f"{path} --amateur {spec} --amateur-beta 0.3", rule)


@pytest.mark.parametrize(
    ("flags", "settings", "way"),
    [
        ("", {"alpha": 0.01}, through_the_core),
        ("--amateur-weight 0.2 --plausibility 0.1", {"gamma": 0.2, "alpha": 0.1}, through_the_task),
    ],
)
def test_amateur_checkpoint_keeps_its_own_tags(toy, flags, settings, way):
    path, words, cast = members(toy, "m2m", "pre-norm")
    rule = SlowRule(words, cast, amateurs=members(toy, "source-tag", "pre-norm")[2], **settings)
    check(toy, "m2m", f"{path} --amateur {toy.model(task='source-tag')} {flags}", rule, way)


@pytest.mark.parametrize("way", [through_the_core, through_the_task])
@pytest.mark.parametrize("mode", ["prob", "logprob"])
def test_everything_over_members_with_different_tags(toy, mode, way, tmp_path):
    path, words, cast = members(toy, "m2m", "pre-norm", weights=[2])
    cast += members(toy, "source-tag", "pre-norm")[2]
    amateurs = [(slow_rule.weaken(model, "early-exit:1"), *rest) for model, *rest in cast]
    rule = SlowRule(words, cast, ("en", "de"), mode, 1, 0.4, OTHERS, 0.3, ["en"], amateurs, alpha=0.01)
    flags = (
        f"{path}:{toy.model(task='source-tag')} --ensemble-weights 2,1 --ensemble-mode {mode} --source-contrast 0.4 "
        f"{pool(tmp_path, OTHERS)} --language-contrast 0.3 --amateur early-exit:1"
    )
    check(toy, "m2m", flags, rule, way)


@pytest.mark.parametrize(("weight", "alpha"), [(0.6, 0.0), (1.0, 0.3), (1.0, 1.0)])
def test_search_finds_what_a_slow_search_finds(toy, weight, alpha, tmp_path):
    """The higher settings leave steps without a possible token."""
    path, words, cast = members(toy, "bilingual", "pre-norm", "small")
    rule = SlowRule(words, cast, source_weight=weight, other_sources=OTHERS[:1], alpha=alpha)
    flags = f"{path} --source-contrast {weight} --plausibility {alpha} {pool(tmp_path, OTHERS[:1])}"
    found = Core(f"{flags} --beam 3 --max-len-b 7").decode(toy.lines("en"))
    assert best(found) == [rule.search(line, beam=3, longest=7) for line in toy.lines("en")]


def test_forced_tokens_score_log_p(toy):
    flags = f"--path {toy.model(task='m2m')} -s en -t de --max-len-b 2"
    contrast = "--source-contrast 0.5 --language-contrast 0.5 --amateur decoder-only"
    firsts = [line.split()[0] for line in toy.lines("de")]  # with the tag, they fill the limit
    plain, contrasted = (Core(f"{flags} {own}").decode(toy.lines("en"), prefixes=firsts) for own in ("", contrast))
    assert best(plain) == firsts
    assert_same(contrasted, plain)


def test_a_member_of_weight_zero_is_left_out(toy):
    both = Core(f"--path {toy.model('small')}:{toy.model()} --ensemble-weights 0,3")
    assert_same(both.decode(toy.lines("en")), Core(f"--path {toy.model()}").decode(toy.lines("en")))


def test_sampling_draws_only_possible_tokens(toy, tmp_path):
    path, words, cast = members(toy, "bilingual", "pre-norm")
    rule = SlowRule(words, cast, source_weight=0.5, other_sources=OTHERS)
    flags = f"{path} --source-contrast 0.5 {pool(tmp_path, OTHERS)} --sampling --sampling-topp 0.9"
    for source, lines in zip(toy.lines("en"), Core(flags).decode(toy.lines("en")).values(), strict=True):
        assert len(lines) == 5
        for line in lines:
            assert math.isfinite(line.score)
            rule.assert_scores(source, rule.ids(f"{line.text} </s>")[:200], line.token_scores[:200])


def test_constraints_hold_under_contrast(toy, tmp_path):
    flags = f"{toy.flags('m2m')} --path {toy.model(task='m2m')} --constraints --amateur decoder-only"
    found = interactive(f"{flags} --plausibility 0.5", [f"{line}\tw97" for line in toy.lines("en")], tmp_path)
    assert all("w97" in text.split() for text in best(found))


def test_a_command_without_tag_flags_takes_the_checkpoints(toy):
    flags = f"{toy.flags('m2m')} --path {toy.model(task='m2m')}"
    assert best(generate(flags.replace("--encoder-langtok src --decoder-langtok", ""))) == best(generate(flags))
