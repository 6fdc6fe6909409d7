"""The spec's sections. Each method's settings are the fields of its own class."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from dntest.core.config import MAX_MODELS, Fraction, ProjectPath, Section, Settings, empty_as_map, invalid
from dntest.data.check_config import BuiltInChecks, Expectation, Split
from dntest.data.config import Dataset, DatasetSetting, ReadOptions, path_as_map
from dntest.evaluation.gate_config import Gate
from dntest.evaluation.metrics import AGAINST_BASELINE, COVERAGE, METRICS
from dntest.evaluation.verdict_records import OnInconclusive
from dntest.methods.base import Method
from dntest.methods.coverage import CRITERIA
from dntest.methods.coverage.base import Criterion
from dntest.methods.defences import DEFENCES
from dntest.methods.defences.base import Defence
from dntest.methods.explainers import EXPLAINERS
from dntest.methods.explainers.base import Explainer
from dntest.methods.filters import FILTERS
from dntest.methods.filters.base import Filter
from dntest.methods.generators import GENERATORS
from dntest.methods.generators.base import Generator, GradientAttack, SuiteSource
from dntest.methods.generators.collected import Collected
from dntest.methods.lookup import one_of
from dntest.methods.prioritizers import PRIORITIZERS
from dntest.methods.prioritizers.base import Prioritizer
from dntest.methods.slicers import SLICERS
from dntest.methods.slicers.base import Slicer
from dntest.models.config import (
    BaselineMember,
    Dropout,
    EncoderSetting,
    Ensemble,
    Flipout,
    ModelSettings,
    Shifts,
    UncertaintySource,
)
from dntest.spec.repair import Repair
from dntest.tasks import TASKS, Classification, Task
from dntest.tasks.metrics import Metric

SECTIONS: dict[str, Mapping[str, type[Method]]] = {
    "generators": GENERATORS,
    "filters": FILTERS,
    "prioritizers": PRIORITIZERS,
    "explainers": EXPLAINERS,
    "slices": SLICERS,
    "coverage": CRITERIA,
    "defences": DEFENCES,
}

SLICE_MAX_DROP = 0.02
"""The accepted drop of a slice where no gate states one."""


class Data(ReadOptions):
    """The user's data, and how it is read and checked."""

    test: DatasetSetting
    """The test data. It is the suite `test`, and by default provides the sources of generated suites."""
    train: DatasetSetting | None = None
    """The training data. Required by any method that is fitted."""
    validation: DatasetSetting | None = None
    """The data on which filters are calibrated. By default, some training rows are held out for that."""
    expect: Section[Expectation] = Field(default_factory=dict)
    """Your own checks on the data, by name."""
    checks: BuiltInChecks = Field(default_factory=BuiltInChecks)
    """Severity of each built-in check on the data."""

    @property
    def splits(self) -> dict[Split, Dataset]:
        named: dict[Split, Dataset | None] = {"train": self.train, "validation": self.validation, "test": self.test}
        return {split: dataset for split, dataset in named.items() if dataset}

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(**{key: getattr(self, key) for key in ReadOptions.model_fields})


class Anchor(ModelSettings):
    """An old model that promotions leave alone, so that small drops cannot add up.

    Settings omitted here are taken from its promotion record or, if it has none, from the baseline.
    """

    path: ProjectPath
    """The anchor's file. The first `dntest promote` puts a copy of the baseline there, as does `dntest anchor`."""
    max_drop: Fraction | None = None
    """Largest accepted drop from the anchor, for each gate with a `max_drop` on a fraction. By default twice that."""


def _peer_path(written: Any) -> Any:
    return written["predictions"] if isinstance(written, dict) and written.keys() == {"predictions"} else written


Peer = Annotated[
    ProjectPath, BeforeValidator(_peer_path, json_schema_input_type=str | dict[Literal["predictions"], str])
]


