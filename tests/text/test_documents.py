"""Sentences, layout, spans and stand-ins, without a model. The text is model-written."""

import random
import re

import pytest
import sentencex
from spanned_text import lost_spans, with_spans

from fairseq_ext.judging.judge import Judge
from fairseq_ext.text.answers import translation_in
from fairseq_ext.text.documents import LONGEST_CODE_BLOCK, join_line, sentences_of, split_line, with_code_blocks
from fairseq_ext.text.sentences import join_sentences, split_to_fit
from fairseq_ext.text.spans import Marked, mark_spans, span_pattern
from fairseq_ext.text.stand_ins import BRACKETS, NAMES, NUMBERS, Disguise, without_edges


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("en", ["We thanked Prof. Miller and Ms. Roe.", "It opens on Sept. 14 and costs approx. 30 euros."]),
        ("en", ["He is 42.", "She is 40.", "I saw Tom.", "30 people left."]),
        ("en", ["She leads the U.S. office, e.g. on Jan. 5.", "J. K. Lee has 3.5 kg. of it."]),
        ("en", ['"Stop!', "Go home.", 'Now," he said.', '"Why?" he asked.', "(One.", "Two.)"]),
        ("en", ["See example.com.", "Open https://a.org/x?q=Go.On!Now or `a. B`.", "The cake is hot. 😋", "Eat it."]),
        ("en", ["Great job 🎉", "We love it"]),
        ("en", ["i did this.", "then i did that"]),
        ("en", ["Steps: 1. Open it.", "2. Close it."]),
        ("en", ["<b>Stop.</b>", "<i>Go on.</i>"]),
        ("deu_Latn", ["Am 3. Mai kam er inkl. Hund.", "„Der 2. Versuch war z. B. gut.“", "Er ist 42.", "Sie nicht."]),
        ("fr", ["M. Dupont est là.", "« Quoi ? » dit-il.", "Oui !"]),
        ("cs", ["Přišel 3. května.", "Ano."]),
        ("zh", ["他来了。", "「为什么？」", "不知道。"]),
        ("hi", ["यह है।", "वह है।"]),
        ("src", ["A dog.", "A cat."]),
    ],
)
def test_sentence_ends(language, sentences):
    assert list(sentences_of([join_sentences(sentences)], language)) == sentences


@pytest.mark.parametrize("sentence", ["The dog of Dr. Lee sleeps.", "他来了。"])
def test_the_segmenter_reads_a_long_line_about_once_and_in_short_pieces(sentence, monkeypatch):
    lengths, segment = [], sentencex.get_sentence_boundaries
    monkeypatch.setattr(sentencex, "get_sentence_boundaries", lambda *x: lengths.append(len(x[1])) or segment(*x))
    line = join_sentences([sentence] * 3000)
    assert list(sentences_of([line], "en")) == [sentence] * 3000
    assert max(lengths) < 2000 and sum(lengths) < 1.5 * len(line)


@pytest.mark.parametrize("seed", range(40))
def test_splitting_loses_nothing_and_fits(seed):
    rng = random.Random(seed)
    parts = ["word", "Word", " ", " ", ". ", ", ", "。", "字", "! ", "x" * 40, "7", "é", "\t", "{a}", "<b>", '"', "<p>"]
    line, longest = "".join(rng.choices(parts, k=rng.randint(0, 200))), rng.randint(1, 60)
    cells = split_line(line, "en")
    sentences = [
        list(split_to_fit(each, lambda text: len(text) <= longest)) for cell in cells for each in cell.sentences
    ]
    assert all(len(part.text) <= longest for parts in sentences for part in parts)
    joined = join_line(cells, (join_sentences([part.restored() for part in parts]) for parts in sentences))
    assert joined.replace(" ", "") == line.replace(" ", "")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("  \t- [x] one. Two", "  \t- [x] (one.) (Two)"),
        ("## one", "## (one)"),
        ("> 12. one  ", "> 12. (one)  "),
        ("a) one\t\ttwo \t", "a) (one)\t\t(two)\t"),
        ("| one | two |", "| (one) | (two) |"),
        ("<li>one<br>two</li> ", "<li>(one)<br>(two)</li>"),
        ("one\\ntwo", "(one)\\n(two)"),
        ("\ufeffone\u00a0\u2028two\r", "(one two)"),
        ("-5 degrees", "(-5 degrees)"),
    ],
)
def test_layout_stays(line, expected):
    cells = split_line(line, "en")
    sentences = (each.restored() for cell in cells for each in cell.sentences)
    assert join_line(cells, (text and f"({text})" for text in sentences)) == expected


@pytest.mark.parametrize("read_ahead", [True, False])
def test_blocks_of_code(read_ahead):
    lines = ["a", "````md", "```", "b", "````", "c", "<script>", "d", "</SCRIPT>", "<pre>e</pre>", "```f``` g"]
    found = list(with_code_blocks(lines, read_ahead=read_ahead))
    assert [line for line, _ in found] == lines
    assert [line for line, is_code in found if not is_code] == ["a", "c", *lines[-2:]]


