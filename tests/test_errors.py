"""Bad input gets one clear message."""

import importlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from commands import ext, generate, interactive, run
from toy import ARCHITECTURES, TRAINING

from fairseq_ext import InputError, ModelError, Translator, libraries
from fairseq_ext.loading.checkpoints import read_checkpoint
from fairseq_ext.text.outputs import atomic_folder


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ensemble-weights 1,2", "2 weights for 1 members"),
        ("--ensemble-weights=-1", "each of --ensemble-weights must be a finite number, 0 or more, not -1"),
        ("--ensemble-weights nan", "each of --ensemble-weights .* not nan"),
        ("--ensemble-weights 0", "are all 0"),
        ("--ensemble-weights two", "needs a number"),
        ("--ensemble-mode mean", "prob or logprob"),
        ("--source-contrast -0.1", "--source-contrast must be between 0 and 1"),
        ("--language-contrast nan", "--language-contrast must be between 0 and 1, not nan"),
        ("--source-contrast 0.7 --language-contrast 0.2 --contrast-langs en,fr", "add up to 1.1, .* en, fr"),
        ("--language-contrast 0.1 --contrast-langs en,it", "unknown language 'it': the model has en, de, fr"),
        ("-t it", "unknown language 'it'"),
        ("--contrast-sources 0", "at least 1"),
        ("--source-contrast 0.5 --contrast-source-file nowhere.txt", "cannot read nowhere.txt"),
        ("--amateur decoder_only", "the checkpoint decoder_only does not exist"),
        ("--amateur early-exit:3", "deeper than the decoder, which has 2 layers"),
        ("--amateur attention-scale", "needs a number"),
        ("--amateur-weight 0.1", "needs --amateur"),
        ("--amateur decoder-only --amateur-weight inf", "finite"),
        ("--amateur decoder-only --amateur-weight 0.1 --amateur-beta 0.1", "not both"),
        ("--langs de,en,fr", "trained with --langs en,de,fr, and this command has de,en,fr"),
        ("--langs en,de,fr,it", "dictionary of 157 words, and the one given has 158"),
        ("--min-len 9 --max-len-b 8", "--min-len 9 is above"),
        ("--print-step", "non-autoregressive"),
        ("--constraints", "read by fairseq-interactive"),
        ("--diverse-beam-groups 2", "multiple of"),
        ("--num-shards 2 --shard-id 2", "--shard-id must be from 0 to 1"),
    ],
)
def test_bad_flags(toy, flags, message):
    with pytest.raises(InputError, match=message):
        generate(f"{toy.flags('m2m')} --path {toy.model(task='m2m')} {flags}")


def test_methods_that_the_model_cannot_do(toy, tmp_path):
    with pytest.raises(InputError, match="bilingual"):
        generate(f"{toy.flags()} --path {toy.model()} --language-contrast 0.1")
    with pytest.raises(InputError, match="LSTMDecoder cannot be weakened"):
        generate(f"{toy.flags()} --path {toy.model('lstm')} --amateur decoder-only")
    with pytest.raises(InputError, match="--prefix-size needs references"):
        interactive(f"{toy.flags()} --path {toy.model()} --prefix-size 1", ["w1"], tmp_path)


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("--contrast-sources 2", "--contrast-sources has no effect while --source-contrast is 0"),
        ("--language-contrast 0.1 --contrast-langs de", "no language but the target has no effect"),
        ("--score-reference --temperature 2", "--temperature has no effect with --score-reference"),
        ("--lm-weight 0.5", "--lm-weight has no effect without --lm-path"),
    ],
)
def test_idle_flags_are_named(toy, flags, warning, caplog):
    generate(f"{toy.flags('m2m')} --path {toy.model(task='m2m')} {flags}")
    assert warning in caplog.text


