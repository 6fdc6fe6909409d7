"""What a comparison reads: the models, and each one's predictions on each suite."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dntest.core.arrays import Array, ArrayFile
from dntest.core.digests import digest_value
from dntest.data.info import DatasetInfo
from dntest.data.modality import Modality
from dntest.data.suite import Suite
from dntest.evaluation.promotion import GateValues, Promotion
from dntest.evaluation.seed_records import SeedHistory
from dntest.evaluation.verdict_records import are_one_file
from dntest.models.config import ModelSettings
from dntest.spec.schema import Spec
from dntest.tasks import Task
from dntest.tasks.logits import class_order

if TYPE_CHECKING:
    import pandas as pd

TESTED, BASELINE, ANCHOR = "tested", "baseline", "anchor"
"""The roles of the models, besides those of the baseline's peers: `peer1`, `peer2` and so on."""
VALUES_AT_ONCE = 500_000


def model_key(role: str) -> str:
    """Return the spec key of the model in this role."""
    keys = {TESTED: "model", BASELINE: "baseline", ANCHOR: "baseline.anchor"}
    return keys.get(role) or f"baseline.peers.{role.removeprefix('peer')}"


class BlackBoxErrors(NamedTuple):
    """What attacks that need no gradient found on the sources of a gradient attack."""

    sources: "pd.DataFrame"
    """A row for each source, with `broken_by`, `distance` and `masked`."""
    outputs: Array
    """The model's outputs on the errors, in the order of their sources."""


@dataclass(frozen=True)
class Predictions:
    """One model's outputs on one suite, with a row for each case, and with the classes in the tested model's order."""

    suite: Suite
    outputs: Array | ArrayFile
    sources: "pd.DataFrame | None" = None
    """For a generated suite, a row for each input that the generator was given."""
    black_box: BlackBoxErrors | None = None

    @property
    def batch_size(self) -> int:
        """How many cases' outputs to hold at once."""
        return max(1, VALUES_AT_ONCE // int(np.prod(self.outputs.shape[1:])))


@dataclass(frozen=True)
class ComparedModel:
    """What is known of a model besides its outputs."""

    settings: ModelSettings
    classes: Sequence[str]
    """Its own classes, in the order of its raw outputs."""
    decision_rule: Mapping[str, Any]
    """The task's settings that turn its outputs into predictions, such as a threshold."""
    has_scores: bool = True
    """False if only the predicted class of each case is known."""
    promotion: Promotion | None = None
    form: Modality | None = None
    """How it was fed, if it was run."""


@dataclass(frozen=True)
class Experiment:
    """Some models, their predictions on the same suites, and the spec's rules by which those are judged."""

    spec: Spec
    info: DatasetInfo
    models: Mapping[str, ComparedModel]
    """By role, with the tested model first."""
    predictions: Callable[[str, str], Predictions]
    """Returns the predictions on the suite of a name, by the model in a role."""
    split: Callable[[str], Suite]
    """Returns the user's data under a key of `data`, such as `train`."""
    left_out: Mapping[str, "pd.DataFrame"] = field(default_factory=dict)
    """By suite, the file and the metadata of each input that it lacks because that is unreadable or holds NaN."""
    digests: Mapping[str, str] = field(default_factory=dict)
    """The digests of what was tested, by spec key."""
    seed_history: SeedHistory = field(default_factory=dict)
    past_gates: Sequence[GateValues] = ()
    """The gates of the models that were accepted before, the oldest first."""
    labelled_on_demand: Sequence[str] = ()
    """The suites that may lack most labels, besides those that are collected."""

    def task(self, role: str = TESTED) -> Task:
        """Return the spec's task, for one model's classes and threshold."""
        model = self.models[role]
        task = self.spec.task.for_model(self.info.class_names, model.decision_rule)
        return task if model.has_scores else task.without_scores()

    def suite(self, name: str) -> Suite:
        """Return a suite as the tested model saw it."""
        return self.predictions(name, TESTED).suite

    @property
    def peers(self) -> list[str]:
        return [role for role in self.models if role not in (TESTED, BASELINE, ANCHOR)]

    def lacked_classes(self, role: str) -> list[int]:
        """Return the indexes of the tested model's classes that a model does not have."""
        return [index for index, own in enumerate(self._class_order(role)) if own < 0]

    def extra_classes(self, role: str) -> list[str]:
        """Return the classes that a model has and the tested model does not."""
        shared = set(self._class_order(role))
        return [name for index, name in enumerate(self.models[role].classes) if index not in shared]

    def _class_order(self, role: str) -> list[int]:
        return class_order(self.models[role].classes, self.info.class_names) if self.info.class_names else []

    @cached_property
    def is_self_comparison(self) -> bool:
        """Whether the baseline is a copy of the tested model's file, with the same loader, input and threshold."""
        if not are_one_file(self.digests):
            return False
        tested, baseline = (
            (model.settings.load, model.settings.pixels, model.decision_rule, model.form and model.form.model_dump())
            for model in (self.models[TESTED], self.models[BASELINE])
        )
        return tested == baseline

    @property
    def task_digest(self) -> str:
        return task_digest(self.spec.task, self.info)


def task_digest(task: Task, info: DatasetInfo) -> str:
    """Return the digest of what counts as an error. For boxes and masks, that includes the frame of the comparison."""
    return digest_value(task.error_rule() | ({"frame": info.whole.shape[:2]} if info.whole else {}))
