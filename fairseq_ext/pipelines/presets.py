"""Students that are trained from scratch, and how much training and vocabulary their text can use."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fairseq_ext.pipelines.model_flags import ScratchKind, language_flags
from fairseq_ext.text.layouts import Direction

VOCAB_SIZES = {0: 4000, 100_000: 8000, 1_000_000: 16_000}  # from this many sentences on


class Preset(NamedTuple):
    """The decoder runs once for each token, and the encoder once for a sentence, so depth is cheapest there."""

    encoder_layers: int
    decoder_layers: int
    width: int
    heads: int
    learning_rate: float

    def parameters(self, vocab_size: int) -> int:
        return (12 * self.encoder_layers + 16 * self.decoder_layers) * self.width**2 + vocab_size * self.width

    def flags(self) -> list[str]:
        sizes = {"embed-dim": self.width, "ffn-embed-dim": 4 * self.width, "attention-heads": self.heads}
        return [
            *("--arch=transformer", "--share-all-embeddings", "--dropout=0.1"),
            *("--encoder-normalize-before", "--decoder-normalize-before"),
            *(f"--encoder-layers={self.encoder_layers}", f"--decoder-layers={self.decoder_layers}"),
            *(f"--{side}-{name}={size}" for side in ("encoder", "decoder") for name, size in sizes.items()),
        ]


PRESETS = {"tiny": Preset(4, 2, 192, 4, 2e-3), "base": Preset(12, 2, 512, 8, 7e-4)}


class PresetKind(ScratchKind):
    """For one direction it is a bilingual model, which spends no step on a language tag."""

    def __init__(self, preset: Preset, directions: Sequence[Direction], texts: Sequence[str], size: int) -> None:
        super().__init__(directions[0], texts, size, preset.learning_rate)
        self.architecture, self.is_bilingual = preset.flags(), len(directions) == 1
        self.parameters = preset.parameters(size)

    def task_flags(self, directions: Sequence[Direction], *, training: bool) -> list[str]:
        if not self.is_bilingual:
            return super().task_flags(directions, training=training)
        return ["--task=ext_translation", *language_flags(self.spell(directions[0]))]

    def write_vocabulary(self, folder: Path) -> None:
        super().write_vocabulary(folder)
        for language in self.spell(Direction(*self.languages)):  # stock fairseq looks for these
            shutil.copyfile(folder / "dict.txt", folder / f"dict.{language}.txt")


def vocab_size_for(sentences: int) -> int:
    return max(size for least, size in VOCAB_SIZES.items() if sentences >= least)
