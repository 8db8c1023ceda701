"""With no new flag, the output is stock fairseq's."""

import logging

import pytest
import slow_rule
import torch
from commands import assert_same, best, generate, interactive
from fairseq import checkpoint_utils, options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.sequence_generator import SequenceGenerator
from marks import slow

from fairseq_ext.loading.checkpoints import read_checkpoint

SHORT = "--max-len-b 14"


def compare(toy, flags, task="bilingual"):
    """Stock fairseq's limits depend on the batch, so it runs at batch size 1."""
    ours = generate(f"{toy.flags(task)} {SHORT} {flags} --batch-size 5")
    stock = generate(f"{toy.flags(task, stock=True)} {SHORT} {flags} --batch-size 1")
    assert_same(ours, stock)
    return ours, stock


@pytest.mark.parametrize(
    ("architecture", "backend"),
    [
        *((name, "fused") for name in ("post-norm", "pre-norm", "learned")),
        *((name, "general") for name in ("projected", "lstm")),
        *(slow(name, "fused") for name in ("uneven", "bart")),  # each is trained for this test alone
        *(slow(name, "general") for name in ("adaptive", "fconv")),
    ],
)
def test_architectures(toy, architecture, backend, caplog):
    path = toy.model(architecture)
    with caplog.at_level(logging.INFO):
        compare(toy, f"--path {path} --nbest 5")
    assert f"{path} runs on the {backend} backend" in caplog.text


@pytest.mark.parametrize("task", ["right-padded", "m2m", "source-tag", "replacing"])
def test_tasks(toy, task):
    path = toy.model(task=task)
    compare(toy, f"--path {path} --nbest 5", task)
    compare(toy, f"--path {path} --score-reference", task)


@pytest.mark.parametrize("members", [("pre-norm", "post-norm", "small"), ("lstm", "pre-norm")])
@pytest.mark.parametrize("flags", ["--nbest 5", "--score-reference", "--temperature 0.05 --beam 2"])
def test_ensembles(toy, members, flags):
    compare(toy, f"--path {':'.join(map(toy.model, members))} {flags}")


@pytest.mark.parametrize("task", [slow("bilingual"), "m2m"])
@pytest.mark.parametrize(
    "flags",
    [
        "--beam 1",
        "--beam 12 --nbest 12 --lenpen 0.4 --temperature 1.6",
        "--unnormalized --unkpen -7 --nbest 3",
        "--min-len 6 --nbest 2",
        "--max-len-a 0.5 --max-len-b 1",
        "--match-source-len",
        "--prefix-size 3",
        "--beam 6 --nbest 6 --diverse-beam-groups 3 --diverse-beam-strength 0.7",
        "--nbest 5 --diversity-rate 0.4",
    ],
)
def test_search_options(toy, task, flags):
    compare(toy, f"--path {toy.model(task=task)} {flags}", task)


@pytest.mark.parametrize("task", [slow("bilingual"), "m2m"])
@pytest.mark.parametrize("kind", ["", "--sampling-topk 4", "--sampling-topp 0.8"])
def test_sampling_draws_the_same_samples(toy, task, kind):
    flags = f"--path {toy.model(task=task)} {SHORT} --sampling {kind} --beam 3 --nbest 3 --batch-size 1 --seed 3"
    assert_same(generate(f"{toy.flags(task)} {flags}"), generate(f"{toy.flags(task, stock=True)} {flags}"))


def test_a_checkpoint_saved_in_16_bits(toy, tmp_path):
    state = read_checkpoint(toy.model("post-norm"))
    torch.save({**state, "model": {name: x.half() for name, x in state["model"].items()}}, tmp_path / "half.pt")
    compare(toy, f"--path {tmp_path}/half.pt --nbest 5")


