"""What a model's outputs mean, and when they are wrong."""

from dntest.core.config import by_name
from dntest.tasks.base import Task
from dntest.tasks.classification import Classification
from dntest.tasks.detection import Detection
from dntest.tasks.multilabel import Multilabel
from dntest.tasks.regression import Regression
from dntest.tasks.segmentation import Segmentation

TASKS: dict[str, type[Task]] = by_name(Classification, Regression, Multilabel, Detection, Segmentation)

__all__ = ["TASKS", "Classification", "Detection", "Multilabel", "Regression", "Segmentation", "Task"]
