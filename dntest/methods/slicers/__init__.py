"""Slicers propose subsets of a suite, among which the search looks for where a model got worse."""

from dntest.core.config import by_name
from dntest.methods.slicers.base import Slicer
from dntest.methods.slicers.column import Column
from dntest.methods.slicers.embedding import Embedding
from dntest.methods.slicers.properties import Properties
from dntest.methods.slicers.words import Words

SLICERS: dict[str, type[Slicer]] = by_name(Column, Properties, Embedding, Words)