def test_a_fence_that_never_closes_hides_nothing():
    lines = ["```", *["text"] * LONGEST_CODE_BLOCK, "```"]
    assert list(with_code_blocks(lines)) == [(line, False) for line in lines]


@pytest.mark.parametrize(
    "span",
    [
        *(
            "https://example.org/a_(b)?x=1&y=2",
            "www.example.org",
            "example.co.uk/a",
            "a.b+c@example.org",
            "@a_b",
            "#tag",
        ),
        *("/etc/hosts", "~/a/b.txt", "../up", "src/main.py", r"C:\Program Files\a.exe", r"\\host\share", "`a. b`"),
        *("{name}", "{}", "{0:>4}", "{{x}}", "${x}", "{n, plural, one {# file} other {# files}}", "$HOME", "--force"),
        *("%s", "%5.2f", "%1$s", "%(x)s", "%PATH%", "&nbsp;", "user_id", "<img src='a>b.png'>", "<kbd>Ctrl C</kbd>"),
        *("❤️", "👍🏽", "👨‍👩‍👧", "🇩🇪", "1️⃣", "\ufdd0", "0123456789abcdef" * 6, "/cafe\u0301/menu"),
    ],
)
def test_spans(span):
    for form in ("See {} now", "See {}.", "See ({}), then", "见{}。"):
        assert mark_spans(form.format(span)).spans == (span,) or (form[0] == "见" and span[0] in "#/~.-")


@pytest.mark.parametrize(
    "text",
    [
        "and/or 5 km/h, 1/2",
        "50% sure, 100%sure",
        "a < b and c > d",
        "$5 or AT&T",
        "e.g. the U.S.",
        "2 * 3 * 4",
        "C# [sic]",
    ],
)
def test_prose_has_no_spans(text):
    assert mark_spans(text) == Marked(text)


@pytest.mark.parametrize("seed", range(5))
def test_the_quick_look_misses_no_span(seed):
    rng = random.Random(seed)
    for _ in range(2000):
        text = "".join(
            rng.choices(["a", "com", "www", "7", "\u2139", "\u20e3", *" ,.!?'\"():;’“…-"], k=rng.randint(1, 8))
        )
        assert bool(mark_spans(text).spans) == bool(span_pattern().search(text)), text


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("@ann @bob Look at this 🎉 #fun #sun", "Look at this"),
        ("<b><i>All of it</i></b>", "All of it"),
        ("Read more: https://a.org/b", "Read more:"),
        ("Ask @ann about https://a.org/b", "Ask Nike about Adidas"),
        ("Click <b>Save</b> or <i>{other}</i>.", 'Click "Save" or Nike.'),
        ("{first} {last} is {n}th at Nike.", "Adidas is Sony at Nike."),
        ("Replace <name> with 🐶 yours.", "Replace Nike with yours."),
        ("<b>H</b>ello there, don&#39;t go.", "Hello there, don't go."),
    ],
)
def test_what_the_model_reads(line, read):
    _, sentence, _ = without_edges(mark_spans(line))
    assert Disguise(sentence, NAMES, BRACKETS[0]).text == read


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("« Lire » Nike Adidas : Sony", "<b>Lire</b> %s %d : a.org/b"),
        ("Sony: NIKE Adidas „lesen“", "a.org/b: %s %d <b>lesen</b>"),
        ('"Lies" Adidas Nike Sony', None),  # %s and %d would swap their values
        ('"Lies" Nike Adidas', None),
        ('"Lies" Nike Nikes Adidas Sony', None),
        ('"Lies" Nike Adidas Sony-Seite', None),
        ("Lies Nike Adidas Sony", None),
    ],
)
def test_an_output_must_have_kept_everything(output, expected):
    disguise = Disguise(mark_spans("<b>Read</b> %s of %d at a.org/b"), NAMES, BRACKETS[0])
    is_whole = disguise.has_stand_ins(output) and disguise.has_brackets(output)
    assert (disguise.restored(output) if is_whole else None) == expected


def test_a_placeholder_keeps_its_order_inside_tags():
    disguise = Disguise(mark_spans("Move <b>%s</b> to %d now"), NAMES)
    assert disguise.has_stand_ins("Nike nach Adidas") and not disguise.has_stand_ins("Adidas von Nike")


@pytest.mark.parametrize(
    ("line", "output", "expected"),
    [
        ("I met <b>Anna</b> in Bonn.", "Gestern traf ich Anna in Bonn.", "Gestern traf ich <b>Anna</b> in Bonn."),
        ("Hello {name}, come in.", "Hallo, komm herein.", "Hallo {name}, komm herein."),
        ("Buy Acme™ (now 🎉)", "Kaufen Sie Acme (jetzt)", "Kaufen Sie Acme™ (jetzt 🎉)"),
        ("Open https://a.org/b now", "现在打开", "现在 https://a.org/b 打开"),
    ],
)
def test_the_fallback_goes_by_what_both_texts_have(line, output, expected):
    assert Disguise(mark_spans(line)).restored(output) == expected


