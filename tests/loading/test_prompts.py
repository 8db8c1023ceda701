"""What a language model is asked, under chat templates of several kinds. The templates are model-written."""

import json
import shutil

import pytest
import torch
from commands import ext, framed, searcher_of
from places import FORMATS
from tiny_hub import CHAT

from fairseq_ext import Translator
from fairseq_ext.loading.checkpoints import read_checkpoint

REQUEST = "<s><|turn|>user\nTranslate this English text into German. Answer with the translation alone.\n\nEnglish: x"
ASKED = f"{REQUEST}<|done|>\n<|turn|>assistant\n"


def prompt(path, **flags):
    translator = Translator(path, "en", "de", **flags)
    read = framed(translator, "x")
    return searcher_of(translator).tokenizer.hub.inner.decode(read.source + read.start)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (CHAT, f"{ASKED}German:"),
        (CHAT.replace("assistant\n", "assistant\n<think>\n"), f"{ASKED}<think>\n\n</think>\n\nGerman:"),
        (CHAT.replace("{{ m.content", "{{ '[final]' * (m.role != 'user') + m.content"), f"{ASKED}[final]German:"),
    ],
    ids=["plain", "reasoning", "channels"],
)
def test_the_prompt_ends_where_the_translation_begins(hub, template, expected, tmp_path):
    folder = shutil.copytree(hub("llama")[0], tmp_path / "model")
    (folder / "chat_template.jinja").write_text(template)
    assert prompt(folder) == expected


@pytest.mark.parametrize(
    ("name", "stops", "flags", "chats"),
    [
        ("model", 1, {}, False),
        ("model", 1, {"chat_template": True}, True),
        ("model-it", 1, {}, True),
        ("model", [1, 3], {}, True),
        ("Model-Base", [1, 3], {}, False),
    ],
)
def test_a_base_model_is_not_given_its_chat_template(hub, name, stops, flags, chats, tmp_path):
    folder = shutil.copytree(hub("llama")[0], tmp_path / name)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stops}))
    assert prompt(folder, **flags) == (f"{ASKED}German:" if chats else "<s>English: x\nGerman:")


def test_a_checkpoint_of_format_1_keeps_the_prompt_that_it_has_learnt(hub, tmp_path):
    ext(f"import {hub('llama')[0]} -o {tmp_path}/model")
    state = read_checkpoint(f"{tmp_path}/model/model.pt")
    ours = state["task_state"]["fairseq_ext"]
    ours["version"] = 1
    ours["hub"]["prompt"] = {"template": None, "chat": True, "examples": (), "example_direction": ("", "")}
    torch.save(state, tmp_path / "old.pt")
    expected = "<s><|turn|>user\nTranslate this English text into German:\nx<|done|>\n<|turn|>assistant\n"
    assert prompt(tmp_path / "old.pt") == expected


def test_an_exported_model_keeps_its_prompt(hub, tmp_path):
    (tmp_path / "examples").write_text("a\tb\n")
    flags = f"--prompt-template 'Say {{source}}' --prompt-examples {tmp_path}/examples -s en -t de"
    ext(f"import {hub('llama')[0]} -o {tmp_path}/model {flags}")
    ext(f"export {tmp_path}/model/model.pt -o {tmp_path}/exported")
    assert prompt(tmp_path / "exported") == prompt(tmp_path / "model") and "Say a" in prompt(tmp_path / "exported")


def test_an_exported_prompt_of_format_1(hub, tmp_path):
    folder = shutil.copytree(hub("llama")[0], tmp_path / "model")
    shutil.copy(FORMATS / "exported-prompt-1.json", folder / "fairseq_ext_prompt.json")
    assert prompt(folder) == "<s>Say a b\n\nSay x"
