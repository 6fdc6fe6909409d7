"""All that a method of your own needs. Subclass one of the bases, and name it in a spec as `module:Class`."""

from dntest.context import Context
from dntest.errors import DntestError
from dntest.explainers.base import Explainer
from dntest.filters.base import Filter
from dntest.generators.base import Cases, Generator, Sources
from dntest.prioritizers.base import Prioritizer, Unlabelled
from dntest.tasks.base import Task

__all__ = [
    "Cases",
    "Context",
    "DntestError",
    "Explainer",
    "Filter",
    "Generator",
    "Prioritizer",
    "Sources",
    "Task",
    "Unlabelled",
]
