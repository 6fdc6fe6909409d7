"""What all the suites of a spec share: the modality and the classes."""

from dntest.core.records import VersionedRecord
from dntest.data.images import ImageModality
from dntest.data.modality import Modality
from dntest.data.no_inputs import NoInputs
from dntest.data.texts import TextModality

AnyModality = ImageModality | NoInputs | TextModality


class DatasetInfo(VersionedRecord):
    """The modality and the class names.

    Retraining does not change them, so stages that depend only on these do not rerun for a new model.
    """

    form: AnyModality
    """How the tested model is fed."""
    canvas: ImageModality | None = None
    """If another model is fed otherwise, the modality of the generated cases that the models share."""
    whole: ImageModality | None = None
    """If so, and targets have positions, the modality in which the user's images are judged."""
    classes: list[str] | None = None
    structure_classes: list[str] | None = None
    """The classes that occur inside structured targets, such as those of boxes. `classes` is then None."""
    by_index: bool = False
    """Whether a numeric label is a class index, even if some class has that number as its name."""
    reduce_labels: bool = False
    """Whether the tested model's own files say that its masks count from 1."""

    def fed_as(self, form: Modality) -> "DatasetInfo":
        return self.model_copy(update={"form": form})

    @property
    def class_names(self) -> list[str]:
        """The model's classes, whether or not a target is just one of them."""
        return self.classes or self.structure_classes or []

    def name(self, label: float) -> str:
        return f"{label:.4g}" if self.classes is None else self.classes[int(label)]
