"""How a spec asks for a repair: copies of the model, each fine-tuned on the training data and on chosen cases."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from dntest.core.config import BatchSize, CaseCount, Count, Positive, Repeats, Section, Settings, as_list
from dntest.models.config import Training

CONTROL = "control"


class Arm(Settings):
    """One way to choose the added cases."""

    suites: Annotated[
        Annotated[list[str], Field(min_length=1)], BeforeValidator(as_list, json_schema_input_type=str | list[str])
    ]
    """Generators with `sources: train`."""
    choose: Literal["random", "in_distribution", "out_of_distribution"] = "random"
    """Among all their cases, those that `repair.filter` keeps, or those that it drops."""
    only_errors: bool = True
    """With `false`, cases that the model gets right are added too."""


class Repair(Training):
    """Fine-tunes a copy of the model for each arm, and a control on the training data alone. It moves no gate."""

    arms: Annotated[Section[Arm], Field(min_length=1)]
    """Your names, each with a choice of cases."""
    filter: str | None = None
    """The filter that says what is in distribution."""
    count: CaseCount | None = None
    """The cases that each arm adds. An arm that has fewer repeats them. By default, as many as the smallest has."""
    clean: Count | None = None
    """The training inputs beside them. By default all."""
    held_out: Count = 2000
    """The most errors of each other suite on which the copies are judged."""
    epochs: Repeats = 3
    batch_size: BatchSize = 128
    learning_rate: Positive = 3e-4
    """For Adam."""
