"""Typos and synonyms, under a cap on the share of a text's words that change."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from dntest.core.arrays import Fitted
from dntest.core.config import ProjectPath, Share
from dntest.data.formats.thesaurus import Thesaurus, read_thesaurus
from dntest.data.texts import TokenizedText, as_batch
from dntest.methods.base import Method
from dntest.methods.context import Context
from dntest.methods.generators.base import Cases, Generator, Sources

Random = np.random.Generator
Change = Callable[[str, Random], str]
"""Gives the word itself where it has no other."""
KEY_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
NEIGHBOURS = {key: row[max(0, at - 1) : at] + row[at + 1 : at + 2] for row in KEY_ROWS for at, key in enumerate(row)}


def typo(word: str, random: Random) -> str:
    """Inside a word of at least four letters, which then stays readable (Pruthi et al. 2019)."""
    if len(word) < 4 or not word.isalpha():
        return word
    at = int(random.integers(1, len(word) - 1))
    before, letter, after = word[:at], word[at], word[at + 1 :]
    slips = [before + after, before + 2 * letter + after]
    slips += [before + key + after for key in NEIGHBOURS.get(letter, "")]
    slips += [before + after[0] + letter + after[1:]] * (len(after) > 1 and after[0] != letter)
    return slips[random.integers(len(slips))]


def synonym(thesaurus: Thesaurus, word: str, random: Random) -> str:
    found = thesaurus.of(word) or [word]
    return found[random.integers(len(found))]


class WordBudget(Method):
    changed: Share = Field(default=0.1, gt=0)
    """The largest share of a text's words that change. One always may."""


class WithSynonyms(WordBudget):
    synonyms: ProjectPath
    """A WordNet folder, or a CSV with the columns `word` and `synonyms`."""

    def own_files(self) -> Mapping[str, list[Path]]:
        return {"synonyms": [Path(self.synonyms)]}


class TextPerturbation(WordBudget, Generator):
    takes = ("texts",)
    strengths = ("changed",)

    @abstractmethod
    def change(self, word: str, random: Random, context: Context) -> str: ...

    def generate(self, sources: Sources, context: Context) -> Cases:
        made = []
        for text, random in zip(map(TokenizedText, sources.inputs), sources.random, strict=True):
            changes, wanted = dict[int, str](), random.integers(text.allowance(self.changed)) + 1
            for place in random.permutation(len(text.words)):
                if (
                    len(changes) < wanted
                    and (word := self.change(text.words[place], random, context)) != text.words[place]
                ):
                    changes[place] = word
            made.append(text.replaced(changes))
        # A text that offers nothing to change has not been tested.
        return Cases(as_batch(made), rejected=as_batch(made) == sources.inputs)


class Typos(TextPerturbation):
    """Drops, doubles or swaps a letter, or hits the key beside it."""

    method: Literal["typos"] = "typos"

    def change(self, word: str, random: Random, context: Context) -> str:
        return typo(word, random)


class Synonyms(WithSynonyms, TextPerturbation):
    """Swaps words for synonyms, at random."""

    method: Literal["synonyms"] = "synonyms"

    def restore(self, fitted: Fitted, context: Context) -> Thesaurus:
        return read_thesaurus(self.synonyms)

    def change(self, word: str, random: Random, context: Context) -> str:
        return synonym(context.fitted, word, random)
