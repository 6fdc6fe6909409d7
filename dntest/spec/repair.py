"""The spec's `repair` section: copies of the model, each fine-tuned on the training data plus chosen cases."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from dntest.core.config import BatchSize, CaseCount, Count, Positive, Repeats, Section, Settings, as_list
from dntest.models.config import Training

CONTROL = "control"


class Arm(Settings):
    """One arm of a repair experiment: a rule for choosing the cases that are added to the training data."""

    suites: Annotated[
        Annotated[list[str], Field(min_length=1)], BeforeValidator(as_list, json_schema_input_type=str | list[str])
    ]
    """The suites to take cases from. Each must come from a generator with `sources: train`."""
    choose: Literal["random", "in_distribution", "out_of_distribution"] = "random"
    """Which cases to sample from: all (`random`), those that `repair.filter` keeps, or those that it drops."""
    only_errors: bool = True
    """Add only cases that the model gets wrong. With `false`, cases that it gets right are added too."""


class Repair(Training):
    """Fine-tunes a copy of the model for each arm, and a control on the training data alone. No gate reads it."""

    arms: Annotated[Section[Arm], Field(min_length=1)]
    """The arms to compare, under names of your choice."""
    filter: str | None = None
    """Name of the filter that decides which cases are in distribution."""
    count: CaseCount | None = None
    """Number of cases that each arm adds, repeating some if it has fewer. By default, the smallest arm's size."""
    clean: Count | None = None
    """Number of original training inputs to train on beside the added cases. By default, all of them."""
    held_out: Count = 2000
    """Maximum number of errors from each held-out suite on which the fine-tuned copies are evaluated."""
    epochs: Repeats = 3
    """Number of fine-tuning epochs."""
    batch_size: BatchSize = 128
    """Batch size for fine-tuning."""
    learning_rate: Positive = 3e-4
    """Learning rate of the Adam optimizer."""