class Baseline(ModelSettings):
    """The model that the tested one must not be worse than.

    Settings omitted here are taken from the baseline's promotion record or, if it has none, from `model`.
    """

    rev: Annotated[str, Field(pattern=r"^[^-\s]\S*$")] | None = None
    """A Git branch, tag or commit. `path` is then read as Git or DVC has it there, and nothing is promoted.

    The model's settings come from this spec at that revision, and its code from the files there.
    """
    train: DatasetSetting | None = None
    """Its training data, in which the cause of a regression is sought. A promoted baseline has a record of that."""
    first_run: bool = False
    """Allow the baseline's file to be missing until the first promotion. Every `max_drop` is then inconclusive."""
    peers: list[Peer] = Field(default_factory=list, max_length=MAX_MODELS)
    """Retrains of the baseline that differ only in their seed. Three or more measure what a seed does.

    They are given as the baseline is: as files of models, or as files of predictions.
    """
    anchor: Annotated[Anchor, BeforeValidator(path_as_map, json_schema_input_type=str | Anchor)] | None = None
    """An old model that every gate with a `max_drop` also compares with."""


class Uncertainty(Settings):
    """Sources of extra predictions, from which prioritizers estimate uncertainty. They never affect a verdict."""

    ensemble: Ensemble | None = None
    """An ensemble of other models, either given or trained by dntest."""
    flipout: Flipout | None = None
    """Weight samples from a Bayesian copy of the model, trained with Flipout."""
    dropout: Dropout | None = None
    """Monte Carlo dropout: predictions of the model with dropout left on."""
    shifts: Shifts | None = None
    """Test-time augmentation: predictions of the model on slightly changed inputs."""


class CauseSettings(Settings):
    """How the cause of a regression is sought."""

    search: bool = True
    """Whether to compare the training data with the baseline's, and to try other ways of feeding a worse model."""
    encoder: EncoderSetting | None = None
    """A pretrained encoder that says which inputs are alike. By default the baseline's own features, or its outputs."""


class Report(Settings):
    """What `report.html` shows."""

    pictures: bool = True
    """Show inputs in reports. With `false`, no report holds an image, a text or the name of an input's file."""


UNTRAINED_SOURCES: dict[str, type[UncertaintySource]] = {
    "dropout": Dropout,
    "shifts": Shifts,
    "baseline": BaselineMember,
}
"""Uncertainty sources that need no training, so a prioritizer may use them without an entry under `uncertainty`."""


def _version(written: Any) -> Any:
    if type(written) is not int or written != 1:
        newer = " A later version needs a newer dntest." if type(written) is int and written > 1 else ""
        raise invalid(f"must be the number 1, but got {written!r}.{newer}")
    return written


