"""Ensemble self-training, and the loop that it shares with cyclic distillation."""

import shlex
import shutil

import numpy as np
import pytest
import sacrebleu
import torch
from commands import ext, generate, run, searcher_of, weights
from runs import perform, report_of, stage, toy_settings
from sacrebleu.significance import PairedTest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from text_forms import FORMS
from tiny_hub import ENGLISH, GERMAN
from toy import sentences, transformer, write

from fairseq_ext import InputError, Translator
from fairseq_ext.errors import JobError
from fairseq_ext.evaluation.counts import sentence_counts
from fairseq_ext.evaluation.significance import paired_p_value
from fairseq_ext.loading.checkpoints import read_checkpoint
from fairseq_ext.pipelines.settings import SelfTrainSettings, read_settings
from fairseq_ext.soft_targets import Store
from fairseq_ext.translation.sentences import SentenceTranslator


@pytest.fixture(scope="module")
def members(toy):
    return [toy.model(task="m2m"), toy.model("small", "m2m")]


@pytest.fixture(scope="module")
def finished(toy, members, tmp_path_factory):
    folder = tmp_path_factory.mktemp("self-train") / "a run"
    flags = f"self-train {toy_settings(toy, folder)} 'members=[{','.join(members)}]' parallel={toy.folder}/train"
    flags += f" test={toy.folder}/test train.updates=12 promote_worse=true control=true"
    return folder, flags, *perform(flags)


@pytest.mark.slow
def test_the_report_holds_what_the_models_score(toy, members, finished):
    folder, _, printed, _ = finished
    report = report_of(folder)

    def chrf(paths, pair, split):
        output = Translator(paths, *pair.split("-"), beam=1, max_len_b=12).translate(toy.lines(pair[:2], split))
        return sacrebleu.corpus_chrf(output, [toy.lines(pair[3:], split)]).score

    rows = {(row["direction"], row["name"]): row for row in report["comparisons"]}
    assert {name for _, name in rows} == {"best member", "best overall", "mean", "ensemble", "control → best member"}
    for pair, curves in report["curves"].items():
        own = [scores for name, scores in curves.items() if name not in ("mean", "ensemble", "control")]
        assert curves["mean"] == pytest.approx(np.mean(own, 0))
        assert curves["ensemble"][0] == pytest.approx(chrf(members, pair, "valid"))
        assert chrf(folder / f"best.{pair}/model.pt", pair, "valid") == pytest.approx(np.max(own))
        assert rows[pair, "best overall"]["after"] == pytest.approx(chrf(folder / "best/model.pt", pair, "test"))
        assert f"{rows[pair, 'ensemble']['after']:.2f}" in printed
    board = EventAccumulator(str(folder / "tensorboard" / "scores")).Reload()
    plotted = [event.value for event in board.Scalars("valid chrF2 en-de/ensemble")]
    assert plotted == pytest.approx(report["curves"]["en-de"]["ensemble"])
    assert (folder / "report.html").read_text().count("<polyline") == 2 * 5


@pytest.mark.slow
def test_the_ensemble_labels_and_the_control_labels_alone(toy, members, finished, monkeypatch):
    folder, _, _, ran = finished
    store = Store(stage(folder, "label.de-en.ensemble-r0") / "store")
    labels = [" ".join(store.symbols()[1][token] for token in sentence.target[:-1]) for sentence in store]
    limits = {"max_len_a": 2, "max_len_b": 10, "fit_max_len": True, "early_stop": True}
    monkeypatch.setattr(SentenceTranslator, "_is_faithful", lambda *_: True)  # a store has only the first search
    assert labels == Translator(members, "de", "en", beam=2, **limits).translate(toy.lines("de", "train")[:40])
    alone = [Store(path) for path in folder.glob("stages/label.de-en.*-m2m-1-r0.*/store")]
    assert [len(each.manifest.made_with["models"]) for each in (store, *alone)] == [2, 1, 1]
    trained = [read_checkpoint(str(path)) for path in folder.glob("stages/train.*/checkpoint*")]
    assert [state["optimizer_history"][-1]["num_updates"] for state in trained] == [12] * 4
    assert sum(name.startswith("label") for name in ran) == 2 + 4


@pytest.mark.slow
def test_stock_fairseq_runs_the_trained_members(toy, finished):
    for path in finished[0].glob("stages/train.*/checkpoint_last.pt"):
        config = read_checkpoint(str(path))["cfg"]
        assert (config["model"].arch, config["task"].task) == ("transformer", "translation_multi_simple_epoch")
    assert len(generate(f"{toy.flags('m2m', stock=True)} --path '{path}'")) == 12


