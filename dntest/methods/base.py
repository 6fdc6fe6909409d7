"""What every generator, filter, prioritizer, slicer and explainer has in common."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from traceback import extract_tb
from typing import Any, ClassVar, Literal, get_args

from dntest.core.arrays import Fitted
from dntest.core.config import NamedConfig
from dntest.core.errors import DntestError, error_context, short_message, suggest
from dntest.data.config import Dataset
from dntest.data.modality import Kind
from dntest.methods.context import Context
from dntest.models.model import CAPABILITIES, LayerOutput, Model

Need = Literal["model", "activations", "gradients", "layers", "training", "classes", "confidence", "training data"]
"""What a method can require. `layers` means `activations` and `gradients`; `training` trains a copy of the model."""
ANY_KIND: tuple[Kind, ...] = ("images", "texts")


class Method(NamedConfig):
    """Base class of all methods: frozen settings, from which stages, dependencies and validation follow."""

    needs: ClassVar[tuple[Need, ...]] = ()
    """What the method requires of the model, the task and the data."""
    takes: ClassVar[tuple[Kind, ...]] = ("images",)
    """The kinds of input that the method supports."""
    strengths: ClassVar[tuple[str, ...]] = ()
    """Settings for which a larger value makes a harder test. `dntest diff` uses this to spot a weakened test."""
    after_fit: ClassVar[tuple[str, ...]] = ()
    """Settings that `fit` does not read, so that changing one causes no refit."""
    fits_on_model: ClassVar[bool] = True
    """Whether `fit` reads the model. If false, a new model causes no refit."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for need in cls.needs:
            if need not in get_args(Need):
                hint = suggest(need, get_args(Need))
                raise TypeError(f"{cls.__name__}.needs must be a tuple, and cannot hold '{need}'. {hint}")

    def uses(self) -> tuple[str, ...]:
        """Return the spec keys of the artifacts that the method depends on, such as `filters.familiar`."""
        return ()

    def parts(self) -> tuple["Method", ...]:
        """Return the methods nested in this one's settings. Their `needs` are added to its own."""
        return ()

    def datasets(self) -> Mapping[str, Dataset]:
        """Return the method's own data sets, keyed by the setting that names each."""
        return {}

    def own_files(self) -> Mapping[str, list[Path]]:
        """Return the other user files that the method reads, keyed by setting, with source files under `code`."""
        return {}

    def check(self, model: Model) -> None:
        """Raise `DntestError` if the method cannot work on this model. Called before any work starts."""
        for part in self.parts():
            part.check(model)

    def layers_read(self, model: Model) -> Sequence[LayerOutput]:
        """Return the activations that the method asks of `Model.traces` for every case, so that one pass serves all."""
        return ()

    def fit(self, context: Context) -> Fitted:
        """Learn from `context.train`. A method that overrides this gets a cached step for it."""
        return {}

    def restore(self, fitted: Fitted, context: Context) -> Any:
        """Build `context.fitted` from the arrays that `fit` returned, if any. Called once per process."""
        return fitted

    @property
    def all_needs(self) -> set[Need]:
        return {*self.needs, *(need for part in self.parts() for need in part.needs)}

    @property
    def reads_model(self) -> bool:
        return not {"model", *CAPABILITIES}.isdisjoint(self.all_needs)

    @property
    def reads_inputs(self) -> bool:
        """Whether the method needs the inputs themselves, and not only their metadata or the model's outputs."""
        return True

    @property
    def is_fitted(self) -> bool:
        return type(self).fit is not Method.fit


@contextmanager
def method_errors(key: str) -> Iterator[None]:
    """Add the method's key and the failing line to any error that it raises, since it may be a user's plugin."""
    with error_context(key):
        try:
            yield
        except Exception as error:
            if isinstance(error, DntestError | OSError) and not isinstance(error, TimeoutError):
                raise
            frames = extract_tb(error.__traceback__)
            local = [frame for frame in frames if "site-packages" not in frame.filename]
            frame = (local or frames)[-1]
            raise DntestError(
                f"failed at {Path(frame.filename).name}:{frame.lineno} ({short_message(error)})."
            ) from error
