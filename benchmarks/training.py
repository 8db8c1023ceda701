"""LoRA training of a language model on prompted captions: `fairseq-train` beside `transformers` with `peft`.

Both get the same prompts and batch size. A rate is the median step's, in CPU time, without start-up.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import peft
import torch
import transformers
from commands import ext, framed, run
from fairseq.trainer import Trainer
from real_data import read

from benchmarks import FIXTURES
from fairseq_ext import Translator
from fairseq_ext.backends.process import keep_freed_memory

MODEL, RANK, BATCH, STEPS = "HuggingFaceTB/SmolLM2-135M-Instruct", 16, 16, 6


def timed(step: Callable[..., Any], times: list[float]) -> Callable[..., Any]:
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        start = time.process_time()
        result = step(*arguments, **keywords)
        times.append(time.process_time() - start)
        return result

    return wrapped


def ours(folder: Path, bf16: bool) -> list[float]:
    times: list[float] = []
    flags = f"{folder}/data --user-dir fairseq_ext --task ext_hub --arch ext_hub -s fr -t en --lora-rank {RANK}"
    flags += f" --finetune-from-model {folder}/model/model.pt --optimizer adam --lr 5e-4 --batch-size {BATCH}"
    flags += " --max-epoch 1 --no-save --disable-validation --num-workers 0 --log-format none"
    with mock.patch.object(Trainer, "train_step", timed(Trainer.train_step, times)):
        run("train", f"{flags} --bf16" if bf16 else flags)
    return times


def peer(folder: Path, pairs: list[tuple[str, str]], bf16: bool, attention: str) -> list[float]:
    """With batches of like length, and logits only where there is a loss."""
    translator, tokenizer = Translator(folder / "model/model.pt", "fr", "en"), transformers.AutoTokenizer
    encode, rows = tokenizer.from_pretrained(MODEL), []
    for source, target in pairs:
        prompt = framed(translator, source)
        rows.append(([*prompt.source, *prompt.start], [*encode(f" {target}").input_ids, encode.eos_token_id]))
    rows.sort(key=lambda row: sum(map(len, row)))
    dtype = torch.bfloat16 if bf16 else torch.float32
    base = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype, attn_implementation=attention)
    config = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")
    model = peft.get_peft_model(base, config, autocast_adapter_dtype=False)
    optimizer = torch.optim.AdamW([x for x in model.parameters() if x.requires_grad], 5e-4)

    def step(batch: list[tuple[list[int], list[int]]]) -> None:
        width, kept = max(sum(map(len, row)) for row in batch), max(len(target) for _, target in batch)
        tokens = torch.tensor([[-1] * (width - len(a) - len(b)) + a + b for a, b in batch])
        labels = torch.tensor([[-100] * (kept - len(target)) + target for _, target in batch])
        logits = model(input_ids=tokens.clamp(min=0), attention_mask=tokens >= 0, logits_to_keep=kept + 1).logits
        torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1).float(), labels.flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()

    times: list[float] = []
    for start in range(0, len(rows), BATCH):
        timed(step, times)(rows[start : start + BATCH])
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=0, help="how many the prompt has")
    parser.add_argument("--bf16", action="store_true")
    flags = parser.parse_args()
    keep_freed_memory()  # for the peer too
    sides = [read(FIXTURES, "multi30k/train", code, slice(flags.examples + BATCH * STEPS)) for code in ("fr", "en")]
    pairs = list(zip(*sides, strict=True))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for code, lines in zip(("fr", "en"), sides, strict=True):
            (folder / f"text.{code}").write_text("\n".join(lines[flags.examples :]), "utf-8")
        (folder / "examples").write_text("\n".join(map("\t".join, pairs[: flags.examples])), "utf-8")
        examples = f"--prompt-examples {folder}/examples" if flags.examples else ""
        ext(f"import {MODEL} -s fr -t en {examples} -o {folder}/model")
        ext(f"prepare -s fr -t en --train {folder}/text --valid {folder}/text --hub-model {MODEL} -o {folder}/data")
        times = {"ours": ours(folder, flags.bf16)}
        for attention in ("sdpa", "eager"):
            times[f"peft, {attention} attention"] = peer(folder, pairs[flags.examples :], flags.bf16, attention)
    for name, own in times.items():
        ratio = statistics.median(own) / statistics.median(times["ours"])
        print(f"{name}: {BATCH / statistics.median(own):.2f} pairs a second; our speed-up {ratio:.2f}×")


if __name__ == "__main__":
    main()
