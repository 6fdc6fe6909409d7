"""Validation rules that span several sections of a spec."""

from collections.abc import Collection, Iterator

from dntest.core.errors import format_list, suggest
from dntest.core.yaml import Key
from dntest.evaluation.gate_config import Gate
from dntest.evaluation.metrics import AGAINST_BASELINE, COVERAGE, METRICS
from dntest.methods.filters.base import Filter
from dntest.methods.generators.base import Generator, GradientAttack
from dntest.methods.generators.ood_guidance import OodGuided
from dntest.methods.generators.search.mutation_search import ONLY_FOR, MutationSearch
from dntest.methods.generators.transforms import Warp
from dntest.methods.lookup import Plugin
from dntest.models.config import FEEDING_KEYS, is_trained
from dntest.spec.repair import CONTROL
from dntest.spec.schema import SECTIONS, Spec

CANNOT_TRAIN = "trains the model, which dntest cannot do for this task."
RESERVED = ("test", "all")

Problems = Iterator[tuple[Key, str]]


def problems(spec: Spec) -> Problems:
    for rule in (_models, _feeding, _stored_predictions, _task, _names, _needs, _mutations, _gates, _repair):
        yield from rule(spec)


def _models(spec: Spec) -> Problems:
    for key, model in (("model", spec.model), ("baseline", spec.baseline)):
        if model is not None and not model.name:
            yield [key], "needs `path`, a model file; `load`, a function that returns the model; or `predictions`."
    if spec.baseline and (anchor := spec.baseline.anchor):
        if anchor.path == spec.baseline.path and not spec.baseline.rev:
            yield ["baseline", "anchor"], "is the baseline's file, which promotions replace. Give it a path of its own."
        if all(spec.anchor_limit(gate) is None for gate in spec.gates.values()):
            yield ["baseline", "anchor"], "no gate compares with it. Give one a `max_drop`, or remove the anchor."
    if spec.baseline and spec.baseline.rev and not spec.baseline.path:
        yield ["baseline", "rev"], "needs `path`, the model's file at that revision."
    if spec.baseline and spec.baseline.train and not spec.searches_training_data:
        yield ["baseline", "train"], "is compared with `data.train`, which needs inputs and `causes.search`."
    if spec.data.kind == "images" and not (
        spec.model.pixels or spec.model.transform or spec.model.may_be_a_folder or spec.model.predictions
    ):
        yield (
            ["model"],
            "needs `pixels`, which says what the model is fed: 0-1, 0-255 or {mean: [...], std: [...]}. "
            "`dntest init` can find out. For texts, set `data.kind: texts` instead.",
        )


def _feeding(spec: Spec) -> Problems:
    for key, model in ((["model"], spec.model), (["baseline"], spec.baseline), (["baseline", "anchor"], spec.anchor)):
        if model is None:
            continue
        for setting in sorted({"pixels", *FEEDING_KEYS}) if spec.data.kind == "texts" else ():
            if getattr(model, setting) is not None:
                yield [*key, setting], "has no meaning for texts. Remove it."
        if model.layout and spec.task.method != "detection":
            yield [*key, "layout"], "is for a detector. Remove it, or set `task: detection`."
        if model.crop_fraction not in (None, 1) and model.with_defaults(spec.data).aspect != "crop":
            yield [*key, "crop_fraction"], "has no effect without `aspect: crop`."
        if model.exif and not _meets(spec, ["no positions"]):
            yield [*key, "exif"], "boxes and masks are drawn on one picture for all models. Set `data.exif` instead."


