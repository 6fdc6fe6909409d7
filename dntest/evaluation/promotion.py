"""The format of the record that is stored beside a promoted model."""

from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, field_validator

from dntest.core.records import FrozenModel, VersionedRecord
from dntest.data.config import ReadOptions
from dntest.evaluation.drop_rule import Outcome
from dntest.evaluation.outcomes import RecordedOutcomes
from dntest.evaluation.seed_records import SeedHistory, SeedVariation
from dntest.evaluation.verdict_records import Verdict
from dntest.models.config import ModelSettings

MAX_PROMOTIONS = 12
"""How many promotions the seed is learnt from. Older ones are forgotten, since recipes change."""


class Recipe(FrozenModel):
    """What DVC recorded of the stages that made a model."""

    parameters: dict[str, str] = Field(default_factory=dict)
    code: dict[str, str] = Field(default_factory=dict)
    """The digest of each file of code, and each stage's command."""


class GateValues(FrozenModel):
    """What the gates said of one model."""

    model: str
    """The start of the model's digest."""
    gates: dict[str, tuple[Outcome, float]]
    """Each gate's outcome and value, by its name and what it reads."""

    @classmethod
    def of(cls, verdict: Verdict) -> "GateValues":
        gates = verdict.gates.items()
        values = {
            f"{name}: {gate.subject}": (gate.verdict, gate.value) for name, gate in gates if gate.value is not None
        }
        return cls(model=verdict.inputs.get("model", "")[:7], gates=values)


class Promotion(VersionedRecord):
    """The promotion record, which is stored beside a promoted baseline."""

    model: dict[str, Any]
    """The settings that say how to load and run the model, as a spec would write them."""
    has_resizing: bool = False
    """Whether `model` says how images were resized. In older records, the keys under `data` do."""
    outdated: dict[str, Any] = Field(default_factory=dict)
    """The keys under `baseline` that described the model before this one. While they stay so, they are ignored."""
    digest: str
    forced: bool
    verdict: Verdict
    earlier_peers: list[str] | None = None
    """Records of dntest 0.3 list the digests of the peers here. Nothing reads them."""
    seed_history: dict[str, list[SeedVariation]] | None = None
    """What this promotion and the earlier ones showed of the training seed, by what gates read."""
    earlier_gates: list[GateValues] = Field(default_factory=list)
    """The gates at the earlier promotions, the oldest first. The report draws them."""
    outcomes: RecordedOutcomes | None = None
    """The model's outcomes on a sample of the test cases, which it must reproduce as the baseline."""
    collected: dict[str, RecordedOutcomes] = Field(default_factory=dict)
    """The same for each `collected` suite that a gate reads."""
    decision_rule: dict[str, Any] = Field(default_factory=dict)
    """The task's settings that turned the model's outputs into predictions, such as a threshold."""
    training_data: str | None = None
    """The digest of the record of its training data, which lies beside it too."""
    recipe: Recipe | None = None

    @field_validator("model")
    @classmethod
    def _describes_a_model(cls, model: dict[str, Any]) -> dict[str, Any]:
        ModelSettings.model_validate(model)
        return model

    def gates_before(self, digest: str) -> list[GateValues]:
        """Return the gates at the last promotions. This one is left out if it is of the model with that digest."""
        return [*self.earlier_gates, *[GateValues.of(self.verdict)] * (digest != self.digest)][-MAX_PROMOTIONS:]

    def settings(self, data: ReadOptions) -> ModelSettings:
        settings = ModelSettings.model_validate(self.model)
        return settings if self.has_resizing else settings.with_defaults(data)

    @staticmethod
    def beside(baseline: str | Path) -> Path:
        return Path(f"{baseline}.promotion.json")

    @staticmethod
    def training_record(baseline: str | Path) -> Path:
        return Path(f"{baseline}.training.parquet")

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