class Spec(Settings):
    """What dntest tests, and the gates that decide its verdict."""

    version: Annotated[Literal[1], BeforeValidator(_version)]
    """Version of the spec format."""
    seed: int = 0
    """The random seed from which all others are derived."""
    task: Annotated[Task, one_of(Task, TASKS, bare_name=True)] = Field(default_factory=Classification)
    """The model's task: `classification`, `multilabel`, `detection`, `segmentation`, `regression` or a plugin."""
    output: ProjectPath | None = None
    """The folder for the results. By default, `results/<spec name>`."""

    model: ModelSettings
    """The tested model."""
    baseline: Baseline | None = None
    """The model to compare with."""
    data: Data
    """The inputs and their labels."""
    labels: ProjectPath | None = None
    """CSV file of labels for unlabelled cases, and of corrections to test labels. Only `dntest label` writes it."""

    generators: Section[Annotated[SuiteSource, one_of(Generator, GENERATORS)]] = Field(default_factory=dict)
    """Test generators, by name. Each makes a suite of the same name."""
    groups: Section[Annotated[list[str], Field(min_length=1)]] = Field(default_factory=dict)
    """Pooled suites: named lists of suites on which prioritizers are evaluated together. `all` always exists."""
    filters: Section[Annotated[Filter, one_of(Filter, FILTERS)]] = Field(default_factory=dict)
    """Validity filters, by name. Each drops the cases that are unlike the training data."""
    uncertainty: Annotated[Uncertainty, BeforeValidator(empty_as_map)] = Field(default_factory=Uncertainty)
    """Sources of extra predictions, such as ensembles, from which prioritizers estimate uncertainty."""
    prioritizers: Section[Annotated[Prioritizer, one_of(Prioritizer, PRIORITIZERS)]] = Field(default_factory=dict)
    """Test prioritizers, by name. Each ranks the cases by how likely they are to be errors, without their labels."""
    explainers: Section[Annotated[Explainer, one_of(Explainer, EXPLAINERS)]] = Field(default_factory=dict)
    """Explainers, by name. Each shows what drove the predictions for the top-ranked errors."""
    slices: Section[Annotated[Slicer, one_of(Slicer, SLICERS)]] = Field(default_factory=dict)
    """Slicers, by name. Each proposes subsets of a suite, among which dntest looks for where the model got worse."""
    coverage: Section[Annotated[Criterion, one_of(Criterion, CRITERIA, plugins=False)]] = Field(default_factory=dict)
    """Coverage criteria, by name. Each is measured on every suite."""
    defences: Section[Annotated[Defence, one_of(Defence, DEFENCES, plugins=False)]] = Field(default_factory=dict)
    """Defences, by name. Each is scored on how well it detects a sample of every suite's errors."""
    repair: Repair | None = None
    """A repair experiment, which fine-tunes copies of the model on its errors."""

    causes: Annotated[CauseSettings, BeforeValidator(empty_as_map)] = Field(default_factory=CauseSettings)
    """The search for the cause of a regression. It needs no setting, but reads `data.train` if there is one."""
    report: Annotated[Report, BeforeValidator(empty_as_map)] = Field(default_factory=Report)
    """What the report shows."""
    gates: Section[Gate] = Field(default_factory=dict)
    """The conditions that decide the verdict."""
    on_inconclusive: OnInconclusive = "fail_with_baseline"
    """Exit code of an inconclusive verdict: 1 with `fail`, and 0 with `warn`.

    `fail_with_baseline` gives 1, except where all that is missing is the first promotion.
    """

    @property
    def anchor(self) -> Anchor | None:
        return self.baseline.anchor if self.baseline else None

    @property
    def searches_training_data(self) -> bool:
        return bool(self.causes.search and self.baseline and self.data.train and self.data.kind != "none")

    @property
    def suites(self) -> list[str]:
        return ["test", *self.generators]

    @property
    def collected_suites(self) -> list[str]:
        return [name for name, one in self.generators.items() if isinstance(one, Collected)]

    @property
    def surveyed_suites(self) -> list[str]:
        """Names of the suites of which a baseline or a filter can show something without labels."""
        return self.collected_suites if self.baseline or self.filters else []

    @property
    def training_suites(self) -> list[str]:
        """Names of the suites that are generated from training inputs, for use in a repair."""
        return [name for name, one in self.generators.items() if getattr(one, "sources", None) == "train"]

    @property
    def shared_suites(self) -> list[str]:
        """Names of the suites whose cases are the same for every model, so that models compare case by case."""
        own = {name for name, one in self.generators.items() if one.reads_model and self.attacked_model(name) == "each"}
        return [name for name in self.suites if name not in own]

    @property
    def gradient_attacks(self) -> list[str]:
        """Names of the suites with one case for each test source, found by following each model's gradient."""
        return [
            name
            for name, one in self.generators.items()
            if isinstance(one, Generator)
            and self.data.kind == "images"
            and (one.all_needs & {"gradients", "layers"} or isinstance(one, GradientAttack))
            and not (one.finds_only or one.moves_pixels or one.sources == "train")
        ]

    @property
    def model_independent_filters(self) -> list[str]:
        """Names of the filters that apply to gates.

        A filter that reads the model drops the very cases that the model handles worst, which would inflate its
        metrics.
        """
        return [name for name, method in self.filters.items() if method.drop and not method.reads_model]

    @property
    def pools(self) -> dict[str, list[str]]:
        """The suites in each pool. Every single suite is a pool, as are each entry of `groups` and `all`."""
        return {suite: [suite] for suite in self.suites} | self.groups | {"all": self.suites}

    @property
    def uncertainty_sources(self) -> dict[str, UncertaintySource]:
        """The uncertainty sources that are configured, or that a method uses with default settings, by name."""
        used = {key for _, method in self.methods() for key in method.uses()}
        ready = {name: kind() for name, kind in UNTRAINED_SOURCES.items() if f"uncertainty.{name}" in used}
        return ready | {name: settings for name, settings in self.uncertainty if settings is not None}

    @property
    def slice_searches(self) -> dict[str, Gate]:
        """The gates that have `slices`. The slicers that none names search the test data, under an empty name."""
        gates = {name: gate for name, gate in self.gates.items() if gate.slices}
        others = [name for name in self.slices if not any(name in gate.slices for gate in gates.values())]
        metric = self.task.case_metric if isinstance(self.task, Task) else "accuracy"
        return gates | ({"": Gate(metric=metric, slices=others, max_drop=SLICE_MAX_DROP)} if others else {})

    @property
    def sliced_columns(self) -> list[str]:
        """The columns of metadata that slicers name."""
        return [name for one in self.slices.values() if isinstance(one, Slicer) for name in one.named_columns]

    def sliced_suite(self, suite: str) -> str:
        """Return the suite whose inputs the slicers see. One that is made from the test data is sliced by source."""
        return "test" if suite == "test" or isinstance(self.generators[suite], Generator) else suite

    def slicers_of(self, suite: str) -> list[str]:
        """Return the names of the slicers that see this suite's inputs."""
        gates = [gate for gate in self.slice_searches.values() if self.sliced_suite(gate.suite) == suite]
        return [name for name in self.slices if any(name in gate.slices for gate in gates)]

    def methods(self) -> Iterator[tuple[str, Method]]:
        """Yield each method with its spec key, such as `generators.turned`."""
        for section in SECTIONS:
            for name, method in getattr(self, section).items():
                yield f"{section}.{name}", method

    def runs_on_each_model(self, key: str) -> bool:
        """Return whether a generator runs separately on the tested model, the baseline and each peer."""
        method, name = self.method(key), key.partition(".")[2]
        return isinstance(method, SuiteSource) and name not in (*self.shared_suites, *self.training_suites)

    def attacked_model(self, suite: str) -> str:
        """Return the setting `against` of a suite's generator, which for most is `each`."""
        return attack.against if isinstance(attack := self.generators.get(suite), GradientAttack) else "each"

    def method(self, key: str) -> Method:
        return dict(self.methods())[key]

    def metrics(self, suite: str, task: Task | None = None) -> dict[str, Metric]:
        """Return the metrics that a suite can have, by name. `task` is the spec's task, once it knows the classes."""
        names, task = self.generators.get(suite, SuiteSource()).metrics(), task or self.task
        if self.baseline and "accuracy" in names and suite in self.shared_suites:
            has_classes = not isinstance(task, Task) or task.has_classes
            names |= {name for name in AGAINST_BASELINE if has_classes or name != "agreement"}
        metrics = {name: metric for name, metric in METRICS.items() if name in names}
        if "accuracy" in names and isinstance(task, Task):
            metrics |= task.define_metrics()
        return metrics | {f"{view}.{name}": Metric("Coverage.") for name in self.coverage for view in COVERAGE}

    def anchor_limit(self, gate: Gate) -> float | None:
        """Return the drop from the anchor that a gate accepts, or None if it does not compare with one."""
        anchor = self.anchor
        if not anchor or gate.anchor_max_drop is not None or gate.max_drop is None or gate.metric in AGAINST_BASELINE:
            return gate.anchor_max_drop
        metric = self.metrics(gate.suite).get(gate.metric)
        return anchor.max_drop if anchor.max_drop is not None and metric and metric.is_fraction else 2 * gate.max_drop
