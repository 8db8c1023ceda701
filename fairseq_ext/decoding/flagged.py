"""`--contrast-when flagged`: decode plainly, and again with contrast only where something looks wrong."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from fairseq_ext.decoding.batch import Batch, Results, Runner
from fairseq_ext.decoding.beams import Hypothesis
from fairseq_ext.decoding.contrast.languages import wrong_languages
from fairseq_ext.decoding.decoder import Decoder
from fairseq_ext.decoding.options import MethodOptions
from fairseq_ext.decoding.screening import OSCILLATING
from fairseq_ext.errors import InputError
from fairseq_ext.text.layouts import leading_tags

DETACHED = "detached"
WRONG_LANGUAGES = {"english": "en", "source": "src", "other": "en,src"}  # for each kind of off-target output
# The remedies when the user names no contrast.
SOURCE_CONTRAST, LANGUAGE_CONTRAST = 0.7, 1.0
NGRAM = 2

Place = tuple[int, int]  # a batch, and a row in it


class FlaggedContrast:
    """Runs batches as `Workers` does. The flagged sentences of all batches are decoded again together."""

    def __init__(self, runner: Runner, decoder: Decoder, processes: int, method: MethodOptions) -> None:
        self.runner, self.decoder, self.processes, self.method = runner, decoder, processes, method
        self.sentences = self.flagged = self.replaced = 0
        self.reasons: Counter[str] = Counter()

    def run(self, batches: Sequence[Batch]) -> list[Results]:
        plain = self.method.without_contrast()
        results = self.runner.run([batch._replace(method=plain, screen=1) for batch in batches])
        suspects: dict[Place, Batch] = {}
        for index, (batch, found) in enumerate(zip(batches, results, strict=True)):
            for row, (best, *_) in enumerate(found):
                if reasons := [*best.faults, DETACHED] if self._is_detached(batch, best) else best.faults:
                    self.reasons.update(reasons)
                    suspects[index, row] = batch.select([row])._replace(method=self._remedy(batch, reasons))

        size = max((len(batch.sources) for batch in batches), default=1)
        contrasted = self._decode_again(suspects, size)
        # Contrast can itself cause loops. Those get one more search, in which nothing may repeat.
        looping = [place for place, (best, *_) in contrasted.items() if OSCILLATING in best.faults]
        strict = self._decode_again({place: self._without_repeats(suspects[place]) for place in looping}, size)
        for (index, row), second in contrasted.items():
            # The searches' scores cannot be compared, and nor can their detachment. The first wins a tie.
            choices = (second, strict.get((index, row), second), results[index][row])
            chosen = min(choices, key=lambda hypotheses: len(hypotheses[0].faults))
            if chosen is not choices[-1]:
                results[index][row] = [hypothesis._replace(repaired=True) for hypothesis in chosen]
                self.replaced += 1
        self.sentences += sum(map(len, results))
        self.flagged += len(suspects)
        return results

    def _decode_again(self, sentences: dict[Place, Batch], size: int) -> dict[Place, list[Hypothesis]]:
        """Each is a batch of one. Those with the same settings are joined, by length."""
        alike: dict[str, list[Place]] = defaultdict(list)
        for place in sorted(sentences, key=lambda place: len(sentences[place].sources[0])):
            alike[repr((sentences[place].direction, sentences[place].method))].append(place)
        size = min(size, math.ceil(len(sentences) / self.processes)) or 1  # so that no worker is idle
        groups = [places[start : start + size] for places in alike.values() for start in range(0, len(places), size)]
        beam = self.decoder.options.beam
        batches = [Batch.joined([sentences[place] for place in group])._replace(screen=beam) for group in groups]
        found = zip(groups, self.runner.run(batches), strict=True)
        return {place: each for group, results in found for place, each in zip(group, results, strict=True)}

    def _without_repeats(self, batch: Batch) -> Batch:
        options = batch.options or self.decoder.options
        size = min(options.no_repeat_ngram_size or NGRAM, NGRAM)
        return batch._replace(options=replace(options, no_repeat_ngram_size=size))

    def summary(self) -> str:
        names = {kind: f"off-target ({kind})" for kind in WRONG_LANGUAGES}
        reasons = ", ".join(f"{count:,} {names.get(reason, reason)}" for reason, count in self.reasons.most_common())
        outcome = f": {reasons}; {self.replaced:,} got the contrasted translation" if self.flagged else ""
        return f"flagged {self.flagged:,} of {self.sentences:,} sentences{outcome}"

    def _is_detached(self, batch: Batch, best: Hypothesis) -> bool:
        """A model is unsure of what it makes up (Guerreiro, Voita and Martins 2023)."""
        lead = len(leading_tags(self.decoder.layout, batch.direction))
        return bool(best.token_scores[lead:].mean() < self.method.detached_below)

    def _remedy(self, batch: Batch, reasons: Sequence[str]) -> MethodOptions:
        if self.method.has_contrast():
            return self.method
        if wrong := next(filter(None, map(WRONG_LANGUAGES.get, reasons)), None):
            probe = replace(self.method, language_contrast=LANGUAGE_CONTRAST / 2, contrast_langs=wrong)
            try:
                if languages := wrong_languages(wrong, self.decoder.layout, batch.direction):
                    return replace(probe, language_contrast=LANGUAGE_CONTRAST / len(languages))
            except InputError:
                pass  # the model cannot be asked for that language, as a bilingual one cannot
        return replace(self.method, source_contrast=SOURCE_CONTRAST)
