"""What every generator, filter, prioritizer and explainer has in common."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, get_args

from dntest.core.arrays import Fitted
from dntest.core.config import NamedConfig
from dntest.core.errors import suggest
from dntest.data.config import Dataset
from dntest.data.modality import Kind
from dntest.methods.context import Context
from dntest.models.model import CAPABILITIES, Model

Need = Literal["model", "activations", "gradients", "layers", "training", "classes", "training data"]
"""`layers` is both `activations` and `gradients`. `training` is for a method that trains a copy of the model."""
ANY_KIND: tuple[Kind, ...] = get_args(Kind)


class Method(NamedConfig):
    """Frozen settings and a few functions. Stages, dependencies and refusals follow from what it declares."""

    needs: ClassVar[tuple[Need, ...]] = ()
    takes: ClassVar[tuple[Kind, ...]] = ("images",)
    """The kinds of input that it works on."""
    strengths: ClassVar[tuple[str, ...]] = ()
    """The settings that test harder as they grow. `dntest diff` reads this."""
    after_fit: ClassVar[tuple[str, ...]] = ()
    """The settings that `fit` does not read, so that changing one fits nothing again."""
    fits_on_model: ClassVar[bool] = True
    """False for a method that needs the model, but not in `fit`. A new model then fits nothing again."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for need in cls.needs:
            if need not in get_args(Need):
                hint = suggest(need, get_args(Need))
                raise TypeError(f"{cls.__name__}.needs must be a tuple, and cannot hold '{need}'. {hint}")

    def uses(self) -> tuple[str, ...]:
        """The spec keys of the products that it reads, such as `filters.familiar`."""
        return ()

    def parts(self) -> tuple[Method, ...]:
        """Methods among its own settings. It needs what they need."""
        return ()

    def datasets(self) -> Mapping[str, Dataset]:
        """Data of its own, by the setting that names it."""
        return {}

    def own_files(self) -> Mapping[str, list[Path]]:
        """Any other file of the user's that it reads, by the setting that names it; its `code` too."""
        return {}

    def check(self, model: Model) -> None:
        """Raise `DntestError` if it cannot work on this model. Called before any work starts."""
        for part in self.parts():
            part.check(model)

    def fit(self, context: Context) -> Fitted:
        """Learn from `context.train`. A method that overrides this gets a cached stage for it."""
        return {}

    def restore(self, fitted: Fitted, context: Context) -> Any:
        """Turn what `fit` stored, if anything, into `context.fitted`, once for each process."""
        return fitted

    @property
    def all_needs(self) -> set[Need]:
        return {*self.needs, *(need for part in self.parts() for need in part.needs)}

    @property
    def reads_model(self) -> bool:
        return not {"model", *CAPABILITIES}.isdisjoint(self.all_needs)

    @property
    def is_fitted(self) -> bool:
        return type(self).fit is not Method.fit
