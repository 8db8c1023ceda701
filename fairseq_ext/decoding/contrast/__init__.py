"""The contrast terms. Each has a file with its flags, and is named twice here."""

from dataclasses import dataclass

from fairseq_ext.decoding.contrast.amateurs import AmateurContrast, AmateurFlags
from fairseq_ext.decoding.contrast.base import Context, Inputs, Term
from fairseq_ext.decoding.contrast.languages import LanguageContrast, LanguageFlags
from fairseq_ext.decoding.contrast.sources import SourceContrast, SourceFlags
from fairseq_ext.errors import InputError

TERMS: tuple[Term, ...] = (SourceContrast(), LanguageContrast(), AmateurContrast())


@dataclass
class ContrastFlags(AmateurFlags, LanguageFlags, SourceFlags):
    pass


def contrastive_inputs(options: ContrastFlags, context: Context) -> list[Inputs]:
    """Raises if the models cannot be given them, or if they weigh too much together."""
    inputs = [found for term in TERMS if (found := term.inputs(options, context))]
    total = sum(weight for each in inputs for weight in each.weights)
    if total > 1 + 1e-9:
        listed = ", and ".join(each.description for each in inputs)
        raise InputError(f"the contrast weights add up to {total:g}, and the limit is 1: {listed}")
    return inputs
