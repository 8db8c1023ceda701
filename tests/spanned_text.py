"""Model-written sentences with spans that must survive, and the check that they did. The benchmarks use this too."""

WORDLIKE = [
    *("https://example.org/a_b?x=1&y=%20#top", "www.example.com/path", "help.desk+de@example.co.uk", "@ann_lee"),
    *("#Friday", "/usr/local/bin", "~/notes.txt", r"C:\Users\me", "src/main.py", "`ls  -l`", "{name}", "{{x}}", "${x}"),
    *("%1$s", "%(x)s", "🍀", "👨‍👩‍👧", "🇩🇪", "北京", "Łódź", "≥", "<code>a < b</code>", "&copy;", "snake_case"),
]
ORDERED = ["%s", "%d", "%.2f"]
PAIRS = [("<b>", "</b>"), ('<a href="/x?a=1" title="Go on.">', "</a>"), ("<em>", "</em>"), ("[", "](http://a.org/b)")]
LONE_TAGS = ["<br/>", '<img src="a b.png"/>', "<x id='1'/>"]


def with_spans(rng, sentence, wordlike=WORDLIKE):
    """The sentence with some spans among its words; those that may move; and the runs that must stay in order."""
    words = sentence.split()
    movable, ordered = rng.sample(wordlike, rng.randint(0, 3)), rng.sample(ORDERED, rng.randint(0, 2))
    for span in [*movable, *ordered, *rng.sample(LONE_TAGS, rng.randint(0, 1))]:
        words.insert(rng.randint(0, len(words)), span)
    places = sorted(rng.sample(range(len(words)), min(len(words) // 2, rng.randint(0, 2)) * 2))
    for (first, last), pair in zip(zip(places[::2], places[1::2], strict=True), rng.sample(PAIRS, 2), strict=False):
        words[first], words[last] = pair[0] + words[first], words[last] + pair[1]
    line = " ".join(words)
    markup = [tag for tag in (*LONE_TAGS, *(tag for pair in PAIRS for tag in pair if tag != "[")) if tag in line]
    return line, movable, [sorted(spans, key=line.index) for spans in (ordered, markup)]


def lost_spans(output, movable, in_order):
    lost = [span for span in [*movable, *(span for run in in_order for span in run)] if output.count(span) != 1]
    return lost or [run for run in in_order if run != sorted(run, key=output.index)]
