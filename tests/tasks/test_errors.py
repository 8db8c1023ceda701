"""Bad input gets one clear message."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from commands import best, ext, generate, interactive, run
from toy import TRAINING

from fairseq_ext import InputError, ModelError, Translator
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


def test_messages_name_what_the_user_gave(toy, hub, tmp_path):
    with pytest.raises(InputError, match=f"^{hub('t5')[0]} is a hub model"):
        Translator(toy.model(), "en", "de", amateur=hub("t5")[0])
    ext(f"import {hub('t5')[0]} -o {tmp_path}/t5")
    with pytest.raises(InputError, match=r"is a hub model's dictionary: use that data with --task ext_hub"):
        generate(f"{tmp_path}/t5 --user-dir fairseq_ext --task ext_translation -s en -t de --path {toy.model()}")
    with pytest.raises(InputError, match=f"^{tmp_path}/out/part$"), atomic_folder(tmp_path / "out") as draft:
        raise InputError(str(draft / "part"))


def test_interactive_with_blank_and_long_lines(toy, tmp_path):
    flags, long = f"{toy.flags('m2m')} --path {toy.model(task='m2m')} --print-alignment", "w1 " * 2000
    first, blank, last = best(interactive(flags, ["w1", " ", "w1"], tmp_path))
    assert first == last and first and not blank
    with pytest.raises(InputError, match=r"line 3 has 2,00\d tokens, more than the model takes"):
        interactive(f"{flags} --buffer-size 2", ["w1", "w1", long], tmp_path)
    assert list(interactive(f"{flags} --skip-invalid-size-inputs-valid-test", [long, "w1"], tmp_path)) == [1]
