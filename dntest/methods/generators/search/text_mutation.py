"""The mutations with which a search changes a text: typos and synonyms, one word at a time."""

from functools import partial

import numpy as np

from dntest.core.arrays import Inputs
from dntest.data.formats.thesaurus import Thesaurus
from dntest.data.texts import TokenizedText
from dntest.methods.generators.search.mutation import UNCHANGED, Mutants, Random
from dntest.methods.generators.text.perturbations import Change, synonym, typo


class TextMutator:
    def __init__(self, changed: float, thesaurus: Thesaurus | None) -> None:
        self._changed = changed
        self._changes: list[Change] = [typo, partial(synonym, thesaurus)] if thesaurus else [typo]
        self.operators = ["typo", "synonym"]

    def start(self, inputs: Inputs) -> Mutants:
        mutants = np.zeros(len(inputs), [("inputs", object), ("reference", object), ("operator", np.int16)])
        mutants["inputs"], mutants["reference"], mutants["operator"] = inputs, inputs, UNCHANGED
        return mutants

    def mutate(self, mutants: Mutants, random: Random) -> None:
        """Change one word of each mutant in place. At the cap, only words that were already changed can change.

        Each change starts from the source's word, so that typos never accumulate.
        """
        for mutant in mutants:
            text, original = TokenizedText(mutant["inputs"]), TokenizedText(mutant["reference"]).words
            changed = [index for index, word in enumerate(text.words) if word != original[index]]
            mutant["operator"] = UNCHANGED
            for index in random.permutation(
                changed if len(changed) >= text.max_changes(self._changed) else len(original)
            ):
                operator = random.integers(len(self._changes))
                if (word := self._changes[operator](original[index], random)) != original[index]:
                    mutant["inputs"], mutant["operator"] = text.replaced({index: word}), operator
                    break
