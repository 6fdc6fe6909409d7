"""All that a method of your own needs. Subclass one of the bases, and name it in a spec as `module:Class`."""

from dntest.core.errors import DntestError
from dntest.methods.context import Context
from dntest.methods.explainers.base import Explainer
from dntest.methods.filters.base import Filter
from dntest.methods.generators.base import Cases, Generator, Sources
from dntest.methods.prioritizers.base import Prioritizer, Unlabelled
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
