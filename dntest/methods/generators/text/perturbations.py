"""Typos and synonyms, with a cap on the fraction of a text's words that change."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from dntest.core.arrays import Fitted
from dntest.core.config import Fraction, ProjectPath
from dntest.data.formats.thesaurus import Thesaurus, read_thesaurus
from dntest.data.texts import TokenizedText, as_batch
from dntest.methods.base import Method
from dntest.methods.context import Context
from dntest.methods.generators.base import Cases, Generator, Sources

Random = np.random.Generator
Change = Callable[[str, Random], str]
"""Returns a replacement for a word, or the word itself if there is none."""
KEY_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
NEIGHBOURS = {key: row[max(0, i - 1) : i] + row[i + 1 : i + 2] for row in KEY_ROWS for i, key in enumerate(row)}


def typo(word: str, random: Random) -> str:
    """Return the word with an inner typo (Pruthi et al. 2019), or unchanged if it has fewer than four letters."""
    if len(word) < 4 or not word.isalpha():
        return word
    i = int(random.integers(1, len(word) - 1))
    before, letter, after = word[:i], word[i], word[i + 1 :]
    typos = [before + after, before + 2 * letter + after]
    typos += [before + key + after for key in NEIGHBOURS.get(letter, "")]
    typos += [before + after[0] + letter + after[1:]] * (len(after) > 1 and after[0] != letter)
    return typos[random.integers(len(typos))]


def synonym(thesaurus: Thesaurus, word: str, random: Random) -> str:
    found = thesaurus.of(word) or [word]
    return found[random.integers(len(found))]


class WordBudget(Method):
    changed: Fraction = Field(default=0.1, gt=0)
    """Maximum fraction of a text's words that may change. At least one word is always allowed."""


class WithSynonyms(WordBudget):
    synonyms: ProjectPath
    """Path of the thesaurus: a WordNet folder, or a CSV with the columns `word` and `synonyms`."""

    def own_files(self) -> Mapping[str, list[Path]]:
        return {"synonyms": [Path(self.synonyms)]}


class TextPerturbation(WordBudget, Generator):
    takes = ("texts",)
    strengths = ("changed",)

    @abstractmethod
    def change(self, word: str, random: Random, context: Context) -> str: ...

    def generate(self, sources: Sources, context: Context) -> Cases:
        texts = []
        for text, random in zip(map(TokenizedText, sources.inputs), sources.random, strict=True):
            changes, wanted = dict[int, str](), random.integers(text.max_changes(self.changed)) + 1
            for index in random.permutation(len(text.words)):
                if (
                    len(changes) < wanted
                    and (word := self.change(text.words[index], random, context)) != text.words[index]
                ):
                    changes[index] = word
            texts.append(text.replaced(changes))
        # A text that offers nothing to change has not been tested.
        return Cases(as_batch(texts), rejected=as_batch(texts) == sources.inputs)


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