@pytest.mark.parametrize("seed", range(20))
def test_spans_survive_whatever_a_model_writes(seed):
    rng = random.Random(seed)
    for _ in range(50):
        line, *spans = with_spans(rng, 'The old dog (ours) said "no" to 17 Nike shoes.', ["{a}", "🍀", "@b", "/c/d"])
        line = line.replace("<br/>", "so")  # which would end a cell
        spans[1][1] = [tag for tag in spans[1][1] if tag != "<br/>"]
        before, sentence, after = without_edges(mark_spans(line))
        disguise = Disguise(sentence, rng.choice([NAMES, NUMBERS, ()]), rng.choice([*BRACKETS, None]))
        words = re.findall(r"\w+|\S", disguise.text)
        shuffled, invented = rng.sample(words, len(words)), rng.choices(words, k=rng.randint(1, 20))
        assert disguise.has_stand_ins(disguise.text) and disguise.has_brackets(disguise.text), line
        for output in (disguise.text, *map(" ".join, (shuffled, invented))):
            if disguise.has_stand_ins(output) and disguise.has_brackets(output):
                assert not lost_spans(before + disguise.restored(output) + after, *spans), (line, output)
        copied = before + disguise.restored(disguise.text) + after
        assert copied.replace(" ", "") == line.replace(" ", "")


@pytest.mark.parametrize(
    ("source", "answer", "expected"),
    [
        ("Der Zug kommt.", 'This text translates to: "The train is coming."', "The train is coming."),
        ("Der Zug kommt.", "**English:** The train is coming.", "The train is coming."),
        ("Der Zug kommt.", "“The train is coming.” It is in the present tense.", "The train is coming."),
        ("Der Zug kommt.", "The train is coming. (Note: Zug can mean draught.)", "The train is coming."),
        ("Der Zug kommt.", "<think>A train, so.</think> The train is coming.", "The train is coming."),
        ("Der Zug kommt.", "Sure! Here is the sentence:", ""),
        ("Der Zug kommt.", "<think>", ""),
        ("Faust ist lang.", '"Faust" is long.', '"Faust" is long.'),
        ("„Komm!“, rief er.", '"Come!" he called.', '"Come!" he called.'),
        ("Übersetzung: fertig", "Translation: done", "Translation: done"),
        ("Komm. (Hinweis: bald)", "Come. (Note: soon)", "Come. (Note: soon)"),
        ("Englisch beginnt um 9.30 Uhr.", "English begins at 9:30.", "English begins at 9:30."),
        ("Englisch ist so, leicht.", "English is this: easy.", "English is this: easy."),
        ("Es regnet.", 'Translation: "It rains.', "It rains."),
        ("Er kommt um 9:30.", "This text is translated into English as:", ""),
    ],
)
def test_the_translation_in_an_answer(source, answer, expected):
    assert translation_in(answer, source, "English") == expected


@pytest.mark.parametrize(
    ("source", "output", "flags"),
    [
        ("The ferry leaves at noon and takes 45 cars.", "Die Fähre legt mittags ab und nimmt 45 Autos mit.", []),
        (
            "The ferry leaves at noon and takes 45 cars.",
            "Die Fähre legt mittags ab und nimmt 54 Autos mit.",
            ["numbers"],
        ),
        ("It costs 1500 euros at 10 pm.", "Es kostet um 22 Uhr 1.500 Euro.", []),
        ("The ferry leaves at noon and takes the cars to the island.", "Die Fähre legt ab.", ["too-short"]),
        ("Thanks.", "Das Hotel liegt ruhig und hat ein gutes Frühstück.", ["too-long"]),
        ("The ferry leaves at noon.", "The ferry leaves at noon.", ["copied"]),
        ("Acme Cloud", "Acme Cloud", []),
        (
            '"The roof was leaking badly again," said the owner of the small hotel by the lake.',
            '"The roof was leaking badly again", sagte der Besitzer des kleinen Hotels am See.',
            ["untranslated"],
        ),
        ("The team likes to watch Lord of the Flies.", "Das Team schaut sich gern Lord of the Flies an.", []),
    ],
)
def test_flags(source, output, flags):
    (verdict,) = Judge("en", "de").assess([source], [output])
    assert list(verdict.flags) == flags and (verdict.risk >= 0.5) == bool(flags)


@pytest.mark.parametrize("line", ["https://example.org/about/our-history", "#thinking #about #things @someone 🎉"])
def test_no_detector_flags_a_line_of_spans(line):
    (verdict,) = Judge("en", "de").assess([line], [line])
    assert not (verdict.flags or verdict.off_target)
