"""The docs' links lead somewhere, and what they copy from the code is current."""

import re
import runpy
from dataclasses import fields, is_dataclass

import pytest
from places import ROOT

from fairseq_ext.pipelines.settings import CycleSettings, SelfTrainSettings, read_settings


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (file, anchor)


def test_the_flag_reference_is_current():
    assert runpy.run_path(str(ROOT / "scripts/flag_reference.py"))["page"]() == (ROOT / "docs/flags.md").read_text(
        "utf-8"
    )


@pytest.mark.parametrize("kind", [SelfTrainSettings, CycleSettings])
def test_every_setting_is_documented(kind):
    def names(group, prefix):
        for item in fields(group):
            yield from names(item.type, f"{item.name}.") if is_dataclass(item.type) else [prefix + item.name]

    page = (ROOT / "docs/self-training.md").read_text("utf-8")
    assert [name for name in names(kind, "") if f"`{name}`" not in page] == []


def test_the_example_configs():
    ours = read_settings(SelfTrainSettings, [str(ROOT / "examples/self_train.yaml"), "members=[a.pt]"])
    given = ("folder", "source_lang", "target_lang", "mono", "parallel", "valid", "test", "members")
    assert ours == SelfTrainSettings(**{name: getattr(ours, name) for name in given})  # as its comment says
    for kind, name, own in ((SelfTrainSettings, "self_train", ["members=[a.pt]"]), (CycleSettings, "cycle", [])):
        files = [str(ROOT / f"examples/{name}{suffix}.yaml") for suffix in ("", "_as_published")]
        published = read_settings(kind, [*files, *own])
        assert published.promote_worse and not published.label.filter