def test_a_program_of_the_users_gets_every_hypothesis_and_keeps_its_model(toy):
    flags = options.parse_args_and_arch(options.get_generation_parser(), f"{toy.flags()} --path {toy.model()}".split())
    task = tasks.setup_task(convert_namespace_to_omegaconf(flags).task)
    (model,), config = checkpoint_utils.load_model_ensemble([toy.model()], task=task)
    before = {name: x.clone() for name, x in model.named_parameters()}
    sample = {"net_input": {"src_tokens": torch.tensor([[5, 6, 2]])}}
    (found,) = task.inference_step(task.build_generator([model], config.generation), [model], sample)
    assert len(found) == 5
    torch.testing.assert_close(dict(model.named_parameters()), before)


def test_language_model(toy, tmp_path):
    flags = f"--path {toy.model()} --lm-path {toy.language_model()} --lm-weight 0.4"
    ours, _ = compare(toy, flags)
    assert_same(interactive(f"{toy.flags()} {SHORT} {flags}", toy.lines("en"), tmp_path), ours)


@pytest.mark.parametrize("architecture", ["pre-norm", "lstm", slow("align")])
def test_hard_alignment(toy, architecture):
    ours, stock = compare(toy, f"--path {toy.model(architecture)} --print-alignment --nbest 2")
    assert [[line.alignment for line in lines] for lines in ours.values()] == [
        [line.alignment for line in lines] for lines in stock.values()
    ]
    assert ours[0][0].alignment


def test_soft_alignment(toy):
    ours, stock = compare(toy, f"--path {toy.model()}:{toy.model('small')} --print-alignment soft")
    for (line,), (other,) in zip(ours.values(), stock.values(), strict=True):
        numbers, expected = (list(map(float, x.alignment.replace(",", " ").split())) for x in (line, other))
        assert numbers == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("kind", ["ordered", "unordered"])
def test_constraints(toy, kind, tmp_path):
    lines = [f"{line}\tw57\tw52 w53" if number % 3 else line for number, line in enumerate(toy.lines("en"))]
    flags = f"--path {toy.model()} --constraints {kind} --max-len-b 20 --buffer-size 6"
    ours = interactive(f"{toy.flags()} {flags} --batch-size 6", lines, tmp_path)
    assert_same(ours, interactive(f"{toy.flags(stock=True)} {flags} --batch-size 1", lines, tmp_path))


@pytest.mark.parametrize("task", ["m2m", "replacing", "mbart"])
def test_interactive_equals_generate(toy, task, tmp_path):
    flags = f"{toy.flags(task)} --path {toy.model(task=task)} {SHORT}"
    assert_same(interactive(f"{flags} --buffer-size 8 --batch-size 4", toy.lines("en"), tmp_path), generate(flags))


@pytest.mark.slow
def test_mbart_equals_the_stock_generator(toy):
    path = toy.model("bart", "mbart")
    model, words = slow_rule.load(toy.flags("mbart"), path)
    stock = SequenceGenerator([model], words, beam_size=5, max_len_b=14, eos=words.index("[de]"))
    ours = generate(f"{toy.flags('mbart')} --path {path} {SHORT}")
    for line, (found,) in zip(toy.lines("en"), ours.values(), strict=True):
        source = words.encode_line(f"{line} </s> [en]", append_eos=False).long()[None]
        sample = {"net_input": {"src_tokens": source, "src_lengths": torch.tensor([source.numel()])}}
        expected = stock.generate([model], sample)[0][0]
        assert found.text == words.string(expected["tokens"][:-1])
        assert found.token_scores == pytest.approx(expected["positional_scores"].tolist(), abs=1e-3)


def test_fixed_dictionary(toy):
    flags = f"--path {toy.model(task='m2m')} --fixed-dictionary {toy.folder}/dict.txt"
    compare(toy, flags, "m2m")


@pytest.mark.parametrize("precision", ["--bf16", slow("--fp16")])
def test_half_precision_stays_close(toy, precision):
    flags = f"{toy.flags()} --path {toy.model()}:{toy.model('small')} {SHORT}"
    exact, rough = (generate(f"{flags} --score-reference {extra}") for extra in ("", precision))
    assert_same(rough, exact, tolerance=0.2)
    assert rough != exact
    assert sum(map(str.__eq__, best(generate(flags)), best(generate(f"{flags} {precision}")))) >= 9
