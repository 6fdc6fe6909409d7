"""The steps of a spec, and exactly what each reads. All of it follows from what the methods declare."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dntest.methods.filters.base import Filter
from dntest.methods.generators.base import Generator
from dntest.methods.generators.collected import Collected
from dntest.models.config import BaselineMember, is_trained
from dntest.pipeline.project import BASELINE, REPAIR, TESTED, Project, model_key

WHOLE_SPEC = ""
PLAN, REPORT = "plan", "report"
FIGURES = "figures.json"
"""What a step adds to `metrics.json`."""


@dataclass(frozen=True)
class Dependencies:
    keys: frozenset[str] = frozenset()
    """Of the spec, and written in it: DVC cannot track an absent key."""
    files: frozenset[str] = frozenset()
    """Keys of `Project.files`."""
    products: frozenset[Path] = frozenset()
    """What other steps wrote."""

    def __or__(self, other: "Dependencies") -> "Dependencies":
        return Dependencies(self.keys | other.keys, self.files | other.files, self.products | other.products)


@dataclass(frozen=True)
class Step:
    name: str
    action: str
    """`module.function` in `pipeline.steps`. Named, not imported, since only running it needs its libraries."""
    reads: Dependencies
    arguments: tuple[str, ...] = ()


def suite_step(project: Project, suite: str, role: str) -> str:
    """A generator that needs the model runs once for each. Every other suite is shared."""
    generator = project.spec.generators[suite]
    if isinstance(generator, Collected):
        return f"collect-{suite}"
    return _for_role(f"generate-{suite}", role if project.spec.runs_on_each_model(f"generators.{suite}") else TESTED)


def _for_role(step: str, role: str) -> str:
    return step if role == TESTED else f"{role}-{step}"


def suite_folder(project: Project, suite: str, role: str) -> Path:
    if suite == "test":
        return split_folder(project, "test")
    return project.stage_folder(suite_step(project, suite, role))


def split_folder(project: Project, split: str) -> Path:
    return project.stage_folder("check") / split


def predict_step(role: str) -> str:
    return _for_role("predict", role)


def fit_step(project: Project, key: str, role: str = TESTED) -> str:
    """`filters.familiar` is fitted by `fit-filter-familiar`, and `uncertainty.flipout` by `fit-flipout`."""
    section, _, name = key.partition(".")
    if section == "uncertainty":
        return f"fit-{name}"
    step = f"fit-{section.removesuffix('s')}-{name}"
    return _for_role(step, role) if role in _fitted_roles(project, key) else step


def _fitted_roles(project: Project, key: str) -> list[str]:
    each = project.spec.runs_on_each_model(key) and project.spec.method(key).fits_on_model
    return list(project.models) if each else [TESTED]


def data_behind(project: Project, step: Step) -> dict[str, str]:
    """Return the keys of the user's data that a step reads in place, each with the step that scanned it.

    The step depends on the scan's table, which holds a hash of every input, and so not on the files themselves.
    """
    scans = {f"data.{split}": ("check", split_folder(project, split)) for split in project.spec.data.splits}
    for name, generator in project.spec.generators.items():
        if isinstance(generator, Collected):
            scans[f"generators.{name}.path"] = suite_step(project, name, TESTED), suite_folder(project, name, TESTED)
    read = step.reads.products
    return {key: scan for key, (scan, folder) in scans.items() if any(map(folder.is_relative_to, read))}


def steps(project: Project) -> list[Step]:
    """In an order in which they can run."""
    return list(_Graph(project).steps())


class _Graph:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.spec = project.spec
        self.fit_step = partial(fit_step, project)

    def steps(self) -> Iterator[Step]:
        everything = Dependencies(keys=frozenset([WHOLE_SPEC]))
        yield Step(PLAN, "plan.plan", everything)
        made = []
        for step in (*self.checks(), *self.fits(), *self.suites(), *self.scores(), *self.inspections()):
            made.append(step.name)
            yield Step(step.name, step.action, step.reads | self.made(PLAN, "ready") | self.task, step.arguments)
        # Keras puts the time into the files of the repaired models, which the report does not read.
        read = self.each(self.made(name, FIGURES if name == REPAIR else "") for name in made)
        yield Step(REPORT, "report.report", everything | read)

    def checks(self) -> Iterator[Step]:
        yield Step("check", "check.check", self.written("data") | self.files("data"))

        # What a method needs follows from its name, so no other setting has to repeat the preflight.
        asked = self.each(
            self.written(*(f"{key}.{one}" for one in ("method", "layer", "layers", "criterion")))
            | self.files(f"{key}.code")
            for key, method in self.spec.methods()
            if method.reads_model
        )
        models = self.each(map(self.model_file, self.project.models))
        data = self.each(map(self.split, self.spec.data.splits))
        committees = self.written("uncertainty", *(f"prioritizers.{name}.using" for name in self.spec.prioritizers))
        committees |= self.files("uncertainty") | self.written("repair.arms", "data.checks.classes")
        yield Step("preflight", "preflight.preflight", models | data | asked | committees)

    def fits(self) -> Iterator[Step]:
        # Filters come first, since other methods may use them.
        for key, method in sorted(self.spec.methods(), key=lambda entry: not isinstance(entry[1], Filter)):
            if isinstance(method, Filter):
                held_out = self.split("validation" if self.spec.data.validation else "train")
                outliers = self.files(f"{key}.outliers") | (self.reading if method.outliers else Dependencies())
                yield Step(self.fit_step(key), "fit.fit_filter", self.unfitted(key) | held_out | outliers, (key,))
            elif method.is_fitted:
                for role in _fitted_roles(self.project, key):
                    reads = self.unfitted(key, role, with_model=method.fits_on_model)
                    yield Step(self.fit_step(key, role), "fit.fit", reads, (key, role))
        for name, committee in self.spec.committees.items():
            if is_trained(committee):
                key = f"uncertainty.{name}"
                reads = self.written(key, "seed") | self.model(TESTED, probe="train")
                yield Step(self.fit_step(key), f"uncertainty.fit_{name}", reads)

    def suites(self) -> Iterator[Step]:
        for name, generator in self.spec.generators.items():
            key = f"generators.{name}"
            if isinstance(generator, Collected):
                reads = self.written(key) | self.files(key) | self.reading | self.info
                yield Step(suite_step(self.project, name, TESTED), "generate.collect", reads, (name,))
                continue
            for role in self.project.models if self.spec.runs_on_each_model(key) else [TESTED]:
                reads, action = self.method(key, role) | self.written(key) | self.files(key), "generate.sample"
                if isinstance(generator, Generator):
                    reads, action = reads | self.split("test") | self.split(generator.sources), "generate.generate"
                yield Step(suite_step(self.project, name, role), action, reads, (name, role))

    def scores(self) -> Iterator[Step]:
        roles = list(self.project.models)
        for role in roles:
            yield Step(predict_step(role), "predict.predict", self.model(role) | self.cases(role), (role,))
        every_case = self.each(map(self.cases, roles))
        scored = [predict_step(role) for role in roles]

        for name in self.spec.filters:
            scored += [f"filter-{name}", self.fit_step(f"filters.{name}")]
            yield Step(f"filter-{name}", "filter.score_filter", self.method(f"filters.{name}") | every_case, (name,))

        rankers = [self.method(f"prioritizers.{name}") for name in self.spec.prioritizers]
        rankers += [self.product(f"uncertainty.{name}") for name in self.spec.committees]
        if rankers:
            scored.append("prioritize")
            reads = self.each(rankers) | self.cases(TESTED) | self.made(predict_step(TESTED))
            yield Step("prioritize", "prioritize.prioritize", reads)

        yield Step(
            "tabulate",
            "tabulate.tabulate",
            self.each(map(self.made, scored)) | every_case | self.written("filters", "labels") | self.files("labels"),
        )

    def inspections(self) -> Iterator[Step]:
        """The steps that look at the judged cases."""
        judged = self.made("tabulate") | self.cases(TESTED) | self.model(TESTED)

        def section(name: str) -> Dependencies:
            keys = (f"{name}.{one}" for one in getattr(self.spec, name))
            return judged | self.written(name) | self.each(map(self.method, keys))

        if self.spec.explainers:
            baseline = self.model(BASELINE) if BASELINE in self.project.models else Dependencies()
            yield Step("explain", "explain.explain", section("explainers") | baseline)
        if self.spec.coverage:
            yield Step("cover", "cover.cover", section("coverage"))
        if self.spec.defences:
            yield Step("defend", "defend.defend", section("defences"))
        if self.spec.repair:
            reads = judged | self.split("train") | self.written("repair", "groups", "seed")
            yield Step(REPAIR, "repair.repair", reads)

    def method(self, key: str, role: str = TESTED) -> Dependencies:
        """What it takes to run a method."""
        method = self.spec.method(key)
        fitted = self.made(self.fit_step(key, role)) if method.is_fitted else Dependencies()
        return self.unfitted(key, role) | fitted

    def unfitted(self, key: str, role: str = TESTED, with_model: bool = True) -> Dependencies:
        method = self.spec.method(key)
        own = [f"{key}.{one}" for one in self.project.document.get(key) if one not in method.after_fit]
        reads = self.written(*(own if method.after_fit else [key]), "seed")
        reads |= self.each(self.files(f"{key}.{one}") for one in method.own_files() if one not in method.after_fit)
        reads |= self.files(f"{key}.code") | self.info | self.each(map(self.product, method.uses()))
        trains = "training data" in method.all_needs
        if trains:
            reads |= self.split("train")
        if with_model and method.reads_model:
            reads |= self.model(role, probe="train" if trains else "test")
        return reads

    def product(self, key: str) -> Dependencies:
        """What it takes to use a calibrated filter, or a committee."""
        if key.startswith("filters."):
            return self.method(key) | self.written(key) | self.made(self.fit_step(key))
        committee = self.spec.committees[key.partition(".")[2]]
        members = self.made(self.fit_step(key)) if is_trained(committee) else self.files(key)
        asks_baseline = isinstance(committee, BaselineMember) and BASELINE in self.project.models
        return (
            self.written(key, "seed")
            | members
            | self.model(TESTED)
            | (self.model(BASELINE) if asks_baseline else Dependencies())
        )

    def model(self, role: str, probe: str = "test") -> Dependencies:
        return self.model_file(role) | self.info | self.split(probe)

    def model_file(self, role: str) -> Dependencies:
        key = model_key(role)
        files = {key, f"{key}.code"} | ({"baseline.promotion"} if role != TESTED else set())
        described = self.written("model") if role == TESTED else self.written("model", "baseline")
        return described | Dependencies(files=frozenset(files & self.project.files.keys()))

    def cases(self, role: str) -> Dependencies:
        folders = frozenset(suite_folder(self.project, suite, role) for suite in self.spec.suites)
        return Dependencies(products=folders) | self.info

    def split(self, split: str) -> Dependencies:
        """The table holds every input's hash, so it stands for the data."""
        return Dependencies(products=frozenset([split_folder(self.project, split)]))

    @property
    def info(self) -> Dependencies:
        return self.made("preflight", "info.json")

    @property
    def reading(self) -> Dependencies:
        return self.written(*(f"data.{key}" for key in type(self.spec.data.reading).model_fields))

    @property
    def task(self) -> Dependencies:
        return self.written("task") | self.files("task")

    def made(self, step: str, file: str = "") -> Dependencies:
        return Dependencies(products=frozenset([self.project.stage_folder(step) / file]))

    def written(self, *keys: str) -> Dependencies:
        return Dependencies(keys=frozenset(key for key in keys if self.project.document.get(key) is not None))

    def files(self, below: str) -> Dependencies:
        return Dependencies(files=frozenset(key for key in self.project.files if f"{key}.".startswith(f"{below}.")))

    @staticmethod
    def each(parts: Iterable[Dependencies]) -> Dependencies:
        reads = Dependencies()
        for part in parts:
            reads |= part
        return reads