@pytest.mark.slow
def test_changed_settings_redo_only_what_they_affect(toy, finished, tmp_path):
    moved = shutil.copytree(finished[0], tmp_path / "moved", symlinks=True)
    flags = f"{finished[1]} folder={moved} control=false"
    assert perform(f"{flags} label.shards=2 jobs.parallel=1")[1] == []
    assert {name.split(".")[0] for name in perform(f"{flags} train.lr=0.001")[1]} == {"train", "valid", "test"}
    for language in ("en", "de"):
        (tmp_path / f"test.{language}").write_text("\n".join(toy.lines(language)))  # the same text, saved otherwise
    assert {name.split(".")[0] for name in perform(f"{flags} test={tmp_path}/test")[1]} == {"test"}
    assert perform(finished[1] + f" folder={moved}")[1] == []  # and nothing was lost on the way


@pytest.mark.slow
def test_a_dry_run_prints_the_commands_that_train_the_same_model(finished, tmp_path):
    folder, flags, _, _ = finished
    assert "(done)" not in ext(f"{flags} folder={tmp_path}/new --dry-run") and not (tmp_path / "new").exists()
    command = next(line for line in ext(f"{flags} --dry-run").splitlines() if line.startswith("fairseq-train "))
    own = next(word for word in shlex.split(command) if word.startswith("--save-dir=")).partition("=")[2]
    run("train", f"{command.partition(' ')[2]} --save-dir {tmp_path} --tensorboard-logdir {tmp_path}")
    assert own.startswith(str(folder))
    torch.testing.assert_close(weights(tmp_path / "checkpoint_last.pt"), weights(f"{own}/checkpoint_last.pt"))


def test_members_are_built_from_scratch(toy, tmp_path):
    for language in ("en", "cs"):
        (tmp_path / f"aux.{language}").write_text("\n".join(toy.lines("fr" if language == "cs" else "en", "train")))
    build = f"build.vocab_size=100 build.updates=2 build.max_tokens=200 'build.flags={transformer(16, 1)}'"
    texts = f"parallel={toy.folder}/train auxiliary.fr={toy.folder}/train auxiliary.cs={tmp_path}/aux"
    hopeless = "label.filter=false 'evaluate.flags=--beam 1 --max-len-b 3' both_directions=false"
    perform(f"self-train {toy_settings(toy, tmp_path / 'run')} {texts} {build} {hopeless}")
    for language in ("fr", "cs"):
        built = read_checkpoint(str(stage(tmp_path / "run", f"train.with-{language}-r0") / "checkpoint_last.pt"))
        assert built["cfg"]["task"].lang_pairs == f"en-de,de-en,en-{language},{language}-en"
    assert searcher_of(Translator(tmp_path / "run/best/model.pt", "de", "en")).tokenizer.can_read("w51")


