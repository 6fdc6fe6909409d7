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
    """Maximum number of synonyms to try per word."""


class Pwws(PwwsSettings, Generator):
    """A greedy attack by synonyms. It needs no gradients."""

    method: Literal["pwws"] = "pwws"
    needs = ("model", "classes")
    takes = ("texts",)
    strengths = ("changed", "candidates")

    def restore(self, fitted: Fitted, context: Context) -> Thesaurus:
        return read_thesaurus(self.synonyms)

    def generate(self, sources: Sources, context: Context) -> Cases:
        texts, outputs, wrong = context.judge(sources.inputs, sources.labels)
        untried = np.zeros(len(sources), dtype=bool)
        for i in np.flatnonzero(~wrong):
            text, label = TokenizedText(texts[i]), sources.labels[i]
            swaps = self._swaps(text, outputs[i : i + 1], label, context)[: text.max_changes(self.changed)]
            untried[i] = not swaps
            steps = as_batch([texts[i], *(text.replaced(dict(swaps[: count + 1])) for count in range(len(swaps)))])
            errors = context.judge(steps, np.full(len(steps), label)).errors
            texts[i] = steps[errors.argmax() if errors.any() else -1]
        return Cases(texts, rejected=untried)

    def _swaps(self, text: TokenizedText, original: Outputs, label: int, context: Context) -> list[tuple[int, str]]:
        """Return each word's index and most harmful synonym, in the order in which to apply them."""

        def probability_drops(swaps: list[tuple[int, str]]) -> Scores:
            return np.asarray(
                _error_probability(predict_swaps(text, swaps, context), label) - _error_probability(original, label)
            )

        words = enumerate(text.words[:MAX_WORDS])
        swaps = [(index, one) for index, word in words for one in context.fitted.of(word)[: self.candidates]]
        if not swaps:
            return []
        harm, word_indexes = probability_drops(swaps), np.array([index for index, _ in swaps])
        indexes = np.unique(word_indexes)
        best = np.array([np.where(word_indexes == index, harm, -np.inf).argmax() for index in indexes])
        saliency = softmax(probability_drops([(int(index), UNKNOWN) for index in indexes]))
        return [swaps[best[i]] for i in np.argsort(-saliency * harm[best], kind="stable")]


def _error_probability(outputs: Outputs, label: int) -> Scores:
    """Return one minus the label's probability, without losing precision where that probability is close to one."""
    return np.asarray(np.exp(np.delete(log_softmax(outputs), label, axis=1)).sum(axis=1))
