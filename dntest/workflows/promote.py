"""Promote the tested model to be the baseline."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from dntest.core.errors import DntestError, format_list
from dntest.core.files import locked, overlap, resolve_path
from dntest.data.info import DatasetInfo
from dntest.data.labels import are_indexes
from dntest.evaluation.drift import RecordedOutcomes
from dntest.evaluation.verdict import Verdict, overall
from dntest.models.config import ModelSettings
from dntest.pipeline import provenance
from dntest.pipeline.baseline_files import finish_promotion, replace_baseline
from dntest.pipeline.dvc import commands, root_stage
from dntest.pipeline.gate import current_results
from dntest.pipeline.project import MODEL_CONFIG_KEYS, TESTED, Project, Promotion
from dntest.pipeline.results import owned_folders
from dntest.spec.discovery import find_specs
from dntest.spec.loading import read_document


def promote(project: Project, force: bool) -> list[str]:
    """Make the tested model the baseline, and return the messages to show the user."""
    finish_promotion(project)
    model, baseline = _paths(project := project.reopened())
    with locked(Promotion.beside(baseline)):
        project = project.reopened()
        if _is_promoted(project) and not _renews_record(project, force):
            root_stage.refresh(project)
            return [f"{model} is the baseline already."]
        promotion = _record(project, baseline, force)
        backup = replace_baseline(baseline, model, promotion)
    root_stage.refresh(project.reopened())

    notes = [f"Promoted {model} to {baseline}{', by force' if promotion.forced else ''}."]
    notes += [f"The old baseline is kept as {backup}."] if backup else []
    if not commands.has_dvc():
        return [*notes, "This is not a DVC project, so nothing versions the baseline."]
    return [*notes, f"Next: `dntest run {project.quoted_path}`, commit what changed, and `dvc push`."]


def _is_promoted(project: Project) -> bool:
    if project.promotion is None or not project.files["baseline"][0].exists():
        return False
    return {project.promotion.digest} == set(project.digests(["model", "baseline"]).values())


def _renews_record(project: Project, force: bool) -> bool:
    """Return whether promoting the baseline again should record its outcomes anew."""
    try:
        verdict = current_results(project).verdict.verdict
    except DntestError:
        return False
    outcomes = project.promotion and project.promotion.outcomes
    is_outdated = not outcomes or outcomes.task != project.task_digest
    return (force and verdict == "fail") or (is_outdated and verdict == "pass")


def _record(project: Project, baseline: Path, force: bool) -> Promotion:
    verdict = current_results(project).verdict
    objections = [*_objection(verdict), *_other_specs_objections(project, baseline)]
    if objections and not force:
        raise DntestError(f"only a pass is promoted, and {objections[0]}. To promote it all the same, add --force.")
    tested = [("model", "==", TESTED), ("suite", "==", "test")]
    test = pd.read_parquet(_verified(project, verdict, "tabulate") / "cases.parquet", filters=tested)
    return Promotion(
        model=_model_config(project, DatasetInfo.read(_verified(project, verdict, "preflight") / "info.json")),
        digest=verdict.inputs["model"],
        forced=bool(objections),
        verdict=verdict.without_provenance(),
        earlier_peers=[digest for key, digest in verdict.inputs.items() if re.fullmatch(r"baseline\.peers\.\d+", key)],
        outcomes=RecordedOutcomes.of(test, project.task_digest),
    )


def _verified(project: Project, verdict: Verdict, step: str) -> Path:
    """Return a step's folder, or raise if it does not match the verdict, as after `git pull` without `dvc pull`."""
    folder, current = project.stage_folder(step), provenance.Digests(project)
    if any(current[key] != digest for key, digest in (verdict.provenance or {})[step].outputs.items()):
        raise DntestError(
            f"{folder} is missing, or from another run. Run `dvc pull`, or `dntest run {project.quoted_path}`."
        )
    return folder


def _paths(project: Project) -> tuple[Path, Path]:
    spec = project.spec
    if spec.model.path is None:
        raise DntestError("the model has no `path`, so there is no file to promote. Give `model.load` one to load.")
    model = Path(spec.model.path)
    if spec.baseline is None or spec.baseline.path is None:
        example = f"baseline: {{path: baselines/{model.name}, first_run: true}}"
        raise DntestError(f"{project.path} has no `baseline.path` to promote to. Add `{example}`, and run it again.")
    baseline = Path(spec.baseline.path)
    for key, paths in project.files.items():
        if key != "baseline" and any(overlap(baseline, path) for path in paths):
            raise DntestError(f"`baseline.path` overlaps `{key}`, which a promotion would harm. Choose another path.")
    if model.suffix != baseline.suffix and not model.is_dir():
        raise DntestError(
            f"a model is loaded by its suffix, so {model} cannot become {baseline}. "
            f"Set `baseline.path: {baseline.with_suffix(model.suffix)}` and `first_run: true`, and run it again."
        )
    written = sorted(spec.baseline.model_fields_set & MODEL_CONFIG_KEYS)
    if stale := [f"`baseline.{key}`" for key in written if getattr(spec.baseline, key) != getattr(spec.model, key)]:
        raise DntestError(
            f"{format_list(stale)} would misdescribe the new baseline, which brings its own description. "
            "Remove that from the spec, run it again, and promote with --force."
        )
    return model, baseline


def _objection(verdict: Verdict) -> Iterator[str]:
    """Yield the reason why a verdict forbids promotion, if any. A gate that only awaits a baseline counts as passed."""
    decided = {
        name: gate.model_copy(update={"verdict": "pass"}) if gate.awaits_baseline else gate
        for name, gate in verdict.gates.items()
    }
    if overall(decided, verdict.checks) != "pass":
        yield f"the verdict is {verdict.verdict} ({verdict.reason})"


def _other_specs_objections(project: Project, baseline: Path) -> Iterator[str]:
    """Yield objections from other specs with the same baseline, so that a quick spec cannot overrule a thorough one."""
    for path in sorted({*find_specs(), *(spec for _, spec in owned_folders() if spec.exists())} - {project.path}):
        if any((folder / ".dvc").is_dir() for folder in path.parents[:-1]):  # It belongs to a nested project.
            continue
        try:
            document = read_document(path)
            theirs = str(document.get("baseline.path")).strip().replace("\\", "/")
            if not document.get("gates") or resolve_path(Path(theirs)) != resolve_path(baseline):
                continue
            found = list(_objection(current_results(Project.open(path)).verdict))
        except DntestError:
            found = ["the results are missing or stale"] if baseline.name in path.read_text(errors="replace") else []
        yield from (f"for {path}, which shares the baseline, {one}" for one in found)


def _model_config(project: Project, info: DatasetInfo) -> dict[str, Any]:
    classes = info.classes or []
    # Class indexes are not recorded as names, or the baseline could not match classes that get names later.
    named = None if are_indexes(classes) else classes
    settings: ModelSettings = project.spec.model.model_copy(update={"classes": project.spec.model.classes or named})
    return settings.model_dump(mode="json", include=MODEL_CONFIG_KEYS, exclude_defaults=True, warnings=False)
