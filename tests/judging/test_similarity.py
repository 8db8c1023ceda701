"""Sentence encoders: a tiny one in LaBSE's layout, and MiniLM. The sentences are model-written."""

import json
import logging
import shutil
from importlib.util import find_spec

import numpy as np
import pytest
import torch
import transformers
from commands import ext
from hub_cache import go_offline
from safetensors.torch import save_file

from fairseq_ext.errors import InputError
from fairseq_ext.judging import similarity
from fairseq_ext.judging.judge import Judge
from fairseq_ext.judging.similarity import load_encoder

# Not importorskip: the import takes seconds, which every run would pay as it collects.
pytestmark = pytest.mark.skipif(not find_spec("sentence_transformers"), reason="it needs the similarity extra")

WIDTH = 16
FERRY = "The ferry leaves at noon and takes the cars to the island."
OUTPUTS = [
    "Die Fähre legt mittags ab und bringt die Autos auf die Insel.",
    "Die Fähre legt mittags ab und hat ein sehr gutes Frühstück.",
    "Das Hotel liegt ruhig und hat ein sehr gutes Frühstück.",
]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """The folder, and a function that gives a text's sentence and token vectors without sentence-transformers."""
    folder, letters = tmp_path_factory.mktemp("encoder"), "abcdefghijklmnopqrstuvwxyz"
    symbols = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    tokenizer = transformers.BertTokenizer({symbol: at for at, symbol in enumerate(symbols)}, model_max_length=128)
    torch.manual_seed(0)
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(symbols), initializer_range=0.5, **sizes)
    model, dense = transformers.BertModel(config).eval(), torch.nn.Linear(WIDTH, WIDTH)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense", "Normalize": "3_Normalize"}
    files = {
        "modules.json": [
            {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for at, (kind, path) in enumerate(paths.items())
        ],
        "1_Pooling/config.json": {
            "word_embedding_dimension": WIDTH,
            "pooling_mode_cls_token": True,
            "pooling_mode_mean_tokens": False,
        },
        "2_Dense/config.json": {
            "in_features": WIDTH,
            "out_features": WIDTH,
            "activation_function": "torch.nn.modules.activation.Tanh",
        },
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    save_file({f"linear.{key}": x for key, x in dense.state_dict().items()}, folder / "2_Dense/model.safetensors")

    @torch.no_grad()
    def vectors(text):
        states = model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0]
        return dense(states[0]).tanh(), (states - states.mean(0))[1:-1]

    return folder, vectors


@pytest.fixture(autouse=True)
def anchors(request, monkeypatch):
    """A random encoder knows no translation but a copy."""
    if "tiny" in request.fixturenames:
        monkeypatch.setattr(similarity, "ANCHORS", {text: text for text in similarity.ANCHORS})


def test_similarity_equals_the_formula_and_each_text_is_encoded_once(tiny, monkeypatch):
    folder, vectors = tiny

    def likeness(source, output):
        (whole, tokens), (other_whole, other_tokens) = vectors(source), vectors(output)
        table = torch.cosine_similarity(tokens[:, None], other_tokens, dim=2)
        cosine = torch.cosine_similarity(whole, other_whole, dim=0)
        return float(0.2 * cosine + 0.3 * table.amax(0).mean() + 0.5 * table.amax(1).mean())

    unrelated = np.mean([likeness(a, b) for a in similarity.ANCHORS for b in similarity.ANCHORS if a != b])
    pairs = [(source, output) for source in (FERRY, *OUTPUTS) for output in OUTPUTS]
    expected = [max((likeness(*pair) - unrelated) / (1 - unrelated), 0) for pair in pairs]
    encoder, encoded = load_encoder(str(folder)), []
    assert encoder.similarities([], []) == []
    encode = encoder._encode
    monkeypatch.setattr(encoder, "_encode", lambda texts: encoded.extend(texts) or encode(texts))
    monkeypatch.setattr(similarity, "PAIRS_AT_ONCE", 2)
    assert encoder.similarities(*zip(*pairs, strict=True)) == pytest.approx(expected, abs=1e-4)
    assert sorted(encoded) == sorted([FERRY, *OUTPUTS]) and 0 < np.median(expected) < 1
    assert np.isfinite(encoder.similarities(["", FERRY, "word " * 500], ["", "", "a"])).all()


def test_loading_is_quiet_and_leaves_the_logging_settings(tiny, capfd):
    def settings():
        loggers = [logging.getLogger(name) for name in ("", "transformers", "sentence_transformers")]
        return [(each.level, each.handlers[:]) for each in loggers], transformers.logging.is_progress_bar_enabled()

    before = settings()
    capfd.readouterr()
    load_encoder(str(tiny[0]))
    assert settings() == before and capfd.readouterr() == ("", "")


def test_a_models_own_code_is_not_run(tiny, tmp_path):
    folder = shutil.copytree(tiny[0], tmp_path / "copy")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Normalize: pass\n")
    modules = folder / "modules.json"
    modules.write_text(modules.read_text().replace("sentence_transformers.models.Normalize", "own.Normalize"))
    with pytest.raises(InputError, match="cannot load the similarity model"):
        load_encoder(str(folder))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["nobody/nothing", ".", "./missing", "file", ""])
def test_what_is_no_encoder_is_refused(name, tmp_path, monkeypatch):
    go_offline(monkeypatch, tmp_path / "cache")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="similarity model"):
        load_encoder(name)


def test_minilm_finds_detachment(minilm):
    close, partial, detached = Judge("en", "de", minilm).assess([FERRY] * 3, OUTPUTS)
    assert close.similarity > 0.8 > partial.similarity > detached.similarity
    assert (close.flags, detached.flags) == ((), ("detached",)) and close.risk < partial.risk < detached.risk


def test_minilm_is_not_used_for_a_language_that_it_lacks(minilm, caplog):
    assert all(map(minilm.knows, ["de", "ces_Latn", "hi", "zh", "", "src"]))
    (verdict,) = Judge("en", "ml", minilm).assess(["The train leaves."], ["തീവണ്ടി പുറപ്പെടുന്നു."])
    assert (verdict.flags, verdict.similarity) == ((), None) and "does not know ml" in caplog.text


def test_score_and_combine_take_minilm(minilm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, line in {"src": FERRY, "good": OUTPUTS[0], "bad": OUTPUTS[2]}.items():
        (tmp_path / name).write_text(f"{line}\n", encoding="utf-8")
    flags = f"--src src --hyp bad bad good -s en -t de --similarity-model {minilm.name}"
    bad, _, good = json.loads(ext(f"score {flags} --json"))
    assert (bad["flags"], good["flags"]) == ([["detached"]], [[]]) and bad["similarity"] < good["similarity"]
    assert ext(f"combine {flags}") == f"{OUTPUTS[0]}\n"
