"""Teachers that do not learn, and learners with another vocabulary than theirs."""

import json
import shlex
import shutil

import pytest
from commands import ext, run
from runs import perform, prompted_settings, report_of, stage, toy_settings
from tiny_hub import ENGLISH
from toy import ARCHITECTURES, TASKS, TRAINING, WORDS

from fairseq_ext import InputError, ModelError, Translator
from fairseq_ext.pipelines import hard_labels
from fairseq_ext.soft_targets import Store

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def stranger(toy, tmp_path_factory):
    """An untrained multilingual model that has the toy's words in another order, and one more."""
    folder = tmp_path_factory.mktemp("stranger")
    (folder / "words").write_text("".join(f"w{number} 1\n" for number in range(WORDS, -1, -1)))
    texts = f"--trainpref {toy.folder}/valid --validpref {toy.folder}/valid"
    run("preprocess", f"-s en -t de {texts} --srcdict {folder}/words --joined-dictionary --destdir {folder}")
    shutil.copy(folder / "dict.en.txt", folder / "dict.fr.txt")
    task = f"--task {TASKS['m2m']} --lang-pairs en-de,de-en"
    run("train", f"{folder} {task} {ARCHITECTURES['pre-norm']} {TRAINING} --max-update 1 --save-dir {folder}")
    return folder / "checkpoint_last.pt"


def commands_of(folder, name):
    return json.loads((stage(folder, name) / "stage.json").read_text())["commands"]


def pairs_in(folder):
    """As the learner reads them: its source first."""
    store = Store(folder / "store")
    words = store.symbols()[0]
    found = (store[int(number)] for number in store.numbers[store.target_lengths > 0])
    return [tuple(" ".join(words[token] for token in side) for side in (x.target[:-1], x.source)) for x in found]


def test_a_student_with_another_vocabulary_learns_the_unflagged_translations(toy, stranger, tmp_path, monkeypatch):
    monkeypatch.setattr(hard_labels, "LEAST_PIECE", 100)
    longer = "sentences=300 label.shards=2 train.updates=80 train.max_tokens=300 train.lr=0.01"
    model = toy.model(task="m2m")
    flags = f"cycle {toy_settings(toy, tmp_path)} model={model} student={stranger} {longer}"
    _, ran = perform(flags)
    assert ran.count("label.en-de.model-r0") == 2  # its shards: the model learns from the same labels

    sources = toy.lines("en", "train")[:300]
    expected = list(Translator(model, "en", "de", beam=2, no_split=True).report(sources))
    kept = [(source, line.text) for source, line in zip(sources, expected, strict=True) if not line.flags]
    stores = list(tmp_path.glob("stages/pairs.en-de.*"))
    assert len(stores) == 2 and 0 < len(kept) < 300 and all(pairs_in(store) == kept for store in stores)
    report = report_of(tmp_path)
    assert {(each["direction"], sum(each["dropped"].values())) for each in report["labels"]} == {
        ("en-de", 300 - len(kept))
    }
    before, after = report["curves"]["en-de"]["student"]
    assert after > before + 2  # by how much depends on the CPU that trained the toy models
    assert (tmp_path / "student/dict.en.txt").read_text() == stranger.with_name("dict.en.txt").read_text()

    # As after a kill in the last piece: only that is translated again.
    labelled = stage(tmp_path, "label.en-de.model-r0")
    first = (labelled / "000.txt").stat()
    for name in ("stage.json", "jobs/shard-0-of-2.done", "002.txt"):
        (labelled / name).unlink()
    assert perform(flags)[1] == ["label.en-de.model-r0"]
    assert (labelled / "000.txt").stat().st_mtime_ns == first.st_mtime_ns and (labelled / "002.txt").exists()


