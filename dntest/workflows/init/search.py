"""Find by trial how a model is fed: its pixel scaling, the order of its classes, its crop, and EXIF rotation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dntest.comparison.classes import Scanned, describe_data
from dntest.comparison.loaded_model import classes_of, fed_model, match_classes
from dntest.core.arrays import Array, Rows
from dntest.core.console import track
from dntest.core.errors import error_context
from dntest.data.frames import SIZE_COLUMNS
from dntest.data.images import ImageModality
from dntest.data.info import DatasetInfo
from dntest.data.labels import are_indexes
from dntest.data.suite import STRUCTURED_LABEL, Suite
from dntest.data.suite_files import open_dataset, read_scan
from dntest.models import normalization
from dntest.models.backend import Backend
from dntest.models.config import NAMED_SCALINGS, RESIZING_KEYS, ModelSettings
from dntest.models.loading import open_backend
from dntest.models.preprocessing import image_shape
from dntest.models.transforms import open_transform
from dntest.pipeline import graph
from dntest.spec.schema import Spec
from dntest.tasks.annotations import AnnotationTask
from dntest.tasks.regression import Regression, usual_tolerance
from dntest.tasks.segmentation import Segmentation
from dntest.workflows.draft import Draft
from dntest.workflows.init.trials import Trial, plausible

SAMPLE_SIZES, SAMPLE_VALUES = (100, 1000), 30_000_000
"""The bounds of the sample on which settings are tried, and its budget: about 200 RGB images of 224 x 224."""
ANNOTATED_SAMPLE_SIZES, ANNOTATED_SAMPLE_VALUES = (24, 100), 10_000_000
"""The same for the models that are slow, and whose images hold many labels each."""
LONGEST_SIDE, SIDE_STEP = 640, 32
"""Images of many sizes are fed at the usual size of YOLO, or smaller, in steps that most networks can halve."""
ANY_LABEL = [str(index) for index in range(10_000)]
"""The classes of a detector while their order is tried, so that no label of its own is refused."""


@dataclass(frozen=True)
class FoundSettings:
    """The keys that the trials chose, by the section of a spec that they belong to."""

    model: dict[str, Any] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)
    task: dict[str, Any] = field(default_factory=dict)
    trials: Sequence[Trial] = ()
    """One for each pixel scaling."""


def complete(draft: Draft, key: str, has_tolerance: bool) -> FoundSettings:
    """Add to a draft what the settings and the files of the model under this key leave open, and return that."""
    content = draft.content
    written = {name: value for name, value in content[key].items() if name != "train"}
    is_fed_images = "predictions" not in written and content["data"].get("kind", "images") == "images"
    project = draft.run(
        graph.CHECK, model={"pixels": "0-1"} | written if is_fed_images else written, baseline=None
    ).project
    spec, found = project.spec, FoundSettings()
    splits = {split: read_scan(graph.split_folder(project, split)) for split in spec.data.splits}
    tolerance = {}
    if isinstance(spec.task, Regression) and not has_tolerance:
        tolerance = {"tolerance": usual_tolerance(splits["test"][1]["label"])}
        spec = spec.model_copy(update={"task": spec.task.model_copy(update=tolerance)})
    if "predictions" not in written:
        settings = ModelSettings.model_validate(written).with_defaults(spec.data)
        with error_context(f"{key} ({settings.name})"):
            found = _Search(spec, settings, splits["test"], list(splits.values())).run()
    found.task.update(tolerance)
    content[key] = content[key] | found.model
    if key == "model":
        content["data"], content["task"] = content["data"] | found.data, content["task"] | found.task
    return found


class _Search:
    def __init__(self, spec: Spec, settings: ModelSettings, test: Scanned, splits: Sequence[Scanned]) -> None:
        self.spec, self.settings, self.scanned, self.splits = spec, settings, test, splits
        self.found, self.is_annotated = FoundSettings(), isinstance(spec.task, AnnotationTask)
        self._decoded: dict[tuple[str, bytes], list[Array]] = {}
        backend, (origin, table) = open_backend(settings), test
        are_images = spec.data.kind == "images"
        transform = open_transform(settings, (64, 64), origin.channels == 1) if settings.transform else None
        self.lacks_scaling = are_images and not (
            settings.pixels or backend.published.pixels or (transform and transform.scales)
        )
        # A folder that states its scaling has a processor, which does the resizing too.
        self.may_resize = are_images and not (transform or backend.published.pixels or backend.published.resizing)
        has_size = settings.size or origin.size or all(image_shape(backend.input_shape)[:2])
        if self.may_resize and self.is_annotated and not has_size:
            self.found.model["size"] = _usual_size(table[SIZE_COLUMNS].to_numpy(dtype=float))
        self._open(backend)
        if isinstance(spec.task, AnnotationTask):
            stored = table[STRUCTURED_LABEL].dropna().to_numpy()
            self.found.task.update(spec.task.likely_settings(stored, len(self.info.class_names)))
        if self.found.task:  # They may change how the outputs are read.
            self.spec = spec.model_copy(update={"task": spec.task.model_copy(update=self.found.task)})
            self._open(backend.reopen())

    def _open(self, backend: Backend) -> None:
        placeholder = {"pixels": NAMED_SCALINGS["0-1"]} if self.lacks_scaling else {}
        settings = self.settings.model_copy(update=self.found.model | placeholder)
        self.model = fed_model(backend, settings, self.spec, self.scanned)
        self.info = describe_data(self.model.form, self.spec.task, self.splits, classes_of(self.model, settings))
        match_classes(self.model, settings, self.info)

    def run(self) -> FoundSettings:
        orders = list(self._class_orders())
        if self._may_count_from_one():
            orders += [info.model_copy(update={"reduce_labels": not info.reduce_labels}) for info in orders]
        if len(orders) > 1 and self.model.class_count is None:
            self.model.match_classes(ANY_LABEL, ANY_LABEL)
        candidates = (
            normalization.candidates_with_bgr(self.test.take(self.sample))
            if self.lacks_scaling
            else {"the model's own": None}
        )
        if self.settings.pixels:
            candidates = {"as given": None}
        tried = [
            self._try(name, pixels, orders, self.sample)
            for name, pixels in track(candidates.items(), "Trying pixel scalings")
        ]
        order = int(np.max([[trial.score for trial in trials] for trials in tried], axis=0).argmax())
        trials, info = [own[order] for own in tried], orders[order]
        chosen = plausible(trials)[0]
        if self.lacks_scaling:
            self.found.model["pixels"] = chosen.pixels
        if self._may_count_from_one() and (info.reduce_labels or self.info.reduce_labels):
            if info.reduce_labels:  # The value that seemed to be no class is the last one.
                self.found.task.pop("ignore", None)
            self.found.task["reduce_labels"] = info.reduce_labels
        if info.class_names != self.info.class_names:
            self.found.model["classes"] = info.class_names
        if isinstance(info.form, ImageModality) and self.scanned[0].in_files:
            best = self._try_resizings(chosen, self._try_exif(chosen, info))
            trials = [
                trial._replace(score=best.score) if trial is chosen and self.is_annotated else trial for trial in trials
            ]
        return FoundSettings(self.found.model, self.found.data, self.found.task, trials)

    def _may_count_from_one(self) -> bool:
        """Return whether masks can be read both ways: as counted from 0, and as counted from 1."""
        if not isinstance(task := self.spec.task, Segmentation) or task.reduce_labels is not None:
            return False
        is_implied = self.info.reduce_labels and not task.ignore and not self.scanned[0].class_folders
        return is_implied or self.found.task.get("ignore") == [len(self.info.class_names)]

    @cached_property
    def test(self) -> Suite:
        return self._test_under(self.info)

    @cached_property
    def sample(self) -> Rows:
        sizes, values = (
            (ANNOTATED_SAMPLE_SIZES, ANNOTATED_SAMPLE_VALUES) if self.is_annotated else (SAMPLE_SIZES, SAMPLE_VALUES)
        )
        size = self.test.one(0).size if isinstance(self.test.form, ImageModality) else values
        return self.test.evenly_spaced_rows(int(np.clip(values // size, *sizes)))

    def _test_under(self, info: DatasetInfo) -> Suite:
        return open_dataset(*self.scanned, info, self.spec.task.for_model(info.class_names)).labelled()

    def _try(self, name: str, pixels: Any, infos: Sequence[DatasetInfo], rows: Rows) -> list[Trial]:
        """Predict some test cases once, and score that under each order of the classes."""
        sample, pack = self._test_under(infos[0]).take(rows), self.spec.task.output_format.pack
        if (key := (infos[0].form.model_dump_json(), rows.tobytes())) not in self._decoded:
            self._decoded = {key: list(sample.batches())}
        if pixels is not None:
            normalization.set_normalization(self.model, sample, pixels)
        outputs = np.concatenate([pack(self.model.predict(inputs)) for inputs in self._decoded[key]])
        tasks = (self.spec.task.for_model(info.class_names) for info in infos)
        return [
            Trial.of(name, pixels, task, outputs, self._test_under(info).labels[rows])
            for task, info in zip(tasks, infos, strict=True)
        ]

    def _try_form(self, chosen: Trial, info: DatasetInfo, keys: Mapping[str, Any], rows: Rows) -> Trial:
        return self._try(chosen.name, chosen.pixels, [info.fed_as(info.form.model_copy(update=keys))], rows)[0]

    def _try_exif(self, chosen: Trial, info: DatasetInfo) -> DatasetInfo:
        """Feed the photographs that have an EXIF tag both upright and as they are stored, and keep the better."""
        turned = np.flatnonzero(self.test.table["turned"])[: len(self.sample)]
        if not len(turned) or self.settings.exif:
            return info
        other = {"exif": "ignore" if self.scanned[0].reading.exif == "apply" else "apply"}
        usual, trial = (self._try_form(chosen, info, keys, turned) for keys in ({}, other))
        if not (
            trial.beats(usual) if trial.losses is None else trial.loss < usual.loss and trial.accuracy >= usual.accuracy
        ):
            return info
        self.found.data.update(other)
        return info.fed_as(info.form.model_copy(update=other))

    def _try_resizings(self, chosen: Trial, info: DatasetInfo) -> Trial:
        """Try the usual alternatives to stretching, and return the best trial."""
        stretched = best = self._try_form(chosen, info, {}, self.sample) if self.found.data else chosen
        if not self.may_resize or any(getattr(self.settings, key) for key in RESIZING_KEYS[1:]):
            return best
        chosen_keys: Mapping[str, Any] = {}
        for keys in track([{"aspect": "letterbox"}] if self.is_annotated else self._resizings(), "Trying crops"):
            if (trial := self._try_form(chosen, info, keys, self.sample)).beats(stretched) and trial.loss < best.loss:
                best, chosen_keys = trial, keys
        self.found.model.update(chosen_keys)
        return best

    def _resizings(self) -> list[dict[str, Any]]:
        """Return the usual alternatives to stretching that would give these images other pixels."""
        size, (height, width) = self.scanned[0].size, self.info.form.map_shape
        if size == (height, width):
            return []
        has_same_aspect = size is not None and size[0] * width == size[1] * height
        others: list[dict[str, Any]] = [
            {"loader": "keras" if self.model.network.loader == "pillow" else "pillow"},
            {"loader": "pillow", "aspect": "crop", "crop_fraction": 0.875},
        ]
        return [*([] if has_same_aspect else [{"aspect": "crop"}, {"aspect": "pad"}]), *others]

    def _class_orders(self) -> Iterator[DatasetInfo]:
        """Yield the orders in which a model may have its classes. The first is the one that a spec assumes."""
        info, test = self.info, self.spec.data.test
        orders = [names := info.class_names]
        if self.settings.classes or are_indexes(names) or names == list(self.model.network.published.classes):
            pass
        elif not info.classes:
            orders.append(sorted(names))
        elif len(names) == 2 or all(map(str.isdecimal, names)):
            orders.append(names[::-1] if len(names) == 2 else sorted(names, key=int))
        if len(orders) > 1 and self.model.class_count is None:
            # A detector may count a background, or the gaps among the ids.
            orders += [["(background)", *order] for order in orders]
            if not test.array_format and (read_boxes := test.list_images().read_boxes):
                ids = read_boxes().classes
                by_id = [ids.get(index, f"(unused {index})") for index in range(min(max(ids, default=0), 2000) + 1)]
                orders += [by_id] if len(set(by_id)) == len(by_id) and set(names) <= set(by_id) else []
        for order in dict.fromkeys(map(tuple, orders)):
            yield info.model_copy(update={"classes" if info.classes else "structure_classes": list(order) or None})


def _usual_size(sizes: Array) -> list[int]:
    """Return the median height and width, or a square if some images are upright and some are not."""
    size = np.median(sizes, axis=0) if np.ptp(np.sign(sizes[:, 0] - sizes[:, 1])) < 2 else np.median(sizes.max(axis=1))
    size = np.broadcast_to(size * min(1, LONGEST_SIDE / size.max()), 2)
    return [SIDE_STEP * max(1, round(side / SIDE_STEP)) for side in size]
