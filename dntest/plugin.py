"""All that a method of your own needs. Subclass one of the bases, and name it in a spec as `module:Class`."""

from dntest.core.errors import DntestError
from dntest.methods.context import Context
from dntest.methods.explainers.base import Explainer
from dntest.methods.filters.base import Filter
from dntest.methods.generators.base import Cases, Generator, Sources
from dntest.methods.prioritizers.base import Prioritizer, Unlabelled
from dntest.methods.slicers.base import Slice, SliceData, Slicer
from dntest.models.backend import Backend
from dntest.models.layers import Layer
from dntest.tasks.base import Task
from dntest.tasks.metrics import Metric

__all__ = [
    "Backend",
    "Cases",
    "Context",
    "DntestError",
    "Explainer",
    "Filter",
    "Generator",
    "Layer",
    "Metric",
    "Prioritizer",
    "Slice",
    "SliceData",
    "Slicer",
    "Sources",
    "Task",
    "Unlabelled",
]
