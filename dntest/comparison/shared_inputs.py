"""Comparing models that are fed differently, as when one has another input size or crop.

Each model resizes the user's images for itself. Generated cases are made on a canvas, which shows a whole image in as
much detail as any model sees, and each model gets them as it would get a photograph. Boxes and masks are judged on the
whole image. Attacks run in each model's own pixels.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dntest.comparison.classes import Scanned
from dntest.comparison.stored_model import usual_size
from dntest.core.arrays import Array, Inputs, Outputs, Rows
from dntest.core.errors import DntestError
from dntest.data.frames import FITTED, FRAME, SIZE_COLUMNS, frames_of, reframed, whole_frames
from dntest.data.images import ImageModality
from dntest.data.info import DatasetInfo
from dntest.data.suite import STRUCTURED_LABEL, Suite
from dntest.evaluation.metrics import AGAINST_BASELINE
from dntest.methods.generators.base import GenerativeSampler, Generator
from dntest.spec.schema import Spec
from dntest.tasks import Task
from dntest.tasks.output_formats import OutputFormat

COMPARED_IMAGES = 8
MAX_DECODER_DIFFERENCE = 5 / 255
"""Two decoders of JPEG differ by up to four levels."""


def are_fed_alike(first: Suite, second: Suite) -> bool:
    """Return whether two models get the same pixels from a few images: usual ones, and those of the oddest sizes."""
    if not isinstance(first.form, ImageModality) or not isinstance(second.form, ImageModality):
        return True
    if first.form.shape != second.form.shape or first.form.model_dump() == second.form.model_dump():
        return first.form.shape == second.form.shape
    heights, widths = first.table[SIZE_COLUMNS].to_numpy(dtype=float).T
    measures = (heights * widths, heights / widths, first.table["turned"].to_numpy())
    odd = [pick(measure) for measure in measures for pick in (np.argmin, np.argmax)]
    rows = np.union1d(first.evenly_spaced_rows(COMPARED_IMAGES), odd)
    return all(np.abs(first.one(row) - second.one(row)).max() <= MAX_DECODER_DIFFERENCE for row in rows)


def with_canvas(info: DatasetInfo, forms: Sequence[ImageModality], test: Scanned, task: Task) -> DatasetInfo:
    """Add the frames in which models with these modalities are compared."""
    typical = test[1][SIZE_COLUMNS].astype(float).median().round().to_frame().T
    size = typical.to_numpy()[0]

    def detail(form: ImageModality) -> Array:
        """Return the size at which a whole image has the resolution of this model's input."""
        (frame,) = frames_of(typical, form)
        return np.asarray(size * form.shape[:2] / (frame[2:] - frame[:2])[::-1])

    height, width = np.minimum(np.max(list(map(detail, forms)), axis=0), size).round().astype(int).tolist()
    channels, exif = max(form.shape[2] for form in forms), min(filter(None, (f.exif for f in forms)), default=None)
    canvas = ImageModality(
        shape=(height, width, channels), eight_bit=test[0].eight_bit, resize="bicubic", loader="pillow", exif=exif
    )
    whole = canvas.model_copy(update={"shape": (*usual_size(test[1]), channels)}) if task.has_positions else None
    return info.model_copy(update={"canvas": canvas, "whole": whole})


def is_made_on_canvas(spec: Spec, suite: str) -> bool:
    generator = spec.generators.get(suite)
    if not isinstance(generator, Generator) or generator.sources != "test":
        return False
    return not (generator.reads_model or generator.uses() or "training data" in generator.all_needs)


def require_fair_comparison(spec: Spec, forms: Mapping[str, ImageModality]) -> None:
    """Refuse by name all that cannot be shared by these models, which are by spec key and are not fed alike."""
    if problems := list(_unfair_parts(spec, len({form.shape for form in forms.values()}) > 1)):
        inputs = "; ".join(f"{key}: {form.description}" for key, form in forms.items())
        raise DntestError(
            "\n  ".join([f"the models are fed differently ({inputs}), so they cannot share all:", *problems])
        )


def _unfair_parts(spec: Spec, sizes_differ: bool) -> Iterator[str]:
    remedy = "Remove that until the baseline and any anchor are fed as the model is."
    if spec.task.has_positions and type(spec.task.output_format).reframed is OutputFormat.reframed:
        yield "task: its outputs have positions, and its `output_format` has no `reframed` to move them."
    for name, generator in spec.generators.items():
        # Such a generator runs on the baseline too, or for it.
        runs_on_baseline = spec.runs_on_each_model(f"generators.{name}") or spec.attacked_model(name) == "baseline"
        if generator.uses() and (runs_on_baseline or "uncertainty.baseline" in generator.uses()):
            yield f"generators.{name}: it needs one model's pixels to suit `{generator.uses()[0]}`. {remedy}"
        elif runs_on_baseline and generator.is_fitted and not generator.fits_on_model:
            yield f"generators.{name}: it is fitted once, in the tested model's pixels. {remedy}"
    for name, gate in spec.gates.items():
        maker, suite = spec.generators.get(gate.suite), gate.suite
        compares = gate.max_drop is not None or gate.anchor_max_drop is not None or gate.metric in AGAINST_BASELINE
        if not compares or not isinstance(maker, Generator | GenerativeSampler) or is_made_on_canvas(spec, suite):
            continue
        if suite in spec.shared_suites:
            yield f"gates.{name}: it compares the models on '{suite}', which is made in one model's pixels. {remedy}"
        elif filters := spec.model_independent_filters:
            yield f"gates.{name}: the filter '{filters[0]}' judges '{suite}' in the tested model's pixels. {remedy}"
        elif sizes_differ and isinstance(maker, Generator) and _counts_pixels(maker):
            yield f"gates.{name}: '{suite}' is measured in the L2 norm, which grows with an input's size. {remedy}"


def _counts_pixels(generator: Generator) -> bool:
    has_distance = generator.attack_radius() is not None or "median_distance" in generator.metrics()
    return has_distance and generator.distance_norm == "l2"


def as_fed_to(made: Suite, form: ImageModality, task: Task) -> Suite:
    """Return generated cases as a model gets them: each is put back into an image of its source's size, and resized."""
    own, table = made.form, made.table
    assert isinstance(own, ImageModality)

    def original(row: int) -> Array:
        case = table.iloc[[row]]
        size = case[SIZE_COLUMNS].to_numpy(dtype=int)
        return own.settle(reframed(made.one(row), frames_of(case, own)[0], whole_frames(size)[0], size[0], "bicubic"))

    def read(rows: Rows) -> Inputs:
        return form.batch(map(original, rows), table[FITTED].to_numpy()[rows])

    # Positions in the targets would be wrong here. The outputs are moved to the frame of `made`, and judged there.
    cases = table.drop(columns=[STRUCTURED_LABEL, FRAME]) if task.has_positions else table
    return replace(made, table=cases, form=form, read_rows=read, read_original=original, read_ids=made.possible_ids)


def in_frames_of(wanted: Suite, fed: Suite, rows: Rows, outputs: Outputs, task: Task) -> Outputs:
    """Return a model's outputs on some cases as it was `fed` them, with their positions moved to another view."""
    if not (task.has_positions and isinstance(fed.form, ImageModality) and isinstance(wanted.form, ImageModality)):
        return outputs
    if fed.form.model_dump() == wanted.form.model_dump():
        return outputs
    own, frames = frames_of(fed.table.iloc[rows], fed.form), frames_of(wanted.table.iloc[rows], wanted.form)
    return task.output_format.reframed(outputs, own, frames, wanted.form.map_shape)