@pytest.mark.slow
def test_members_are_built_from_a_language_model_without_parallel_text(hub, tmp_path):
    for language, lines in (("en", ENGLISH), ("de", GERMAN), ("fr", ENGLISH[::-1]), ("cs", GERMAN[::-1])):
        (tmp_path / f"mono.{language}").write_text("\n".join(lines))
    short = "--beam 1 --max-len-a 0 --max-len-b 4"
    flags = f"folder={tmp_path}/run source_lang=en target_lang=de mono={tmp_path}/mono build.start={hub('llama')[0]}"
    flags += " auxiliary.fr=null auxiliary.cs=null rounds=1 train.updates=2 train.denoise=true train.lora_rank=2"
    flags += f" 'label.flags={short}' 'evaluate.flags={short}' evaluate.held_out=1 evaluate.least_chrf=0"
    printed, ran = perform(f"self-train {flags} label.filter=false")
    assert "round-trip chrF2" in printed and "no validation pairs" in printed
    assert {"round-trip.start-r0", "label.fr-en.with-fr-r0", "label.en-cs.with-cs-r0", "label.de-en.ensemble-r0"} <= {
        *ran
    }
    built = [weights(path) for path in sorted(tmp_path.glob("run/stages/train.*/checkpoint_last.pt"))]
    assert len(built) == 4 and all(".lora_" in name for tensors in built for name in tensors)
    assert len(Store(stage(tmp_path / "run", "label.de-en.ensemble-r0") / "store")) == len(GERMAN) - 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("train.update=3", r"train.update=3: train.update: Key 'update' not in"),
        ("rounds=many", "rounds: Value 'many'"),
        ("rounds=0", "rounds must be at least 1"),
        ("train.pairs=sideways", "train.pairs must be one of"),
        ("members=[]", "either members, or auxiliary"),
        ("members=[] auxiliary.fr=null", "need a pretrained model"),
        ("mono=nowhere", r"cannot read .*nowhere\.de"),
        ("valid=null evaluate.held_out=600", "no sentences beyond the 600"),
        ("target_lang=fr 'label.flags=--bean 2'", "unrecognized arguments: --bean"),
        ("'label.flags=--ensemble-weights 1,2' control=true", "2 weights for 1 members"),
        ("'train.flags=--drop 1'", "fairseq-train refuses its flags"),
        ("jobs.gpus=64", "jobs.gpus is 64"),
        ("jobs.slurm.nodes=2", "one task on one node"),
        ("folder=a:b", "fairseq splits paths"),
    ],
)
def test_mistakes_are_found_before_any_job(toy, members, tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        perform(f"self-train {toy_settings(toy, tmp_path)} 'members=[{','.join(members)}]' {flags}")
    assert not (tmp_path / "stages").exists()


@pytest.mark.slow
def test_a_folder_of_something_else_is_refused(toy, members, finished, tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match="is not a run's folder"):
        perform(f"{finished[1]} folder={tmp_path}")
    with pytest.raises(InputError, match="holds a run of self-train"):
        perform(f"cycle {toy_settings(toy, finished[0])} model={members[0]}")


def test_a_failed_job_names_its_cause(toy, members, tmp_path):
    with pytest.raises(JobError, match=r"train\.model-r1\.\w+ failed: --distill-alpha must be between"):
        perform(f"cycle {toy_settings(toy, tmp_path)} model={members[0]} 'train.flags=--distill-alpha 2'")


@pytest.mark.parametrize("seed", range(3))
def test_the_paired_test_is_sacrebleus(seed):
    references, one, other = ([write(numbers, "de") for numbers in sentences(30, seed + n)] for n in range(3))
    _, results = PairedTest(
        [("a", one), ("b", other)], {"": sacrebleu.CHRF()}, [references], test_type="bs", n_samples=1000
    )()
    before, after = sentence_counts(one, references), sentence_counts(other, references)
    assert paired_p_value([before], [after]) == pytest.approx(results["chrF2"][1].p_value, abs=2e-3)
    assert paired_p_value([before, after], [after, before]) == 1


@pytest.mark.parametrize("form", FORMS)
def test_settings_as_people_save_them(tmp_path, form):
    text = "folder: café\nsource_lang: en\ntarget_lang: 'no'\nmono: ${folder}/text\nmembers: [a.pt]\n"
    (tmp_path / "my settings.yaml").write_bytes(FORMS[form](text).encode())
    settings = read_settings(SelfTrainSettings, [str(tmp_path / "my settings.yaml"), "label.flags=--beam 3 #"])
    assert (settings.pair, settings.mono, settings.label.flags) == (("en", "no"), "café/text", "--beam 3 #")


def test_settings_that_cannot_be_read(tmp_path):
    for content, message in (
        (b"rounds: 1\nmono: caf\xe9", "line 2: the text is not UTF-8"),
        (b"- 1", "must hold settings"),
    ):
        (tmp_path / "bad.yaml").write_bytes(content)
        with pytest.raises(InputError, match=message):
            read_settings(SelfTrainSettings, [str(tmp_path / "bad.yaml")])
    (tmp_path / "bad.yaml").write_text("{folder: a, source_lang: no, target_lang: en, mono: a, members: [a.pt]}")
    with pytest.raises(InputError, match="write Norwegian as 'no'"):
        read_settings(SelfTrainSettings, [str(tmp_path / "bad.yaml")])


def test_a_round_that_is_not_promoted_shows_its_own_ensemble(toy, members, tmp_path):
    flags = f"'members=[{','.join(map(str, members))}]' train.lr=1"
    printed, _ = perform(f"self-train {toy_settings(toy, tmp_path)} {flags}")
    before, after = report_of(tmp_path)["curves"]["en-de"]["ensemble"]
    assert after < before - 5 and "No round gained" in printed


def test_the_last_round_can_add_the_ensembles_soft_targets(toy, members, tmp_path):
    flags = f"self-train {toy_settings(toy, tmp_path)} 'members=[{','.join(members)}]' rounds=2 control=true"
    trainings = [
        x for x in ext(f"{flags} train.last_pairs=both --dry-run").splitlines() if x.startswith("fairseq-train")
    ]
    assert all("--reversed-soft-targets=" in line for line in trainings)
    assert [" --soft-targets=" in line for line in trainings] == [False, False, True, True] * 2
    with pytest.raises(InputError, match=r"train\.last_pairs must be one of"):
        ext(f"{flags} train.last_pairs=all")
