"""The format of the record that is stored beside a promoted model."""

from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, field_validator

from dntest.core.records import VersionedRecord
from dntest.evaluation.outcomes import RecordedOutcomes
from dntest.evaluation.seed_records import SeedHistory, SeedVariation
from dntest.evaluation.verdict import Verdict
from dntest.models.config import ModelSettings

MAX_PROMOTIONS = 12
"""How many promotions the seed is learnt from. Older ones are forgotten, since recipes change."""


class Promotion(VersionedRecord):
    """The promotion record, which is stored beside a promoted baseline."""

    model: dict[str, Any]
    """The settings that say how to load and run the model, as a spec would write them."""
    digest: str
    forced: bool
    verdict: Verdict
    earlier_peers: list[str] | None = None
    """Records of dntest 0.3 list the digests of the peers here. Nothing reads them."""
    seed_history: dict[str, list[SeedVariation]] | None = None
    """What this promotion and the earlier ones showed of the training seed, by what gates read."""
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


class Retrains(VersionedRecord):
    """The record in a folder of peers that `dntest calibrate` trained."""

    FILE: ClassVar[str] = "retrains.json"

    model: dict[str, Any]
    """The settings that say how to load and run them, which a later baseline may not share."""
    digests: dict[str, str]
    """By each peer's name in the folder."""

    @classmethod
    def of(cls, peer: str | Path) -> "Retrains | None":
        """Read the record beside a peer's file, if there is one."""
        record = Path(peer).with_name(cls.FILE)
        return cls.read(record, "Restore it from Git.") if record.exists() else None


def with_verdict(history: SeedHistory, verdict: Verdict) -> dict[str, list[SeedVariation]]:
    """Add what a promoted model's verdict shows of the seed. A model that failed was no harmless retrain."""
    latest: dict[str, SeedVariation] = {}
    for gate in verdict.gates.values() if verdict.verdict in ("pass", "inconclusive") else ():
        if seen := gate.seed_variation:
            slices = latest.get(gate.subject, seen).slices | seen.slices
            latest[gate.subject] = seen.model_copy(update={"slices": slices})
    subjects = dict.fromkeys(gate.subject for gate in verdict.gates.values())
    weeks = {subject: [*history.get(subject, ()), *filter(None, [latest.get(subject)])] for subject in subjects}
    return {subject: own[-MAX_PROMOTIONS:] for subject, own in weeks.items() if own}
