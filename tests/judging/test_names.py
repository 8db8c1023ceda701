"""Names in a translation against its source's. The sentences are model-written."""

import pytest

from fairseq_ext.judging.names import compare_names


@pytest.mark.parametrize(
    ("source", "output", "lost", "invented"),
    [
        ("She studied at Suffolk University.", "Sie studierte an der Cambridge University.", "Suffolk", "Cambridge"),
        ("Suffolk University is closed.", "Die Universität Cambridge ist geschlossen.", "Suffolk", "Cambridge"),
        ("Acme sells anvils.", "ACM verkauft Ambosse.", "Acme", "ACM"),
        ("He moved to Boston last year.", "Er zog letztes Jahr nach Chicago.", "Boston", "Chicago"),
        ("Angela Merkel met Emmanuel Macron.", "Sie traf ihn.", "Angela Merkel Emmanuel Macron", ""),
    ],
)
def test_a_changed_name_is_found(source, output, lost, invented):
    found = compare_names(source, output, "en", "de")
    assert (" ".join(found.lost), " ".join(found.invented), found.is_changed) == (lost, invented, True)


@pytest.mark.parametrize(
    ("source", "output", "language"),
    [
        ("The mayor of Munich flew to Vienna on Monday.", "Der Bürgermeister von München flog Montag nach Wien.", "de"),
        ("Then Judge Kavanaugh left the Senate.", "Dann verließ Richter Kavanaugh den Senat.", "de"),
        ("We saw the Tomb of the king.", "Wir sahen das Grab des Königs.", "de"),
        ("We left New York City by train.", "Wir verließen NYC mit dem Zug.", "de"),
        ("They called Acme twice.", "Sie riefen ACME zweimal an.", "de"),
        ("France joined NATO early.", "La France a vite rejoint l'OTAN.", "fr"),
        ("He spoke with Merkel about Trump.", "Mluvil s Merkelovou o Trumpovi.", "cs"),
        ("He moved to Boston last year.", "Он переехал в Бостон в прошлом году.", "ru"),
        ("He moved to Boston last year.", "他去年搬到了波士顿。", "zh"),
    ],
)
def test_a_translated_inflected_or_transliterated_name_is_no_change(source, output, language):
    assert not compare_names(source, output, "en", language).is_changed
    assert not compare_names(output, source, language, "en").is_changed


def test_one_dropped_name_lowers_the_score_without_a_flag():
    source = "Then Willoughby met Jones."
    whole, partial = (compare_names(source, f"Dann traf {who} Jones.", "en", "de") for who in ("Willoughby", "sie"))
    assert (whole.score, partial.score, partial.is_changed) == (1, 0.5, False)
    assert partial.is_worse_than(whole) and not whole.is_worse_than(partial) and not partial.is_worse_than(partial)
