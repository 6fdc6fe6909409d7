"""Probability weighted word saliency (Ren et al. 2019): swap in the most harmful synonyms until the label flips.

We swap no names, and look a word up as it is written, so 'films' has no synonyms in WordNet.
"""

from typing import Literal

import numpy as np

from dntest.core.arrays import Fitted, Outputs, Scores, log_softmax, softmax
from dntest.core.config import Count
from dntest.data.formats.thesaurus import Thesaurus, read_thesaurus
from dntest.data.texts import MAX_WORDS, UNKNOWN, TokenizedText, as_batch
from dntest.methods.context import Context
from dntest.methods.generators.base import Cases, Generator, Sources
from dntest.methods.generators.text.perturbations import WithSynonyms
from dntest.methods.word_masking import predict_swaps


class PwwsSettings(WithSynonyms):
    candidates: Count = 20
    """The most synonyms that are tried for a word."""


class Pwws(PwwsSettings, Generator):
    """A greedy attack by synonyms. It needs no gradients."""

    method: Literal["pwws"] = "pwws"
    needs = ("model", "classes")
    takes = ("texts",)
    strengths = ("changed", "candidates")

    def restore(self, fitted: Fitted, context: Context) -> Thesaurus:
        return read_thesaurus(self.synonyms)

    def generate(self, sources: Sources, context: Context) -> Cases:
        made, outputs, wrong = context.judge(sources.inputs, sources.labels)
        untried = np.zeros(len(sources), dtype=bool)
        for at in np.flatnonzero(~wrong):
            text, label = TokenizedText(made[at]), sources.labels[at]
            swaps = self._swaps(text, outputs[at : at + 1], label, context)[: text.allowance(self.changed)]
            untried[at] = not swaps
            steps = as_batch([made[at], *(text.replaced(dict(swaps[: count + 1])) for count in range(len(swaps)))])
            errors = context.judge(steps, np.full(len(steps), label)).errors
            made[at] = steps[errors.argmax() if errors.any() else -1]
        return Cases(made, rejected=untried)

    def _swaps(self, text: TokenizedText, whole: Outputs, label: int, context: Context) -> list[tuple[int, str]]:
        """Each word's most harmful synonym, in the order of use."""

        def falls(swaps: list[tuple[int, str]]) -> Scores:
            return np.asarray(_doubt(predict_swaps(text, swaps, context), label) - _doubt(whole, label))

        words = enumerate(text.words[:MAX_WORDS])
        swaps = [(place, one) for place, word in words for one in context.fitted.of(word)[: self.candidates]]
        if not swaps:
            return []
        harm, owners = falls(swaps), np.array([place for place, _ in swaps])
        places = np.unique(owners)
        best = np.array([np.where(owners == place, harm, -np.inf).argmax() for place in places])
        saliency = softmax(falls([(int(place), UNKNOWN) for place in places]))
        return [swaps[best[at]] for at in np.argsort(-saliency * harm[best], kind="stable")]


def _doubt(outputs: Outputs, label: int) -> Scores:
    """One minus the label's probability, which keeps its digits where that is close to one."""
    return np.asarray(np.exp(np.delete(log_softmax(outputs), label, axis=1)).sum(axis=1))
