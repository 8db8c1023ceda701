"""The scoring rule and the search, written slowly and apart: one sentence, no cache, float64, stock modules."""

import copy
from dataclasses import dataclass, field

import numpy as np
import torch
from fairseq import checkpoint_utils, options, tasks


def load(flags, path):
    """A model and its dictionary, under the task that `flags` set up."""
    task = tasks.setup_task(options.parse_args_and_arch(options.get_generation_parser(), flags.split()))
    (model,), _ = checkpoint_utils.load_model_ensemble([path], task=task)
    return model.eval(), task.target_dictionary


def frame(style, words, source, target):
    """The encoder's input and the decoder's start, as text."""
    return {
        "bilingual": (f"{words} </s>", "</s>"),
        "m2m": (f"__{source}__ {words} </s>", f"</s> __{target}__"),
        "source-tag": (f"__{target}__ {words} </s>", "</s>"),
        "replacing": (f"{words} __{source}__", f"__{target}__"),
        "mbart": (f"{words} </s> [{source}]", f"[{target}]"),
    }[style]


def weaken(model, spec):
    model = copy.deepcopy(model)
    kind, _, amount = spec.partition(":")
    if kind == "early-exit":
        del model.decoder.layers[int(amount) :]
        return model
    for layer in model.decoder.layers:
        for parameter in layer.encoder_attn.out_proj.parameters():
            parameter.data *= float(amount or 0)
    return model


@dataclass
class SlowRule:
    dictionary: object
    members: list  # of (model, style, weight)
    pair: tuple = ("en", "de")
    mode: str = "prob"
    temperature: float = 1.0
    source_weight: float = 0.0
    other_sources: list = field(default_factory=list)
    language_weight: float = 0.0
    languages: list = field(default_factory=list)
    amateurs: list = field(default_factory=list)
    gamma: float | None = None
    beta: float = 0.05
    alpha: float = 0.0

    def ids(self, text):
        return [self.dictionary.index(word) for word in text.split()]

    def mixture(self, models, words, target, prefix):
        """(len(prefix) + 1, V): the distribution after each length of the prefix."""
        logs = []
        for model, style, _ in models:
            source, start = map(self.ids, frame(style, words, self.pair[0], target))
            with torch.no_grad():
                logits = model(torch.tensor([source]), torch.tensor([len(source)]), torch.tensor([start + prefix]))[0]
            logs.append((logits[0, len(start) - 1 :].double() / self.temperature).log_softmax(-1).numpy())
        weights = [weight for _, _, weight in models]
        if self.mode == "prob":
            return np.average(np.exp(logs), axis=0, weights=weights)
        product = np.exp(np.average(logs, axis=0, weights=weights))
        return product / product.sum(-1, keepdims=True)

    def terms(self, words, prefix):
        """p, s with implausible words at 0, and what the amateur adds to log s."""
        target = self.pair[1]
        p = self.mixture(self.members, words, target, prefix)
        s = p.copy()
        for other in self.other_sources:
            s -= self.source_weight / len(self.other_sources) * self.mixture(self.members, other, target, prefix)
        for language in self.languages:
            s -= self.language_weight * self.mixture(self.members, words, language, prefix)
        s[p < self.alpha * p.max(-1, keepdims=True)] = 0
        bonus = np.zeros_like(p)
        if self.amateurs:
            gamma = 1 - p.max(-1, keepdims=True) ** self.beta if self.gamma is None else self.gamma
            bonus = -gamma * np.log(self.mixture(self.amateurs, words, target, prefix))
        return p, s.clip(min=0), bonus

    def assert_scores(self, words, tokens, scores):
        """`scores` are those of `tokens`, which follow any tag and were not forced."""
        _, s, bonus = (term[range(len(tokens)), tokens] for term in self.terms(words, tokens[:-1]))
        ours = np.array(scores) - bonus
        with np.errstate(divide="ignore", invalid="ignore"):
            close = (np.abs(ours - np.log(s)) < 1e-3) | (np.abs(np.exp(ours) - s) < 1e-6)  # terms may nearly cancel
        assert close.all(), (words, ours, s)

    def search(self, words, beam, longest):
        """The best translation under a model without leading tags."""
        end, live, finished = self.dictionary.eos(), [(0.0, [])], []
        while live and len(finished) < beam:
            length = len(live[0][1])
            terms = [[term[-1] for term in self.terms(words, prefix)] for _, prefix in live]
            allowed = [end] if length == longest else [w for w in range(len(terms[0][0])) if w != self.dictionary.pad()]
            allowed = [word for word in allowed if word != end or length]
            candidates = [
                (total + np.log(s[word]) + bonus[word], [*prefix, word])
                for (total, prefix), (_, s, bonus) in zip(live, terms, strict=True)
                for word in allowed
                if s[word] > 0 and length < longest
            ] or [
                (total + np.log(p[word]), [*prefix, word])
                for (total, prefix), (p, _, _) in zip(live, terms, strict=True)
                for word in allowed
            ]
            candidates.sort(reverse=True)
            finished += [(total / len(tokens), tokens) for total, tokens in candidates[:beam] if tokens[-1] == end]
            live = [candidate for candidate in candidates if candidate[1][-1] != end][:beam]
        return self.dictionary.string(max(finished[:beam])[1])