def test_backward_real_and_denoising_pairs_cross_vocabularies(toy, stranger, tmp_path):
    mixed = f"train.pairs=backward train.denoise=true parallel={toy.folder}/valid label.filter=false"
    teacher = toy.model(task="m2m")
    perform(f"cycle {toy_settings(toy, tmp_path)} model={stranger} teacher={teacher} {mixed}")
    german = toy.lines("de", "train")[:40]
    english = Translator(teacher, "de", "en", beam=2, no_split=True).translate(german)
    store = stage(tmp_path, "pairs.en-de.teacher-r0")
    assert pairs_in(store) == list(zip(english, german, strict=True))
    (command,) = map(shlex.split, commands_of(tmp_path, "train.model-r1"))
    wanted = {f"--reversed-soft-targets={store}/store", f"--denoising-stores={store}/store", "--parallel-copies=2"}
    assert wanted <= {*command} and report_of(tmp_path)["labels"][0]["direction"] == "de-en"


def test_a_teacher_with_the_same_vocabulary_gives_soft_targets_once(toy, tmp_path):
    teachers = f"teacher={toy.model()}:{toy.model('post-norm')}"
    _, ran = perform(
        f"cycle {toy_settings(toy, tmp_path)} model={toy.model('small')} {teachers} rounds=2 patience=null"
    )
    assert [name for name in ran if name.startswith(("label", "train"))] == [
        *("label.en-de.ensemble-r0", "train.model-r1", "train.model-r2")
    ]
    (command,) = commands_of(tmp_path, "train.model-r1")
    assert "--soft-targets=" in command and "--distill-alpha" not in command
    assert len(Store(stage(tmp_path, "label.en-de.ensemble-r0") / "store").manifest.made_with["models"]) == 2


def test_members_label_together_with_a_teacher_of_another_vocabulary(toy, stranger, tmp_path):
    models = f"members=[{stranger}] teacher=[{toy.model()}] both_directions=false train.pairs=forward"
    more = "rounds=2 patience=null promote_worse=true label.filter=false"
    _, ran = perform(f"self-train {toy_settings(toy, tmp_path)} {models} {more}")
    assert [name for name in ran if name.startswith("train")] == [f"train.checkpoint_last-r{n}" for n in (1, 2)]
    (command,) = commands_of(tmp_path, "label.en-de.ensemble-r1")
    assert f"--path={stage(tmp_path, 'deliver.checkpoint_last-r1')}/model.pt:{toy.model()} " in command


def test_a_translator_teaches_a_language_model_which_gets_the_examples(hub, tmp_path):
    flags = f"cycle {prompted_settings(hub, tmp_path)} teacher={hub('t5')[0]} rounds=1 train.updates=2"
    with pytest.raises(ModelError, match="teacher cannot translate en-de"):
        perform(flags)
    perform(f"{flags} evaluate.least_chrf=0 label.filter=false")
    imports = [commands_of(tmp_path / "run", f"import.{name}")[0] for name in ("model", "teacher")]
    assert ["--prompt-examples" in command for command in imports] == [True, False]
    store = Store(stage(tmp_path / "run", "pairs.en-de.teacher-r0") / "store")
    first = int(store.numbers[store.target_lengths > 0][0])
    assert hub("llama")[2].decode(store[first].target[:-1]) == ENGLISH[first]


def test_a_bad_teacher_is_refused_before_any_work(toy, stranger, tmp_path):
    flags = f"cycle {toy_settings(toy, tmp_path / 'run')} model={stranger}"
    for more, message in {
        f"teacher={toy.model()}:": "teacher must be a model's path or name",
        f"teacher={tmp_path}/none.pt": "none.pt does not exist",
        f"teacher={toy.model()} both_directions=true": "is bilingual, so it cannot translate de-en",
        f"teacher={toy.model()} label.flags=--no-such-flag": "--no-such-flag",
    }.items():
        with pytest.raises(InputError, match=message):
            perform(f"{flags} {more}")
    script = ext(f"{flags} teacher={toy.model()} 'label.flags=--contrast-when flagged' --dry-run")
    assert "--no-split --quiet --contrast-when flagged --input=" in script and not (tmp_path / "run").exists()
