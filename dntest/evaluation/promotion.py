"""The format of the record that is stored beside a promoted model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from dntest.core.records import VersionedRecord
from dntest.evaluation.outcomes import RecordedOutcomes
from dntest.evaluation.verdict import Verdict
from dntest.models.config import ModelSettings


class Promotion(VersionedRecord):
    """The promotion record, which is stored beside a promoted baseline."""

    model: dict[str, Any]
    """The settings that say how to load and run the model, as a spec would write them."""
    digest: str
    forced: bool
    verdict: Verdict
    earlier_peers: Sequence[str] = ()
    """The digests of the peers that were retrains of an earlier baseline."""
    outcomes: RecordedOutcomes | None = None
    """The model's outcomes on a sample of the test cases, which it must reproduce as the baseline."""
    collected: dict[str, RecordedOutcomes] = Field(default_factory=dict)
    """The same for each `collected` suite that a gate reads."""
    decision_rule: dict[str, Any] = Field(default_factory=dict)
    """The task's settings that turned the model's outputs into predictions, such as a threshold."""

    @field_validator("model")
    @classmethod
    def _describes_a_model(cls, model: dict[str, Any]) -> dict[str, Any]:
        ModelSettings.model_validate(model)
        return model

    @staticmethod
    def beside(baseline: str | Path) -> Path:
        return Path(f"{baseline}.promotion.json")

    @classmethod
    def of(cls, model: str | Path | None) -> "Promotion | None":
        """Read the record beside a model's file, if there is one."""
        exists = model is not None and cls.beside(model).exists()
        return cls.read(cls.beside(model), "Restore it from Git.") if model and exists else None
