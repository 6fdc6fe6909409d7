"""Settings that are valid, but that our studies found to mislead."""

from collections.abc import Iterator

from dntest.core.errors import format_list
from dntest.methods.coverage.ngtc import Ngtc
from dntest.methods.filters.pixelcnn import PixelCnn
from dntest.methods.filters.vae import Vae
from dntest.methods.generators.ood_guidance import OodGuided
from dntest.spec.schema import Spec


def cautions(spec: Spec) -> Iterator[str]:
    for name, judge in spec.filters.items():
        if isinstance(judge, Vae | PixelCnn) and (gates := _gates_shaped_by(spec, name, judge.drop)):
            yield (
                f"`filters.{name}` decides which cases count for {format_list(gates)}, and `{judge.method}` agrees "
                "with people on which are valid no better than chance does. Use `encoder`, or set `drop: false`."
            )
    for key, method in spec.methods():
        if isinstance(method, OodGuided) and method.guide and method.guide.weight:
            yield (
                f"`{key}.guide.weight` makes the search lower the filter's own score, so that filter keeping a case no "
                "longer shows that it is realistic. With `weight: 0`, the filter only judges the errors."
            )
        if any(isinstance(one, Ngtc) and "distance" not in one.model_fields_set for one in (method, *method.parts())):
            yield (
                f"`{key}` uses `ngtc` without a `distance`. The count depends on the scale of the model's outputs, and "
                "at the default nearly every input may be new. Choose one at which the test data gives a small count."
            )


def _gates_shaped_by(spec: Spec, name: str, drops: bool) -> list[str]:
    """Return the gates whose cases a filter can drop, or whose suite is searched with it."""
    return [
        key
        for key, gate in spec.gates.items()
        if (generator := spec.generators.get(gate.suite))
        and ((drops and gate.cases == "kept" and "_all" not in gate.metric) or f"filters.{name}" in generator.uses())
    ]
