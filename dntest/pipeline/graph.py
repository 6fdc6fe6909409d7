"""The steps of a spec and the dependencies of each, derived from what the methods declare."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain, product
from operator import or_
from pathlib import Path

from dntest.comparison.experiment import BASELINE, TESTED, model_key
from dntest.methods.base import Method
from dntest.methods.filters.base import Filter
from dntest.methods.generators.base import Generator, Reproducible
from dntest.methods.generators.collected import Collected
from dntest.models.config import BaselineMember, is_trained
from dntest.pipeline.project import REPAIR, Project
from dntest.spec.schema import Spec

WHOLE_SPEC = ""
DATA, PREDICT, COMPARE, REPORT = "data", "predict", "compare", "report"
CHECK, PREFLIGHT, BLACK_BOX, PROPERTIES, SLICE = "check", "preflight", "black-box", "properties", "slice"
TRAINING_DATA, PREPROCESSING = "training-data", "preprocessing"
STEP_METRICS = "figures.json"
"""The file in which a step stores the metrics that it adds to `metrics.json`."""


@dataclass(frozen=True)
class Dependencies:
    keys: frozenset[str] = frozenset()
    """Spec keys. Only those that the spec writes are listed."""
    files: frozenset[str] = frozenset()
    """Keys of `Project.files`."""
    outputs: frozenset[str] = frozenset()
    """What other steps wrote: each the name of a step, perhaps followed by a path in its result."""

    def __or__(self, other: "Dependencies") -> "Dependencies":
        return Dependencies(self.keys | other.keys, self.files | other.files, self.outputs | other.outputs)


@dataclass(frozen=True)
class Step:
    kind: str
    """Its name without the role."""
    action: str
    """The `module.function` in `pipeline.steps` to call. It is a name, so that its imports wait until it runs."""
    reads: Dependencies
    arguments: tuple[str, ...] = ()
    role: str | None = None
    """The model that it is for, if there is such a step for each. The action takes it as its last argument."""
    phase: str = REPORT
    """The DVC stage that runs it."""

    @property
    def name(self) -> str:
        return _for_role(self.kind, self.role or TESTED)


def model_record(role: str) -> str:
    """Return the output that stands for a model. It has the same content whatever the model's role."""
    return f"{PREFLIGHT}/{role}.json"


def suite_step(project: Project, suite: str, role: str) -> str:
    """Return the name of the step that makes a suite. Models share it, unless the generator runs on each model."""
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
    return project.stage_folder(CHECK) / split


def predict_step(suite: str, role: str) -> str:
    return _for_role(f"predict-{suite}", role)


def measure_step(slicer: str, suite: str) -> str:
    """Return the name of the step that stores a slicer's features of one suite."""
    return f"measure-{slicer}" + f"+suite-{suite}" * (suite != "test")


def fit_step(project: Project, key: str, role: str = TESTED) -> str:
    """Return a fit step's name: `fit-filter-vae` for `filters.vae`, or `fit-flipout` for `uncertainty.flipout`."""
    section, _, name = key.partition(".")
    if section == "uncertainty":
        return f"fit-{name}"
    step = f"fit-{section.removesuffix('s')}-{name}"
    return _for_role(step, role) if role in _fitted_roles(project, key) else step


def _fitted_roles(project: Project, key: str) -> list[str]:
    each = project.spec.runs_on_each_model(key) and project.spec.method(key).fits_on_model
    return list(project.models) if each else [TESTED]


def activation_readers(spec: Spec) -> list[tuple[str, Method]]:
    """Return the methods that read activations of every case, with their spec keys. `predict` stores those."""
    return [
        (key, method)
        for key, method in spec.methods()
        if key.startswith(("filters.", "prioritizers.", "slices.", "coverage."))
        and method.reads_model
        and type(method).layers_read is not Method.layers_read
    ]


def files_behind(project: Project, step: Step) -> set[str]:
    """Return the keys of the user's files that a step reads in place, but depends on through another step's output.

    A scan's table holds a hash of every input, and a model's record the digest of its files.
    """
    behind = {f"check/{split}": [f"data.{split}"] for split in project.spec.data.splits}
    behind |= {suite_step(project, name, TESTED): [f"generators.{name}.path"] for name in project.spec.collected_suites}
    behind |= {model_record(role): [model_key(role), f"{model_key(role)}.code"] for role in project.models}
    read = (keys for output, keys in behind.items() if step.reads.outputs & {output, output.partition("/")[0]})
    return {key for keys in read for key in keys if key in project.files}


def steps(project: Project) -> list[Step]:
    """Return the spec's steps in dependency order."""
    return list(_Graph(project).steps())


