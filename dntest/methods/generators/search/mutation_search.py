"""What the searches by mutation have in common."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from dntest.core.arrays import Inputs, Mask, Rows, flatten
from dntest.core.config import PixelShare, ProjectPath, Share
from dntest.data.formats.thesaurus import read_thesaurus
from dntest.methods.base import ANY_KIND
from dntest.methods.context import Context
from dntest.methods.generators.base import PopulationSearch
from dntest.methods.generators.search.mutation import OPERATORS, ImageMutator, Mutator, Operator
from dntest.methods.generators.search.text_mutation import TextMutator
from dntest.methods.generators.text.perturbations import WordBudget

ONLY_FOR = {"operators": "images", "few": "images", "faint": "images", "changed": "texts", "synonyms": "texts"}
"""The settings that only one kind of input reads."""


class MutationSearch(WordBudget, PopulationSearch):
    takes = ANY_KIND

    operators: Annotated[list[Operator], Field(min_length=1)] = Field(default=list(OPERATORS))
    """The mutations of an image. Leave out those that change a label, such as `rotation` for a steering angle."""
    few: Share = 0.02
    """Beside one affine step, a mutant changes less than this share of an image's values, or stays `faint`."""
    faint: PixelShare = 0.2
    """A change below this may touch any number of pixels."""
    synonyms: ProjectPath | None = None
    """For texts: a WordNet folder or a table. Without one, every mutation is a typo."""

    def own_files(self) -> Mapping[str, list[Path]]:
        return {"synonyms": [Path(self.synonyms)]} if self.synonyms else {}

    def mutator(self, context: Context) -> Mutator:
        if context.form.kind == "texts":
            return TextMutator(self.changed, read_thesaurus(self.synonyms) if self.synonyms else None)
        return ImageMutator(context.images, self.operators, self.few, self.faint)


def note_changes(changed: Mask, mutants: Inputs, owners: Rows, sources: Inputs) -> None:
    """Marks the sources of the mutants that differ from them. Any other has not been tested."""
    rows = np.flatnonzero(~changed[owners])
    changed[owners[rows][flatten(mutants[rows] != sources[owners[rows]]).any(axis=1)]] = True
