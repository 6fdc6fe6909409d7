"""The spec's sections. Each method's settings are the fields of its own class."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from dntest.data.datasets import Dataset, DatasetSetting, Reading
from dntest.data.expectations import BuiltInChecks, Expectation, Split
from dntest.evaluation.settings import Gate
from dntest.explainers import EXPLAINERS
from dntest.explainers.base import Explainer
from dntest.filters import FILTERS
from dntest.filters.base import Filter
from dntest.generators import GENERATORS
from dntest.generators.base import Generator, SuiteMaker
from dntest.method import Method
from dntest.models.settings import BaselineOpinion, Committee, Dropout, Ensemble, Flipout, ModelSettings, Shifts
from dntest.prioritizers import PRIORITIZERS
from dntest.prioritizers.base import Prioritizer
from dntest.settings import Name, ProjectPath, Settings, invalid
from dntest.spec.choices import one_of
from dntest.tasks import TASKS, Classification, Task

Entry = TypeVar("Entry")

SECTIONS = ("generators", "filters", "prioritizers", "explainers")


def _empty_as_map(written: Any) -> Any:
    """A section whose entries are all commented out."""
    return {} if written is None else written


def _distinct_in_any_case(section: dict[str, Entry]) -> dict[str, Entry]:
    seen: dict[str, str] = {}
    for name in section:
        if (first := seen.setdefault(name.lower(), name)) != name:
            raise invalid(f"differs from '{first}' only in case, as file names may not. Rename it.", at=[name])
    return section


Section = Annotated[dict[Name, Entry], BeforeValidator(_empty_as_map), AfterValidator(_distinct_in_any_case)]


class Data(Reading):
    """The user's data, and how it is read and checked."""

    test: DatasetSetting
    train: DatasetSetting | None = None
    """Needed once something is fitted."""
    validation: DatasetSetting | None = None
    """Calibrates the filters. By default some training rows are held out for that."""
    expect: Section[Expectation] = Field(default_factory=dict)
    checks: BuiltInChecks = Field(default_factory=BuiltInChecks)

    @property
    def splits(self) -> dict[Split, Dataset]:
        named: dict[Split, Dataset | None] = {
            "train": self.train,
            "validation": self.validation,
            "test": self.test,
        }
        return {split: dataset for split, dataset in named.items() if dataset}

    @property
    def reading(self) -> Reading:
        return Reading(**{key: getattr(self, key) for key in Reading.model_fields})


class Baseline(ModelSettings):
    """The model that the tested one must not be worse than.

    What is not written here comes from its promotion, or else from `model`.
    """

    first_run: bool = False
    """Allow the file to be missing, until the first promotion. Every `max_drop` is then inconclusive."""
    peers: list[ProjectPath] = Field(default_factory=list)
    """Retrains of the baseline that differ only in their seed. A drop within their spread does not fail."""


class Uncertainty(Settings):
    """Other opinions, for prioritizers. They never affect a verdict."""

    ensemble: Ensemble | None = None
    flipout: Flipout | None = None
    dropout: Dropout | None = None
    shifts: Shifts | None = None


READY_COMMITTEES: dict[str, type[Committee]] = {"dropout": Dropout, "shifts": Shifts, "baseline": BaselineOpinion}
"""These cost no training, so a prioritizer may use them with no entry under `uncertainty`."""


def _version(written: Any) -> Any:
    if type(written) is not int or written != 1:
        newer = " A later version needs a newer dntest." if type(written) is int and written > 1 else ""
        raise invalid(f"must be the number 1, but got {written!r}.{newer}")
    return written


class Spec(Settings):
    """What dntest tests, and the gates that decide its verdict."""

    version: Annotated[Literal[1], BeforeValidator(_version)]
    seed: int = 0
    task: Annotated[Task, one_of(Task, TASKS, bare_name=True)] = Field(default_factory=Classification)
    output: ProjectPath | None = None
    """The folder for the results. By default `results/` and the spec's name."""

    model: ModelSettings
    baseline: Baseline | None = None
    data: Data
    labels: ProjectPath | None = None
    """Labels for cases that have none, by their content. `dntest label` writes this file, and no stage does."""

    generators: Section[Annotated[SuiteMaker, one_of(Generator, GENERATORS)]] = Field(default_factory=dict)
    groups: Section[Annotated[list[str], Field(min_length=1)]] = Field(default_factory=dict)
    """Pools of suites on which the prioritizers are evaluated, beside `all`."""
    filters: Section[Annotated[Filter, one_of(Filter, FILTERS)]] = Field(default_factory=dict)
    uncertainty: Annotated[Uncertainty, BeforeValidator(_empty_as_map)] = Field(default_factory=Uncertainty)
    prioritizers: Section[Annotated[Prioritizer, one_of(Prioritizer, PRIORITIZERS)]] = Field(default_factory=dict)
    explainers: Section[Annotated[Explainer, one_of(Explainer, EXPLAINERS)]] = Field(default_factory=dict)

    gates: Section[Gate] = Field(default_factory=dict)
    on_inconclusive: Literal["warn", "fail"] = "warn"
    """Whether an inconclusive verdict exits 0 or 1."""

    @property
    def suites(self) -> list[str]:
        return ["test", *self.generators]

    @property
    def pools(self) -> dict[str, list[str]]:
        """Each suite, each group and `all`, with the suites that it holds."""
        return {suite: [suite] for suite in self.suites} | self.groups | {"all": self.suites}

    @property
    def committees(self) -> dict[str, Committee]:
        used = {key for _, method in self.methods() for key in method.uses()}
        ready = {name: kind() for name, kind in READY_COMMITTEES.items() if f"uncertainty.{name}" in used}
        return ready | {name: settings for name, settings in self.uncertainty if settings is not None}

    def methods(self) -> Iterator[tuple[str, Method]]:
        """Each with its key, such as `generators.turned`."""
        for section in SECTIONS:
            for name, method in getattr(self, section).items():
                yield f"{section}.{name}", method

    def method(self, key: str) -> Method:
        return dict(self.methods())[key]

    def metrics(self, suite: str) -> set[str]:
        metrics = self.generators.get(suite, SuiteMaker()).metrics()
        return metrics | set(getattr(self.task, "metrics", ())) if "accuracy" in metrics else metrics
