"""What a translation keeps of its source's names and numbers, and what it invents."""

from typing import NamedTuple


class Fidelity(NamedTuple):
    wanted: int = 0  # how many the source has
    lost: tuple[str, ...] = ()  # as the source writes them
    invented: tuple[str, ...] = ()  # as the translation writes them
    is_changed: bool = False  # beyond what a good translator would do

    @property
    def score(self) -> float:
        """1 if all are kept and none is invented, and 0 if none is kept."""
        everything = self.wanted + len(self.invented)
        return (self.wanted - len(self.lost)) / everything if everything else 1.0

    def is_worse_than(self, other: "Fidelity") -> bool:
        """Whether it loses one that the other translation of its source keeps, or invents more."""
        return not set(self.lost) <= set(other.lost) or len(self.invented) > len(other.invented)

    def joined(self, other: "Fidelity") -> "Fidelity":
        return Fidelity(
            self.wanted + other.wanted,
            self.lost + other.lost,
            self.invented + other.invented,
            self.is_changed or other.is_changed,
        )
