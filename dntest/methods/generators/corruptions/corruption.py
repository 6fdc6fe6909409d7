"""The 15 common corruptions at five severities (Hendrycks and Dietterich 2019), with the strengths of ImageNet-C.

`elastic_transform` is that of Michaelis et al. (2019), who extended the benchmark to any image size.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import product
from typing import Annotated, Any, Literal, NamedTuple, get_args

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from dntest.core.arrays import Array, Inputs, batch_rows
from dntest.core.config import Count, as_list
from dntest.core.seeding import rng_for
from dntest.data.suite import Suite
from dntest.methods.context import Context
from dntest.methods.generators.base import Cases, Reproducible, Shard, Sources
from dntest.methods.generators.corruptions import blurs, pixels, weather

KindName = Literal[
    "gaussian_noise",
    "shot_noise",
    "impulse_noise",
    "defocus_blur",
    "glass_blur",
    "motion_blur",
    "zoom_blur",
    "snow",
    "frost",
    "fog",
    "brightness",
    "contrast",
    "elastic_transform",
    "pixelate",
    "jpeg_compression",
]
Severity = Annotated[int, Field(ge=1, le=5)]
LONG_SWEEP, LONG_SWEEP_COUNT = 10, 100


class Kind(NamedTuple):
    function: Callable[..., Array]
    strengths: list[Any]
    """For each severity, the function's arguments after the image and the random generator."""


KINDS: dict[KindName, Kind] = {
    "gaussian_noise": Kind(pixels.gaussian_noise, [0.08, 0.12, 0.18, 0.26, 0.38]),
    "shot_noise": Kind(pixels.shot_noise, [60, 25, 12, 5, 3]),
    "impulse_noise": Kind(pixels.impulse_noise, [0.03, 0.06, 0.09, 0.17, 0.27]),
    "defocus_blur": Kind(blurs.defocus_blur, [(3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)]),
    "glass_blur": Kind(blurs.glass_blur, [(0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)]),
    "motion_blur": Kind(blurs.motion_blur, [(21, 3), (31, 5), (31, 8), (31, 12), (41, 15)]),
    "zoom_blur": Kind(blurs.zoom_blur, [(0.01, 12), (0.01, 16), (0.02, 11), (0.02, 13), (0.03, 11)]),
    "snow": Kind(
        weather.snow,
        [
            (0.1, 3, 0.5, 21, 4, 0.8),
            (0.2, 2, 0.5, 25, 4, 0.7),
            (0.55, 4, 0.9, 25, 8, 0.7),
            (0.55, 4.5, 0.85, 25, 8, 0.65),
            (0.55, 2.5, 0.85, 25, 12, 0.55),
        ],
    ),
    "frost": Kind(weather.frost, [(1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75)]),
    "fog": Kind(weather.fog, [(1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)]),
    "brightness": Kind(pixels.brightness, [0.1, 0.2, 0.3, 0.4, 0.5]),
    "contrast": Kind(pixels.contrast, [0.4, 0.3, 0.2, 0.1, 0.05]),
    "elastic_transform": Kind(blurs.elastic_transform, [0.0625, 0.08125, 0.10625, 0.125, 0.15]),
    "pixelate": Kind(pixels.pixelate, [0.6, 0.5, 0.4, 0.3, 0.25]),
    "jpeg_compression": Kind(pixels.jpeg_compression, [25, 18, 15, 10, 7]),
}


def corrupt(image: Array, kind: KindName, severity: int, random: np.random.Generator) -> Array:
    """Return a corrupted copy of one image in 0-1, not yet clipped."""
    function, strengths = KINDS[kind]
    arguments = strength if isinstance(strength := strengths[severity - 1], tuple) else (strength,)
    return function(image, random, *arguments).reshape(image.shape)


class Corruption(Reproducible):
    """Common corruptions: noise, blur, weather and compression. Each source gives a case for each kind and severity."""

    method: Literal["corruption"] = "corruption"
    strengths = ("kind", "severity")
    moves_pixels = False  # As in the benchmark's versions for detection, targets stay where they are.

    count: Count = 1000
    """Number of source inputs. With more than 10 cases for each source, the default is 100."""
    kind: Annotated[
        list[KindName],
        Field(min_length=1),
        BeforeValidator(as_list, json_schema_input_type=KindName | list[KindName]),
        AfterValidator(lambda kinds: [kind for kind in KINDS if kind in kinds]),
    ] = Field(default=list(get_args(KindName)))
    """One kind of corruption, or a list. By default, all 15."""
    severity: Annotated[
        list[Severity],
        Field(min_length=1),
        BeforeValidator(as_list, json_schema_input_type=Severity | list[Severity]),
        AfterValidator(lambda severities: sorted(set(severities))),
    ] = Field(default=[1, 2, 3, 4, 5])
    """One severity from 1 to 5, or a list."""

    @model_validator(mode="after")
    def _fewer_sources_for_a_long_sweep(self) -> "Corruption":
        if "count" not in self.model_fields_set and self.cases_per_source() > LONG_SWEEP:
            self.__dict__["count"] = LONG_SWEEP_COUNT  # The settings are frozen.
        return self

    def cases_per_source(self) -> int:
        return len(self.kind) * len(self.severity)

    def shards(self, sources: Suite, context: Context) -> list[Shard]:
        size = max(context.form.batch_size // self.cases_per_source(), 1)
        return [Shard(rows) for rows in batch_rows(len(sources), size)]

    def generate(self, sources: Sources, context: Context) -> Iterator[Cases]:
        seeds = _seeds(sources)
        wanted = list(product(range(len(sources)), self.kind, self.severity))
        for rows in batch_rows(len(wanted), context.form.batch_size):
            origins, kinds, severities = map(np.array, zip(*(wanted[row] for row in rows), strict=True))
            images = _corrupted(sources.inputs[origins], seeds[origins], kinds, severities)
            is_sweep = self.cases_per_source() > 1
            yield Cases(images, origins if is_sweep else None, columns={"kind": kinds, "severity": severities})

    def reproduce(self, sources: Sources, columns: Mapping[str, Array], context: Context) -> Inputs:
        return _corrupted(sources.inputs, _seeds(sources), columns["kind"], columns["severity"])


def _seeds(sources: Sources) -> Array:
    return np.array([random.integers(2**63) for random in sources.random])


def _corrupted(images: Inputs, seeds: Array, kinds: Array, severities: Array) -> Inputs:
    made = np.empty_like(images)
    for index, (image, seed, kind, severity) in enumerate(zip(images, seeds, kinds, severities, strict=True)):
        # Keyed by source and kind: a case is the same in any sweep, and its severities differ in strength alone.
        made[index] = corrupt(image, kind, severity, rng_for(seed, kind))
    return made
