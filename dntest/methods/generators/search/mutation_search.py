"""What the searches by mutation have in common."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from dntest.core.arrays import Inputs, Mask, Rows, flatten
from dntest.core.config import Fraction, PixelFraction, ProjectPath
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
    """The image mutations to use. Leave out those that change a label, such as `rotation` for a steering angle."""
    few: Fraction = 0.02
    """L0 limit: apart from one affine step, a mutant changes less than this fraction of values, or meets `faint`."""
    faint: PixelFraction = 0.2
    """L-infinity limit: a mutant whose largest change is below this may change any number of pixels."""
    synonyms: ProjectPath | None = None
    """Path of the thesaurus for texts: a WordNet folder or a CSV. Without one, every mutation is a typo."""

    def own_files(self) -> Mapping[str, list[Path]]:
        return {"synonyms": [Path(self.synonyms)]} if self.synonyms else {}

    def mutator(self, context: Context) -> Mutator:
        if context.form.kind == "texts":
            return TextMutator(self.changed, read_thesaurus(self.synonyms) if self.synonyms else None)
        return ImageMutator(context.images, self.operators, self.few, self.faint)


def mark_changed(changed: Mask, mutants: Inputs, source_rows: Rows, sources: Inputs) -> None:
    """Set `changed` for each source that has a mutant which differs from it. Other sources count as untested."""
    rows = np.flatnonzero(~changed[source_rows])
    changed[source_rows[rows][flatten(mutants[rows] != sources[source_rows[rows]]).any(axis=1)]] = True