def phases(project: Project) -> list[str]:
    return list(dict.fromkeys(step.phase for step in steps(project)))


class _Graph:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.spec = project.spec
        self.fit_step = partial(fit_step, project)

    def steps(self) -> Iterator[Step]:
        by_phase = {
            DATA: self.checks(),
            "generate": chain(self.fits(), self.suites()),
            PREDICT: self.predictions(),
            "filter": self.filters(),
            "prioritize": self.priorities(),
            COMPARE: chain([self.table()], self.slices(), self.causes()),
            "explain": self.inspections(),
        }
        made = [
            replace(step, phase=phase, reads=step.reads | self.task) for phase in by_phase for step in by_phase[phase]
        ]
        yield from made
        # Keras puts the time into the files of the repaired models, which the report does not read.
        read = self.union(self.output_of(step.name, STEP_METRICS if step.name == REPAIR else "") for step in made)
        everything = Dependencies(frozenset([WHOLE_SPEC]), frozenset(self.project.files))
        yield Step(REPORT, "report.report", everything | read)

    def checks(self) -> Iterator[Step]:
        yield Step(CHECK, "check.check", self.params("data") | self.files("data"))

        # What a method needs follows from its name, so no other setting has to repeat the preflight.
        method_needs = self.union(
            self.params(*(f"{key}.{one}" for one in ("method", "layer", "layers", "criterion", "against")))
            | self.files(f"{key}.code")
            for key, method in self.spec.methods()
            if method.reads_model
        )
        models = self.params("model", "baseline") | self.files("model") | self.files("baseline")
        data = self.union(map(self.split, self.spec.data.splits))
        uncertainty = self.params("uncertainty", *(f"prioritizers.{name}.using" for name in self.spec.prioritizers))
        uncertainty |= self.files("uncertainty") | self.params("repair.arms", "data.checks.classes", "data.show")
        # A gate's `where` and a slicer's `column` are checked here, so that a typo costs no run.
        narrowed = (name for name, gate in self.spec.gates.items() if gate.where)
        gates = self.params(*(f"gates.{name}.{key}" for name in narrowed for key in ("suite", "where")))
        gates |= self.params(
            *(f"slices.{name}.{key}" for name in self.spec.slicers_of("test") for key in ("method", "column"))
        )
        yield Step(PREFLIGHT, "preflight.preflight", models | data | method_needs | uncertainty | gates)

    def fits(self) -> Iterator[Step]:
        # Filters come first, since other methods may use them.
        for key, method in sorted(self.spec.methods(), key=lambda entry: not isinstance(entry[1], Filter)):
            if isinstance(method, Filter):
                held_out = self.split("validation" if self.spec.data.validation else "train")
                outliers = self.files(f"{key}.outliers") | (self.read_options if method.outliers else Dependencies())
                reads = self.fit_dependencies(key) | held_out | outliers
                yield Step(self.fit_step(key), "fit.fit_filter", reads, (key,))
            elif method.is_fitted:
                for role in _fitted_roles(self.project, key):
                    reads = self.fit_dependencies(key, role, with_model=method.fits_on_model)
                    is_for_each = self.spec.runs_on_each_model(key) and method.fits_on_model
                    yield self.step_on(role, is_for_each, Step(self.fit_step(key), "fit.fit", reads, (key,)))
        for name, source in self.spec.uncertainty_sources.items():
            if is_trained(source):
                key = f"uncertainty.{name}"
                reads = self.params(key, "seed") | self.model(TESTED, probe="train")
                yield Step(self.fit_step(key), f"uncertainty.fit_{name}", reads)

    def suites(self) -> Iterator[Step]:
        for name, generator in self.spec.generators.items():
            key = f"generators.{name}"
            if isinstance(generator, Collected):
                reads = self.params(key) | self.files(key) | self.read_options | self.info | self.params("data.checks")
                yield Step(suite_step(self.project, name, TESTED), "generate.collect", reads, (name,))
                continue
            for role in self.project.roles_that_run(key):
                reads, action = self.method(key, role) | self.params(key) | self.files(key), "generate.sample"
                if isinstance(generator, Generator):
                    reads, action = reads | self.split("test") | self.split(generator.sources), "generate.generate"
                step = Step(suite_step(self.project, name, TESTED), action, reads, (name,))
                yield self.step_on(role, self.spec.runs_on_each_model(key), step)

    @staticmethod
    def step_on(role: str, is_for_each: bool, step: Step) -> Step:
        """Return a step for one model: one of several alike, or the only one, whose result all models share."""
        return replace(step, role=role) if is_for_each else replace(step, arguments=(*step.arguments, role))

    def predictions(self) -> Iterator[Step]:
        roles = list(self.project.models)
        for role, suite in product(roles, self.spec.suites):
            yield Step(
                predict_step(suite, TESTED),
                "predict.predict",
                self.model(role) | self.suite(suite, role),
                (suite,),
                role,
            )
        if attacks := self.spec.gradient_attacks:
            reads = self.union(self.model(role) | self.predicted(role) for role in roles)
            yield Step(
                BLACK_BOX,
                "black_box.black_box",
                reads | self.params("seed", *(f"generators.{name}" for name in attacks)),
            )

    def filters(self) -> Iterator[Step]:
        every_case = self.union(map(self.cases, self.project.models))
        for name in self.spec.filters:
            reads = self.artifact_dependencies(f"filters.{name}") | self.stored_pass(f"filters.{name}") | every_case
            yield Step(f"filter-{name}", "filter.score_filter", reads, (name,))

    def priorities(self) -> Iterator[Step]:
        prioritizers = [self.method(f"prioritizers.{name}") for name in self.spec.prioritizers]
        prioritizers += [self.artifact_dependencies(f"uncertainty.{name}") for name in self.spec.uncertainty_sources]
        if prioritizers:
            yield Step("prioritize", "prioritize.prioritize", self.union(prioritizers) | self.predicted(TESTED))

    def table(self) -> Step:
        scored = [step.name for step in (*self.filters(), *self.priorities())] + [BLACK_BOX] * bool(
            self.spec.gradient_attacks
        )
        scored += [self.fit_step(f"filters.{name}") for name in self.spec.filters]
        reads = self.union(map(self.output_of, scored)) | self.union(map(self.predicted, self.project.models))
        reads |= self.split("test") | (self.split("train") if self.spec.training_suites else Dependencies())
        return Step("tabulate", "compare.tabulate", reads | self.params("filters", "labels") | self.files("labels"))

    def slices(self) -> Iterator[Step]:
        searches, slicers = self.spec.slice_searches, {suite: self.spec.slicers_of(suite) for suite in self.spec.suites}
        inputs = {
            suite: self.suite(suite, TESTED)
            for suite in slicers
            if slicers[suite] or suite in self.spec.surveyed_suites
        }
        if not inputs:
            return
        yield Step(PROPERTIES, "measure.properties", self.union(inputs.values()) | self.info, tuple(inputs))
        if not searches:
            return
        measured = [PROPERTIES]
        for suite in inputs:
            for name in (name for name in slicers[suite] if self.spec.slices[name].is_measured):
                measured.append(measure_step(name, suite))
                reads = self.method(f"slices.{name}") | inputs[suite] | self.stored_pass(f"slices.{name}")
                yield Step(measured[-1], "measure.features", reads, (name, suite))

        reads = self.union(
            map(self.output_of, [*measured, "tabulate", *[BLACK_BOX] * bool(self.spec.gradient_attacks)])
        )
        reads |= self.union(map(self.predicted, self.project.models)) | self.files("baseline.promotion")
        reads |= self.union(inputs.values()) | self.union(self.method(f"slices.{name}") for name in self.spec.slices)
        reads |= self.split("train") if self.spec.data.train else Dependencies()
        reads |= self.params(
            "slices", "filters", "generators", "data", "baseline", *(f"gates.{name}" for name in searches if name)
        )
        yield Step(SLICE, "compare.search_slices", reads)

    def causes(self) -> Iterator[Step]:
        project, roles = self.project, [role for role in (TESTED, BASELINE) if role in self.project.models]
        reads = self.union(self.model(role) | self.output_of(predict_step("test", role)) for role in roles)
        reads |= self.files("baseline.promotion")
        if project.diffs_training_data:
            own = self.params("causes", "data", "report", "slices", "baseline.train") | self.split("train")
            own |= self.union(map(self.files, ("causes", "baseline.training", "baseline.train")))
            yield Step(TRAINING_DATA, "causes.training_data", reads | own)
        is_fed_images = self.spec.data.kind == "images" and not self.spec.model.predictions
        if BASELINE in roles and is_fed_images and self.spec.causes.search:
            yield Step(PREPROCESSING, "causes.preprocessing", reads)

    def inspections(self) -> Iterator[Step]:
        """Yield the steps that read the finished table of cases: explain, cover, defend and repair."""
        judged = self.output_of("tabulate") | self.cases(TESTED) | self.model(TESTED)

        def section(name: str) -> Dependencies:
            keys = (f"{name}.{one}" for one in getattr(self.spec, name))
            return judged | self.params(name) | self.union(map(self.method, keys))

        if self.spec.explainers:
            baseline = self.model(BASELINE) if BASELINE in self.project.models else Dependencies()
            yield Step("explain", "explain.explain", section("explainers") | baseline)
        if self.spec.coverage:
            yield Step("cover", "cover.cover", section("coverage") | self.predicted(TESTED) | self.params("filters"))
        if self.spec.defences:
            yield Step("defend", "defend.defend", section("defences"))
        if self.spec.repair:
            reads = judged | self.split("train") | self.params("repair", "groups", "seed", "generators")
            yield Step(REPAIR, "repair.repair", reads)

    def method(self, key: str, role: str = TESTED) -> Dependencies:
        """Return the dependencies of running a method, including its fitted state."""
        method = self.spec.method(key)
        fitted = self.output_of(self.fit_step(key, role)) if method.is_fitted else Dependencies()
        return self.fit_dependencies(key, role) | fitted

    def stored_pass(self, key: str) -> Dependencies:
        """Return a dependency on the tested model's stored outputs and activations, if a method reads the model."""
        return self.predicted(TESTED) if self.spec.method(key).reads_model else Dependencies()

    def fit_dependencies(self, key: str, role: str = TESTED, with_model: bool = True) -> Dependencies:
        """Return the dependencies of fitting a method."""
        method = self.spec.method(key)
        own = [f"{key}.{one}" for one in self.project.document.get(key) if one not in method.after_fit]
        reads = self.params(*(own if method.after_fit else [key]), "seed")
        reads |= self.union(self.files(f"{key}.{one}") for one in method.own_files() if one not in method.after_fit)
        reads |= self.files(f"{key}.code") | self.info | self.union(map(self.artifact_dependencies, method.uses()))
        trains = "training data" in method.all_needs
        if trains:
            reads |= self.split("train")
        if with_model and method.reads_model:
            reads |= self.model(role, probe="train" if trains else "test")
        return reads

    def artifact_dependencies(self, key: str) -> Dependencies:
        """Return the dependencies of using a calibrated filter or an uncertainty source."""
        if key.startswith("filters."):
            return self.method(key) | self.params(key) | self.output_of(self.fit_step(key))
        source = self.spec.uncertainty_sources[key.partition(".")[2]]
        members = self.output_of(self.fit_step(key)) if is_trained(source) else self.files(key)
        asks_baseline = isinstance(source, BaselineMember) and BASELINE in self.project.models
        return (
            self.params(key, "seed")
            | members
            | self.model(TESTED)
            | (self.model(BASELINE) if asks_baseline else Dependencies())
        )

    def model(self, role: str, probe: str = "test") -> Dependencies:
        return self.output_of(model_record(role)) | self.info | self.split(probe)

    def cases(self, role: str) -> Dependencies:
        return self.union(self.suite(suite, role) for suite in self.spec.suites)

    def predicted(self, role: str) -> Dependencies:
        """Return the dependencies of reading a model's predictions on every suite."""
        outputs = self.union(self.output_of(predict_step(suite, role)) for suite in self.spec.suites)
        return outputs | self.cases(role) | self.output_of(model_record(role))

    def suite(self, suite: str, role: str) -> Dependencies:
        generator = self.spec.generators.get(suite)
        if generator is None:
            return self.split("test") | self.info
        sources = self.split(generator.sources) if isinstance(generator, Reproducible) else Dependencies()
        return self.output_of(suite_step(self.project, suite, role)) | sources | self.info

    def split(self, split: str) -> Dependencies:
        """Return a dependency on a split's table, which holds every input's hash and so stands in for the data."""
        return self.output_of(CHECK, split)

    @property
    def info(self) -> Dependencies:
        return self.output_of(PREFLIGHT, "info.json")

    @property
    def read_options(self) -> Dependencies:
        return self.params(*(f"data.{key}" for key in type(self.spec.data.reading).model_fields))

    @property
    def task(self) -> Dependencies:
        return self.params("task") | self.files("task")

    def output_of(self, step: str, file: str = "") -> Dependencies:
        return Dependencies(outputs=frozenset([f"{step}/{file}" if file else step]))

    def params(self, *keys: str) -> Dependencies:
        return Dependencies(keys=frozenset(key for key in keys if self.project.document.get(key) is not None))

    def files(self, below: str) -> Dependencies:
        return Dependencies(files=frozenset(key for key in self.project.files if f"{key}.".startswith(f"{below}.")))

    @staticmethod
    def union(parts: Iterable[Dependencies]) -> Dependencies:
        return reduce(or_, parts, Dependencies())