def _stored_predictions(spec: Spec) -> Problems:
    """Refuse by name all that needs a model which is given by its predictions, or inputs that are not at hand."""
    models = {"model": spec.model, "baseline": spec.baseline, "baseline.anchor": spec.anchor}
    stored = [f"`{key}`" for key, model in models.items() if model and model.predictions]
    if spec.data.kind == "none" and not spec.model.predictions:
        yield ["data", "kind"], "`none` leaves a model nothing to predict. Give `model.predictions`."
    for name in spec.generators if stored else ():
        yield ["generators", name], f"makes cases for the models to predict, but {stored[0]} is a file of predictions."
    for key, method in spec.methods():
        if not (stored and key.startswith(("filters.", "prioritizers.", "slices."))):
            continue
        if (
            spec.model.predictions and (method.reads_model or method.uses())
        ) or "uncertainty.baseline" in method.uses():
            yield key.split("."), f"`{method.method}` runs a model, but {stored[0]} is a file of predictions."
        elif spec.data.kind == "none" and method.reads_inputs:
            yield key.split("."), f"`{method.method}` needs the inputs, and the test data has only their labels."
    for key in ("uncertainty", "repair", "explainers", "coverage", "defences") if spec.model.predictions else ():
        if any(dict(getattr(spec, key) or {}).values()):
            yield [key], "needs the model itself, but `model` is a file of predictions."


def _task(spec: Spec) -> Problems:
    if spec.data.kind == "texts" and not _meets(spec, ["no positions"]):
        yield ["task"], "has targets that lie in an image, so it is not for texts."
    for name, metric in ({} if isinstance(spec.task, Plugin) else spec.task.define_metrics()).items():
        if name in (*METRICS, *COVERAGE) or not name.isidentifier():
            yield ["task"], f"a metric cannot be called '{name}'. Use letters, digits and _, and no built-in name."
        elif metric.statistics is None or metric.reduce is None:
            yield ["task"], f"the metric '{name}' needs both a `statistics` and a `reduce` function."


def _names(spec: Spec) -> Problems:
    for section in ("generators", "groups"):
        for name in getattr(spec, section):
            if name.lower() in RESERVED:
                yield [section, name], f"the name '{name.lower()}' is reserved. Choose another."
    for name, suites in spec.groups.items():
        if name in spec.generators:
            yield ["groups", name], "a generator has this name too. Choose another."
        for i, suite in enumerate(suites):
            if suite not in spec.suites:
                yield ["groups", name, i], f"no suite is called '{suite}'. {suggest(suite, spec.suites)}"
    for name, explainer in spec.explainers.items():
        by = None if isinstance(explainer, Plugin) else explainer.by
        if by is not None and by not in spec.prioritizers:
            yield ["explainers", name, "by"], f"no prioritizer is called '{by}'. {suggest(by, spec.prioritizers)}"
    for name, expectation in spec.data.expect.items():
        if expectation.split and expectation.split not in spec.data.splits:
            yield ["data", "expect", name, "split"], f"there is no `data.{expectation.split}`."


