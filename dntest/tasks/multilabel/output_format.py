"""Outputs that hold an independent logit for each class."""

from collections.abc import Sequence

import numpy as np
import scipy

from dntest.core.arrays import Array, Outputs
from dntest.data.suite import Suite
from dntest.models.backend import Backend
from dntest.models.config import ModelSettings
from dntest.models.outputs import OutputAdapter
from dntest.tasks.annotations import AnnotationOutputs, as_targets
from dntest.tasks.multilabel import stored_labels
from dntest.tasks.multilabel.adapter import SigmoidAdapter
from dntest.tasks.multilabel.target_format import LabelSetTargets


class ClassScores(AnnotationOutputs):
    def adapter(self, backend: Backend, x: Array, settings: ModelSettings) -> OutputAdapter:
        return SigmoidAdapter.detect(backend, x, settings.outputs)

    def read_answers(self, answers: Array, own: Sequence[str], tested: Sequence[str], cases: Suite) -> Outputs:
        targets, cells = LabelSetTargets(tuple(own)), stored_labels.split_cells(answers.tolist())
        marks = targets.marks(targets.class_sets(as_targets(cells))).astype(np.float32)
        return SigmoidAdapter(kind="probabilities").reordered(own, tested).read(marks)

    def comparable(self, outputs: Outputs) -> Outputs:
        return np.asarray(scipy.special.expit(outputs.astype(np.float64)))
