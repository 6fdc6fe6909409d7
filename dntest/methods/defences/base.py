from abc import abstractmethod
from typing import ClassVar

import numpy as np

from dntest.core.arrays import Inputs, Mask, Scores
from dntest.core.config import Count
from dntest.core.errors import DntestError
from dntest.data.suite import Suite
from dntest.methods.base import Method, Need
from dntest.methods.context import Context
from dntest.methods.generators import runner
from dntest.methods.generators.base import Generator


class Defence(Method):
    needs: ClassVar[tuple[Need, ...]] = ("model", "training data", "classes")
    after_fit: ClassVar[tuple[str, ...]] = ("sample",)

    sample: Count = 1000
    """Maximum number of errors per suite to score, and also of correctly predicted test inputs."""

    @abstractmethod
    def score(self, inputs: Inputs, context: Context) -> Scores:
        """Return a score for each input. Higher is more suspicious."""

    @abstractmethod
    def flags(self, scores: Scores, context: Context) -> Mask:
        """Return which inputs the defence flags, given their scores."""


def correct_samples(count: int, context: Context) -> Suite:
    """Draw `count` training inputs, and return those that the model predicts correctly."""
    drawn = runner.draw_sources(context.train, count, context.seed, context.task)
    wrong = [context.judge(drawn.read(rows), drawn.labels[rows]).errors for rows in drawn.batch_rows()]
    if not wrong or (right := ~np.concatenate(wrong)).sum() < 2:
        raise DntestError("it learns from labelled training inputs that the model gets right, and there are too few.")
    return drawn.take(right)


def adversarial_samples(attack: Generator, sources: Suite, context: Context) -> Inputs:
    """Run an attack on the sources, and return the cases that the model gets wrong."""
    found = [
        batch.inputs[context.judge(batch.inputs, sources.labels[batch.source]).errors]
        for batch in runner.generate(attack, sources, context)
    ]
    return np.concatenate(found)
