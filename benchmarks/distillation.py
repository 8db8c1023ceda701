"""What soft targets cost: storing them, a training step, and the loss's memory."""

import logging
import multiprocessing
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from real_data import CAPTIONS, TASK, paths, prepare, read

from benchmarks import BIN, FIXTURES
from fairseq_ext.soft_targets import Store
from fairseq_ext.training.loss import Labels, LossOptions, distillation_loss

ROUNDS = 3
WORDS, TOKENS, WIDTH, K = 256_000, 4096, 512, 20
SIZE = "--{0}-layers 3 --{0}-embed-dim 192 --{0}-ffn-embed-dim 768 --{0}-attention-heads 4"
STUDENT = f"--arch transformer --share-all-embeddings {SIZE.format('encoder')} {SIZE.format('decoder')}"
TRAINING = "--optimizer adam --max-tokens 3000 --max-update 18 --log-interval 6 --no-save --disable-validation"
PEAK = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(-1).ru_maxrss)"


def _decoding_rate(flags: str) -> float:
    """Sentences a second, by fairseq's own timer."""
    result = subprocess.run([BIN / "fairseq-generate", *flags.split()], capture_output=True, text=True, check=True)
    return float(re.findall(r"([\d.]+) sentences/s", result.stdout + result.stderr)[-1])


def saving(data: str, folder: Path) -> None:
    flags = f"{data} --task ext_{TASK} --path {paths(FIXTURES, 'member-a')}"
    rates = [
        [_decoding_rate(flags + extra) for extra in ("", f" --save-soft-targets {folder}/{n}")] for n in range(ROUNDS)
    ]
    print(f"saving adds {statistics.median(plain / saved - 1 for plain, saved in rates):.0%} to beam-5 decoding")
    size = sum(file.stat().st_size for file in (folder / "0").glob("part-*"))
    print(f"the store takes {size / Store(folder / '0').target_lengths.sum():.1f} bytes a target token")


def growth(folder: Path) -> None:
    peaks = []
    for lines in (1100, 11_000):
        (folder / "text").write_text("\n".join(read(FIXTURES, "multi30k/train", "en", slice(lines))))
        flags = f"--path {paths(FIXTURES, 'member-a')} -s en -t de -i {folder}/text -o {folder}/out --quiet"
        command = [BIN / "fairseq-ext", "translate", *flags.split(), "--save-soft-targets", folder / f"lines-{lines}"]
        peaks.append(
            int(subprocess.run([sys.executable, "-c", PEAK, *command], capture_output=True, check=True).stdout)
        )
    print(f"ten times the corpus takes {peaks[1] / peaks[0]:.2f}× the peak memory")


def training(folder: Path) -> None:
    """On stored references, so that both criteria get the same sentences."""
    for file in list(folder.glob("test.en-de.*")):
        shutil.copy(file, folder / file.name.replace("test", "train"))
    task = f"{folder} --user-dir fairseq_ext --task ext_{TASK}"
    _decoding_rate(
        f"{task} -s en -t de --path {paths(FIXTURES, 'member-a')} --score-reference --save-soft-targets {folder}/refs"
    )
    flags = f"{task} {STUDENT} {TRAINING} --valid-subset test --label-smoothing 0.1 --log-format json"

    def rate(criterion: str) -> float:
        log = subprocess.run(
            [BIN / "fairseq-train", *f"{flags} {criterion}".split()], capture_output=True, text=True, check=True
        )
        return statistics.mean(map(float, re.findall(r'"wps": "([\d.]+)"', log.stdout + log.stderr)[1:]))

    stock, ours = (
        "--criterion label_smoothed_cross_entropy",
        f"--criterion topk_distillation --soft-targets {folder}/refs",
    )
    print(
        f"a training step takes {statistics.median(rate(stock) / rate(ours) for _ in range(ROUNDS)):.2f}× stock's time"
    )


def loss_memory(dense: bool) -> int:
    features, weight = (torch.randn(rows, WIDTH).mul_(0.05).requires_grad_() for rows in (TOKENS, WORDS))
    labels = Labels(torch.randint(WORDS, (TOKENS,)), torch.randint(WORDS, (TOKENS, K)), torch.full((TOKENS, K), -3.1))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if dense:  # the least that a dense KL needs: it keeps no dense teacher, and has no cross-entropy term
        (features @ weight.T).log_softmax(-1).gather(1, labels.top_tokens).sum().backward()
    else:
        distillation_loss(features, weight, None, labels, LossOptions(smoothing=0.1)).loss.backward()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before


def main() -> None:
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        saving(prepare(FIXTURES, folder, CAPTIONS, "en-de"), folder)
        training(folder)
        growth(folder)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        dense, fused = pool.map(loss_memory, [True, False], chunksize=1)
    print(f"the loss needs 1/{dense / fused:.1f} of dense KL's peak memory, with {WORDS:,} words and {TOKENS:,} tokens")


if __name__ == "__main__":
    main()
