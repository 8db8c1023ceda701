"""Runs `self-train` and `cycle` with their jobs in this process, which spares each job the import of torch."""

import json
from types import SimpleNamespace
from unittest import mock

from commands import ext, undo_process_settings
from tiny_hub import ENGLISH, GERMAN

from fairseq_ext.pipelines.cluster import Cluster

SMALL = (
    "rounds=1 sentences=40 train.updates=4 train.max_tokens=100 evaluate.least_chrf=0 "
    "'label.flags=--beam 2' 'evaluate.flags=--beam 1 --max-len-b 12'"
)


def perform(flags):
    """What the command printed, and the names of the stages whose jobs ran."""
    ran = []

    def submit(cluster, job, environment):
        ran.append(job.marker.parents[1].stem)
        job.marker.parent.mkdir(parents=True, exist_ok=True)
        job()
        undo_process_settings()
        return SimpleNamespace(done=lambda: True, paths=SimpleNamespace(stdout="the log"))

    with mock.patch.object(Cluster, "_submit", submit):
        return ext(flags), ran


def toy_settings(toy, folder):
    text = toy.folder
    return f"'folder={folder}' source_lang=en target_lang=de mono={text}/train valid={text}/valid {SMALL}"


def prompted_settings(hub, folder):
    """For a cycle of a tiny language model with one example. It writes their text."""
    for language, lines in (("en", ENGLISH), ("de", GERMAN)):
        (folder / f"text.{language}").write_text("\n".join(lines))
    (folder / "examples").write_text(f"{ENGLISH[0]}\t{GERMAN[0]}\n")
    short = "--beam 1 --max-len-a 0 --max-len-b 3"
    flags = f"folder={folder}/run source_lang=en target_lang=de mono={folder}/text valid={folder}/text"
    return f"{flags} model={hub('llama')[0]} examples={folder}/examples 'evaluate.flags={short}' 'label.flags={short}'"


def report_of(folder):
    return json.loads((folder / "report.json").read_text())


def stage(folder, name):
    (found,) = (each for each in report_of(folder)["stages"] if each.rpartition(".")[0] == name)
    return folder / "stages" / found