def test_members_whose_dictionaries_differ(toy, tmp_path):
    with pytest.raises(InputError, match=r"dictionaries differ: .* has 154 words, .* has 157 words"):
        generate(f"{toy.flags()} --path {toy.model()}:{toy.model(task='m2m')}")

    data = shutil.copytree(toy.data, tmp_path / "bin")
    for file in data.glob("dict*"):
        file.write_text("".join(reversed(file.read_text().splitlines(keepends=True))))
    for stock in (True, False):  # one records its data folder, the other its dictionaries too
        flags = toy.flags(stock=stock).replace(str(toy.data), str(data))
        run("train", f"{flags} {ARCHITECTURES['small']} {TRAINING} --max-update 1 --save-dir {tmp_path}/{stock}")
        members = f"{toy.model()}:" * stock + f"{tmp_path}/{stock}/checkpoint_last.pt"
        with pytest.raises(InputError, match="source dictionaries differ"):
            generate(f"{toy.flags()} --path {members}")


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_cut_off_checkpoint(toy, legacy, share, tmp_path):
    file = tmp_path / "cut.pt"
    torch.save(read_checkpoint(toy.model()), file, _use_new_zipfile_serialization=not legacy)
    os.truncate(file, int(file.stat().st_size * share))
    with pytest.raises(InputError, match=r"cut\.pt is cut off"):
        generate(f"{toy.flags()} --path {toy.model()}:{file}")


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("generate", "--path code.pt"),
        ("generate", "--path {good} --amateur code.pt"),
        ("generate", "--path {good} --lm-path code.pt --lm-weight 0.1"),
        ("train", "--finetune-from-model code.pt"),
        ("train", "--restore-file code.pt"),
        ("train", "--criterion topk_distillation --teacher code.pt"),
        ("ext", "translate --path code.pt -i /dev/null"),
        ("ext", "export code.pt -o out"),
    ],
)
def test_checkpoint_that_holds_code_is_not_run(toy, command, flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save({**read_checkpoint(toy.model()), "extra": Payload()}, "code.pt")
    training = f"{ARCHITECTURES['pre-norm']} {TRAINING} --max-update 1" if command == "train" else ""
    with pytest.raises(InputError, match=r"code\.pt is refused: loading it would run .*mkdir"):
        ext(flags) if command == "ext" else run(command, f"{toy.flags()} {training} {flags.format(good=toy.model())}")
    assert not os.path.exists("ran")


def test_hub_weights_that_hold_code_are_not_run(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(hub("t5")[0], "model", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save({**hub("t5")[1].state_dict(), "extra": Payload()}, "model/pytorch_model.bin")
    with pytest.raises(InputError, match=r"cannot load .*model: Weights only load failed"):
        Translator("model", "en", "de")
    assert not os.path.exists("ran")


def test_a_torch_that_would_run_such_code_is_refused(toy, monkeypatch):
    path = toy.model()
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.5.1"))
    with pytest.raises(InputError, match=r"torch 2\.5\.1 cannot read a checkpoint safely"):
        read_checkpoint(path)


@pytest.mark.parametrize(
    "flags",
    [
        "--path {bad}",
        "--path {good}:{bad} --source-contrast 0.5 --batch-size 2",
        "--path {good} --amateur {bad}",
        "--path {good}:{bad} --score-reference",
        "--path {bad} --sampling --nbest 5",
    ],
)
def test_nan_is_reported(toy, flags, tmp_path):
    state = read_checkpoint(toy.model("post-norm"))
    state["model"]["decoder.output_projection.weight"][70, 0] = torch.nan
    torch.save(state, tmp_path / "bad.pt")
    with pytest.raises(ModelError, match=rf"^{tmp_path}/bad\.pt gave NaN"):
        generate(f"{toy.flags()} " + flags.format(good=toy.model(), bad=tmp_path / "bad.pt"))


def test_the_command_prints_one_line_and_fails(toy, tmp_path):
    command = [Path(sys.executable).with_name("fairseq-generate"), *toy.flags().split(), "--path", "gone.pt"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.endswith("fairseq-ext: error: the checkpoint gone.pt does not exist\n")
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [(reversed, "has the size of .* but other words"), (lambda x: x[1:], "dictionary of 154 words")],
)
def test_fine_tuning_checks_the_dictionary(toy, change, message, tmp_path):
    data = shutil.copytree(toy.data, tmp_path / "bin")
    (data / "dict.de.txt").write_text("".join(change((data / "dict.de.txt").read_text().splitlines(keepends=True))))
    flags = f"--user-dir fairseq_ext --task ext_translation -s en -t de --arch ext_inherit {TRAINING} --max-update 1"
    with pytest.raises(InputError, match=message):
        run("train", f"{data} {flags} --finetune-from-model {toy.model()} --save-dir {tmp_path}/tuned")


def test_the_dictionary_beside_a_checkpoint_tells_another_from_it(toy, tmp_path):
    state = read_checkpoint(toy.model())
    state["cfg"]["task"]["data"] = "/gone"
    torch.save(state, tmp_path / "model.pt")
    words = (toy.folder / "dict.txt").read_text().splitlines(keepends=True)
    (tmp_path / "dict.txt").write_text("".join(reversed(words)))
    with pytest.raises(InputError, match=f"has the size of {tmp_path}/dict.txt, which belongs to"):
        Translator(tmp_path / "model.pt", data=toy.data)


def test_messages_name_what_the_user_gave(toy, hub, tmp_path):
    with pytest.raises(InputError, match=f"^{hub('t5')[0]} is a hub model"):
        Translator([toy.model(), hub("t5")[0]])
    ext(f"import {hub('t5')[0]} -o {tmp_path}/t5")
    with pytest.raises(InputError, match=r"is a hub model's dictionary: use that data with --task ext_hub"):
        generate(f"{tmp_path}/t5 --user-dir fairseq_ext --task ext_translation -s en -t de --path {toy.model()}")
    with pytest.raises(InputError, match=f"^{tmp_path}/out/part$"), atomic_folder(tmp_path / "out") as draft:
        raise InputError(str(draft / "part"))


@pytest.mark.parametrize("version", ["4.57.1", "5.3.0", "6.0.0"])
def test_another_transformers_is_refused(version, monkeypatch):
    monkeypatch.setattr(libraries, "_version", lambda name: version if name == "transformers" else "1.0")
    monkeypatch.delitem(sys.modules, "fairseq_ext.loading.hub", raising=False)
    with pytest.raises(InputError, match=f"transformers is at {version}.*pip install 'transformers>=5.27,<6'"):
        importlib.import_module("fairseq_ext.loading.hub")


def test_the_versions_that_are_checked_are_the_declared_ones():
    declared = (Path(__file__).parents[1] / "pyproject.toml").read_text()
    assert [name for name in libraries.VERSIONS if not re.search(f'"{libraries.requirement(name)}[";]', declared)] == []


def test_a_copied_folder_names_the_library_that_it_lacks(toy, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nsys.modules.update(langcodes=None, sentencex=None, xopen=None)"
    )
    command = [
        Path(sys.executable).with_name("fairseq-generate"),
        *toy.flags("m2m").split(),
        "--path",
        toy.model(task="m2m"),
    ]
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    subprocess.run(
        [*command, f"--save-soft-targets={tmp_path}/store"], env=environment, check=True, capture_output=True
    )
    contrast = ["--language-contrast=0.1", "--contrast-langs=fra"]
    errors = subprocess.run([*command, *contrast], env=environment, capture_output=True, text=True).stderr
    assert "langcodes is missing" in errors and "Traceback" not in errors
