"""Numbers in a translation against its source's. The sentences are model-written."""

import random

import pytest

from fairseq_ext.judging.numbers import compare_numbers


@pytest.mark.parametrize(
    ("source", "output", "language"),
    [
        ("It costs 1,500.50 euros.", "Es kostet 1.500,5 Euro.", "de"),
        ("It costs 1500 euros.", "Cela coûte 1\u202f500 euros.", "fr"),
        ("It has 1.5 million users.", "Es hat 1.500.000 Nutzer.", "de"),
        ("It has 1.5 million users.", "इसके १५ लाख उपयोगकर्ता हैं।", "hi"),
        ("It has 250,000 users.", "इसके 2,50,000 उपयोगकर्ता हैं।", "hi"),
        ("It has 50 million users.", "它有5000万用户。", "zh"),
        ("We meet at 5 pm.", "Wir treffen uns um 17:00 Uhr.", "de"),
        ("We meet at 7.55am.", "Rendez-vous à 7 h 55.", "fr"),
        ("We meet at 9:30.", "Wir treffen uns um halb zehn.", "de"),
        ("We met on March 3, 2021.", "Wir trafen uns am 03.03.2021.", "de"),
        ("We met on 14 March 2021.", "Wir trafen uns am 14.03.2021.", "de"),
        ("It was the 2018-19 season.", "Es war die Saison 2018/2019.", "de"),
        ("It was built in the 1900s.", "Es wurde im 20. Jahrhundert gebaut.", "de"),
        ("She is 45.", "Sie ist fünfundvierzig.", "de"),
        ("She is forty-five.", "Sie ist 45.", "de"),
        ("A 32-year-old man came.", "Přišel dvaatřicetiletý muž.", "cs"),
        ("It is 385 miles away.", "Es ist 620 Kilometer entfernt.", "de"),
        ("It is 300 km (190 miles) away.", "Es ist 300 km entfernt.", "de"),
        ("It is a mile away.", "Es ist 1,6 km entfernt.", "de"),
        ("It reached 80 degrees.", "Es wurden 27 °C.", "de"),
        ("Save it as base64.", "Speichere es kodiert.", "de"),
        ("We meet at 7.55am.", "Rendez-vous à 7h55.", "fr"),
        ("I am 100% sure.", "Ich bin ganz sicher.", "de"),
        ("The 2 of them came.", "Beide kamen.", "de"),
    ],
)
def test_another_way_to_write_a_number_is_no_change(source, output, language):
    assert not compare_numbers(source, output, "en", language).is_changed
    assert not compare_numbers(output, source, language, "en").is_changed


@pytest.mark.parametrize(
    ("source", "output", "lost", "invented"),
    [
        ("It takes 45 cars.", "Es nimmt 54 Autos mit.", ["45"], ["54"]),
        ("It takes 45 cars.", "Es nimmt 450 Autos mit.", ["45"], ["450"]),
        ("It takes 45 cars.", "Es nimmt Autos mit.", ["45"], []),
        ("It takes 45 cars.", "Es nimmt sechsundvierzig Autos mit.", ["45"], []),
        ("We have 3 dogs.", "Wir haben 15 Hunde.", ["3"], ["15"]),
        ("It costs 3.5 million.", "Es kostet 35 Millionen.", ["3.5"], ["35"]),
        ("Prices rose 2.5%.", "Die Preise stiegen um 5,2 %.", ["2.5"], ["5,2"]),
        ("Take 0.5 mg.", "Nehmen Sie 5 mg.", ["0.5"], ["5"]),
        ("Take 0.05 mg.", "Nehmen Sie 0,5 mg.", ["0.05"], ["0,5"]),
        ("We meet at 10:30.", "Wir treffen uns um 10:45.", ["10:30"], ["10:45"]),
        ("It is 100 km away.", "Es ist 161 km entfernt.", ["100"], ["161"]),
        ("The war ended long ago.", "Der Krieg endete 1945.", [], ["1945"]),
    ],
)
def test_a_changed_number_is_found(source, output, lost, invented):
    found = compare_numbers(source, output, "en", "de")
    assert (list(found.lost), list(found.invented), found.is_changed) == (lost, invented, True)


def test_any_amount_matches_itself_in_any_format_and_no_other_amount():
    draw = random.Random(0)
    for _ in range(500):
        cents = draw.randrange(10**4, 10 ** draw.randint(5, 11))
        other = cents + draw.choice([-9, -1, 1, 9]) * 10 ** draw.randrange(3)
        thousands, point = draw.choice([".,", "\u00a0,", "'.", ("", ",")])
        digits = draw.choice(["0123456789", "०१२३४५६७८९", "٠١٢٣٤٥٦٧٨٩"])
        local = str.maketrans({",": thousands, ".": point, **dict(zip("0123456789", digits, strict=True))})
        source = f"Pay {cents / 100:,.2f} now."
        same, changed = (f"Zahle {f'{value / 100:,.2f}'.translate(local)} jetzt." for value in (cents, other))
        assert not compare_numbers(source, same, "en", "de").is_changed, (source, same)
        assert compare_numbers(source, changed, "en", "de").is_changed, (source, changed)


@pytest.mark.parametrize("language", ["ko", "ru", "ml", "", "src"])
def test_any_digits_and_signs_can_be_compared(language):
    draw = random.Random(1)
    for _ in range(200):
        one, other = ("".join(draw.choices("0001239९²½.,: '-h", k=draw.choice([3, 12, 400]))) for _ in range(2))
        assert compare_numbers(one, one, "en", language).score == 1
        assert 0 <= compare_numbers(one, other, "en", language).score <= 1
    assert compare_numbers("9" * 5000, "9" * 4999, "en", language).is_changed
