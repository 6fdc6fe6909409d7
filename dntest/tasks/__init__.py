"""What a model's outputs mean, and when they are wrong."""

from dntest.core.config import by_name
from dntest.tasks.base import Task
from dntest.tasks.classification import Classification
from dntest.tasks.regression import Regression

TASKS: dict[str, type[Task]] = by_name(Classification, Regression)

__all__ = ["TASKS", "Classification", "Regression", "Task"]