def _needs(spec: Spec) -> Problems:
    no_train = "is fitted on training data, so the spec needs `data.train`."
    artifacts = [f"filters.{name}" for name in spec.filters]
    artifacts += [f"uncertainty.{name}" for name in spec.uncertainty_sources]
    for key, method in spec.methods():
        if spec.data.kind not in (*method.takes, "none"):
            yield key.split("."), f"`{method.method}` is not for {spec.data.kind}. `dntest methods` says which are."
        elif "training data" in method.all_needs and spec.data.train is None:
            yield key.split("."), no_train
        elif key.removeprefix("generators.") in spec.training_suites and spec.data.train is None:
            yield [*key.split("."), "sources"], "needs `data.train`."
        elif key.startswith("filters.") and not (spec.data.train or spec.data.validation):
            yield key.split("."), "is calibrated on `data.validation` or `data.train`. Give one."
        if not _meets(spec, method.all_needs):
            yield key.split("."), _task_refusal(spec, key)
        elif isinstance(method, Warp) and method.fill == "reflect" and not _meets(spec, ["reflection"]):
            yield [*key.split("."), "fill"], "`reflect` would show objects that have no label. Use `edge` or `black`."
        elif isinstance(method, Generator) and method.moves_pixels is None and not _meets(spec, ["no positions"]):
            yield (
                key.split("."),
                f"`{method.method}` does not say how it moves pixels, and this task's targets must move too.",
            )
        for artifact in method.uses():
            if artifact not in artifacts:
                section, _, name = artifact.partition(".")
                hint = suggest(name, spec.filters) if section == "filters" else ""
                remedy = hint if hint.startswith("Did") else f"Add `{name}: {{...}}` under `{section}`."
                yield key.split("."), f"uses `{artifact}`. {remedy}"
        guide = method.guide if isinstance(method, OodGuided) else None
        guiding_filter = guide and guide.weight and spec.filters.get(guide.filter)
        if isinstance(guiding_filter, Filter) and type(guiding_filter).gradient is Filter.gradient:
            yield [*key.split("."), "guide"], "this filter has no `gradient`, so it can guide only with `weight: 0`."
        if isinstance(method, GradientAttack) and method.against == "baseline" and spec.baseline is None:
            yield [*key.split("."), "against"], "attacks the baseline, so the spec needs `baseline.path`."
        if "uncertainty.baseline" in method.uses() and spec.baseline is None:
            yield key.split("."), "uses the baseline's predictions, so the spec needs `baseline.path`."
    if spec.labels and not _meets(spec, ["labelling"]):
        yield ["labels"], "holds classes, numbers, boxes or masks, and this task's targets are none of those."
    for name, source in spec.uncertainty_sources.items():
        if spec.data.train is None and is_trained(source):
            yield ["uncertainty", name], no_train
        if name == "shifts" and not _meets(spec, ["shifts"]):
            yield ["uncertainty", name], "moves pixels, so its predictions cannot be compared for this task."
        if is_trained(source) and not _meets(spec, ["loss"]):
            yield ["uncertainty", name], f"{CANNOT_TRAIN} List trained models under `uncertainty.ensemble.paths`."
    if spec.repair and not _meets(spec, ["loss"]):
        yield ["repair"], f"{CANNOT_TRAIN} `dntest export` writes the errors for your own training."


def _task_refusal(spec: Spec, key: str) -> str:
    """Say what a method needs that the task lacks, and which methods of its section the task has."""
    method, section = spec.method(key), key.partition(".")[0]
    lacking = "a confidence" if _meets(spec, method.all_needs - {"confidence"}) else "classes"
    if not spec.task.has_structure or lacking != "classes":
        return f"`{method.method}` needs {lacking}, which this task does not have."
    usable = [
        name
        for name, other in SECTIONS[section].items()
        if spec.data.kind in other.takes
        and _meets(spec, other.needs)
        and (getattr(other, "moves_pixels", False) is not None or _meets(spec, ["no positions"]))
    ]
    others = f" These {section} suit it: {format_list(usable, limit=30)}." if usable else ""
    return f"`{method.method}` needs classes of which each input has just one, and this task's inputs do not.{others}"


def _meets(spec: Spec, needs: Collection[str]) -> bool:
    """Return whether the task meets these needs. A plugin task passes here, and is checked once it is imported."""
    return isinstance(spec.task, Plugin) or spec.task.meets(needs)


def _mutations(spec: Spec) -> Problems:
    for name, generator in spec.generators.items():
        for setting, kind in ONLY_FOR.items():
            if (
                isinstance(generator, MutationSearch)
                and setting in generator.model_fields_set
                and kind != spec.data.kind
            ):
                yield ["generators", name, setting], f"has no meaning for {spec.data.kind}. Remove it."


