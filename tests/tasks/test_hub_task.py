"""Hub models under fairseq's commands."""

import pytest
from commands import assert_same, ext, generate, generate_log, interactive, run
from marks import slow
from tiny_hub import ENGLISH, GERMAN

FAMILIES = ["m2m100", "marian", "fsmt", "t5", "llama", "gpt2"]


@pytest.mark.parametrize(
    ("family", "workers"),
    [("marian", 1), ("llama", 1), *(slow(family, 2) for family in FAMILIES)],
)
def test_stock_commands(hub, family, workers, tmp_path):
    ext(f"import {hub(family)[0]} -o {tmp_path}/model")
    assert sum(file.stat().st_size for file in (tmp_path / "model").iterdir()) < 5000
    for language, lines in (("en", ENGLISH), ("de", GERMAN)):
        (tmp_path / f"test.{language}").write_text("\n".join(lines) + "\n")
    task = "--user-dir fairseq_ext --task ext_hub -s en -t de"
    target = "dict.target.txt" if family in ("marian", "fsmt") else "dict.txt"
    dictionaries = f"--srcdict {tmp_path}/model/dict.txt --tgtdict {tmp_path}/model/{target}"
    run("preprocess", f"{task} --testpref {tmp_path}/test {dictionaries} --destdir {tmp_path}/bin --workers {workers}")
    flags = f"{task} --path {tmp_path}/model/model.pt --max-len-b 8"
    found = generate(f"{tmp_path}/bin {flags}")
    assert_same(interactive(f"{tmp_path}/model {flags}", ENGLISH, tmp_path), found)
    assert [lines[0].text for lines in generate(f"{tmp_path}/bin {flags} --score-reference").values()] == GERMAN
    assert f"S-1\t{ENGLISH[1]}\n" in generate_log(f"{tmp_path}/bin {flags}")
