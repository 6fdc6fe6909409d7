"""What all the suites of a spec share: the form of an input, and the classes."""

from dntest.core.records import VersionedRecord
from dntest.data.images import ImageModality
from dntest.data.texts import TextModality


class DatasetInfo(VersionedRecord):
    """Retraining leaves this unchanged, so the stages that need no more of the model do not run again."""

    form: ImageModality | TextModality
    classes: list[str] | None = None
    by_index: bool = False
    """Whether a label that is a number gives a class's place, even where a class has that number for its name."""

    def name(self, label: float) -> str:
        if self.classes is None:
            return f"{label:.4g}"
        # Only a baseline can predict past the end: a class that the tested model has dropped.
        return self.classes[int(label)] if label < len(self.classes) else "(another class)"