def _gates(spec: Spec) -> Problems:
    for name, gate in spec.gates.items():
        if name in spec.data.expect:
            yield ["gates", name], "an expectation has this name too, and reports list both. Choose another."
        if gate.suite not in spec.suites:
            hint = "Gates read one suite." if gate.suite in spec.pools else suggest(gate.suite, spec.suites)
            yield ["gates", name, "suite"], f"no suite is called '{gate.suite}'. {hint}"
        elif not isinstance(spec.generators.get(gate.suite), Plugin):
            yield from ((["gates", name, key], problem) for key, problem in _metric_problems(spec, gate))
        if gate.suite in spec.training_suites:
            yield ["gates", name, "suite"], f"'{gate.suite}' is made from training data, so it can judge no model."
        criterion = spec.coverage.get(gate.metric.partition(".")[2])
        if criterion and criterion.is_fraction and (limit := max(gate.min or 0, gate.max or 0)) > 1:
            yield ["gates", name], f"`{criterion.method}` is a fraction from 0 to 1, but got {limit:g}."
        for artifact in _model_dependent_artifacts(spec, gate.suite):
            why = "reads the model" if artifact.startswith("filters.") else "is an uncertainty source"
            yield (
                ["gates", name, "suite"],
                f"'{gate.suite}' is searched with `{artifact}`, which {why}, so no gate can use this suite.",
            )
        if gate.max_drop is not None and spec.baseline is None:
            yield ["gates", name, "max_drop"], "compares with a baseline, so the spec needs `baseline.path`."
        is_replayed = spec.attacked_model(gate.suite) == "baseline"
        if is_replayed and gate.metric not in AGAINST_BASELINE:
            why = "is made against the baseline, so any other model looks more robust on it than it is"
            yield ["gates", name, "metric"], f"'{gate.suite}' {why}. Gate its `agreement` or `negative_flip_rate`."
        if gate.anchor_max_drop is not None and not spec.anchor:
            yield ["gates", name, "anchor_max_drop"], "compares with an anchor, so the spec needs `baseline.anchor`."
        for i, slicer in enumerate(gate.slices):
            if slicer not in spec.slices:
                hint = (
                    suggest(slicer, spec.slices) if spec.slices else f"Add `{slicer}: {{method: ...}}` under `slices`."
                )
                yield ["gates", name, "slices", i], f"no slicer is called '{slicer}'. {hint}"
        if gate.looks_at_classes and not _meets(spec, ["classes"]):
            by_class = [key for key, metric in spec.task.define_metrics().items() if metric.support and metric.of_class]
            if not by_class:
                yield ["gates", name], "looks at each class, and this task has none."
            elif gate.metric not in by_class:
                yield ["gates", name, "metric"], f"has no value for each class. These do: {format_list(by_class)}."


def _metric_problems(spec: Spec, gate: Gate) -> Iterator[tuple[str, str]]:
    available = spec.metrics(gate.suite)
    if gate.metric in available:
        yield from gate.problems(available[gate.metric])
    elif gate.metric in AGAINST_BASELINE and spec.baseline is None:
        yield "metric", "compares with a baseline, so the spec needs `baseline.path`."
    elif gate.metric.partition(".")[0] in (*METRICS, *COVERAGE, *spec.metrics("test")):
        yield "metric", f"the suite '{gate.suite}' cannot have `{gate.metric}`. It has: {', '.join(sorted(available))}."
    elif not isinstance(spec.task, Plugin):
        yield "metric", f"this task has no metric called '{gate.metric}'. {suggest(gate.metric, available)}"


def _repair(spec: Spec) -> Problems:
    if spec.repair is None:
        return
    if (filter_name := spec.repair.filter) and filter_name not in spec.filters:
        yield ["repair", "filter"], f"no filter is called '{filter_name}'. {suggest(filter_name, spec.filters)}"
    for name, arm in spec.repair.arms.items():
        key = ["repair", "arms", name]
        if name.lower() == CONTROL:
            yield key, f"the name '{CONTROL}' is reserved for the arm that adds no case. Choose another."
        if arm.choose != "random" and not filter_name:
            yield [*key, "choose"], "needs `repair.filter`, the filter that says what is in distribution."
        for suite in arm.suites:
            if suite not in spec.suites:
                yield [*key, "suites"], f"no suite is called '{suite}'. {suggest(suite, spec.generators)}"
            elif suite not in spec.training_suites:
                remedy = "Name a generator that has `sources: train`."
                yield [*key, "suites"], f"'{suite}' is for testing, and nothing of it may be trained on. {remedy}"


def _model_dependent_artifacts(spec: Spec, suite: str) -> list[str]:
    """Return the keys of the filters and ensembles that a suite's generator uses, and that may not affect a gate."""
    used = spec.generators[suite].uses() if suite in spec.generators else ()
    reading = [f"filters.{name}" for name, method in spec.filters.items() if method.reads_model]
    return [artifact for artifact in used if artifact in (*reading, "uncertainty.ensemble")]
