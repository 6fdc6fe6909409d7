"""Multi-label classification: how its labels are stored, its model's outputs, and its metrics."""

from dntest.tasks.multilabel.task import Multilabel

__all__ = ["Multilabel"]
