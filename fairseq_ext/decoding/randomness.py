"""Random numbers that leave a host program's generators as they were."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


class PrivateRandomness:
    """Dropout and sampling draw from torch's global generators, so their states are swapped in and out."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self._generators = [torch.default_generator]
        if device.type == "cuda":
            self._generators.append(torch.cuda.default_generators[device.index])
        self._states = [torch.Generator(each.device).manual_seed(seed).get_state() for each in self._generators]

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for place, generator in enumerate(self._generators):
            state, self._states[place] = self._states[place], generator.get_state()
            generator.set_state(state)
