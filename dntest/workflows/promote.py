"""Promote the tested model to be the baseline, and the baseline to be the anchor."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dntest.comparison.experiment import BASELINE, TESTED, task_digest
from dntest.core.digests import digest_value
from dntest.core.errors import DntestError, format_list
from dntest.core.files import locked, overlap, resolve_path
from dntest.core.git import has_dvc
from dntest.data.info import DatasetInfo
from dntest.data.labels import are_indexes
from dntest.evaluation.case_table import CaseTable
from dntest.evaluation.outcomes import RecordedOutcomes
from dntest.evaluation.promotion import Promotion, with_verdict
from dntest.evaluation.verdict_records import Verdict, overall
from dntest.models.config import MODEL_CONFIG_KEYS
from dntest.pipeline.baseline_files import finish_promotion, install_training_record, replace_baseline
from dntest.pipeline.cache import contents
from dntest.pipeline.digests import digest_files
from dntest.pipeline.dvc import root_stage
from dntest.pipeline.dvc.training_recipe import read_recipe
from dntest.pipeline.enforcement import current_results
from dntest.pipeline.graph import CHECK, TRAINING_DATA, predict_step
from dntest.pipeline.project import Project
from dntest.pipeline.provenance import OUTPUT
from dntest.pipeline.results import owned_folders, record_owner
from dntest.pipeline.steps.causes import TRAINING_RECORD, write_training_record
from dntest.reports.files import CASES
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
        anchor = _anchor_path(project, model) if _awaits_anchor(project) else None
        with TemporaryDirectory() as scratch:
            training, lacking = _training_record(project, Path(scratch, TRAINING_RECORD))
            promotion = promotion.model_copy(update={"training_data": training and digest_files([training])})
            backup = replace_baseline(baseline, model, promotion)
            lacking = install_training_record(baseline, training) if training else lacking
        record_owner(project.reopened())  # From now on, `first_run` does not excuse a missing baseline.
        if anchor:
            replace_baseline(anchor, model, promotion)
    needs_run = root_stage.refresh(project.reopened()) or promotion.forced

    notes = [f"Promoted {model} to {baseline}{', by force' if promotion.forced else ''}."]
    notes += (
        [f"Its training data is not recorded, so the next run cannot seek a cause there: {lacking}"] if lacking else []
    )
    notes += [f"The old baseline is kept as {backup}."] if backup else []
    if outdated := [f"`baseline.{key}`" for key in promotion.outdated]:
        notes += [f"Remove {format_list(outdated)} from the spec. The new baseline brings its own description."]
    notes += [f"It is the first anchor too, as {anchor}."] if anchor else []
    return _with_next_step(project, notes, needs_run)


def _training_record(project: Project, scratch: Path) -> tuple[Path | None, str | None]:
    """Return the record of the tested model's training data, the last run's or a first one; or why there is none."""
    if not project.spec.searches_training_data:
        return None, None
    try:
        if TRAINING_DATA in ((verdict := current_results(project).verdict).provenance or {}):
            return _verified(project, verdict, TRAINING_DATA) / TRAINING_RECORD, None
        for step in (CHECK, predict_step("test", TESTED)):
            _verified(project, verdict, step)
        write_training_record(Project.open(project.path, import_plugins=True), scratch)
    except DntestError as error:
        return None, str(error)
    return scratch, None


def move_anchor(project: Project) -> list[str]:
    """Make the baseline the anchor, and return the messages to show the user."""
    finish_promotion(project)
    project = project.reopened()
    if project.spec.anchor is None:
        raise DntestError(f"{project.path} has no `baseline.anchor`. Give it a path beside the baseline's.")
    if project.promotion is None:
        raise DntestError("only a promoted baseline can become the anchor. Run `dntest promote`, or copy it yourself.")
    project.require_files(["baseline"])
    anchor = _anchor_path(project, baseline := project.files["baseline"][0])
    with locked(Promotion.beside(anchor)):
        if anchor.exists() and Promotion.of(anchor) == project.promotion:
            return [f"{baseline} is the anchor already."]
        backup = replace_baseline(anchor, baseline, project.promotion)
    root_stage.refresh(project.reopened())
    kept = [f"The old anchor is kept as {backup}."] if backup else []
    return _with_next_step(project, [f"Copied {baseline} to {anchor}. Drops from now on count from it.", *kept])


def _awaits_anchor(project: Project) -> bool:
    """Return whether this is the first promotion, and the spec names an anchor that does not exist yet."""
    if (anchor := project.spec.anchor) is None or BASELINE in project.models:
        return False
    return not any(map(os.path.lexists, (anchor.path, f"{anchor.path}.dvc")))


def _anchor_path(project: Project, model: Path) -> Path:
    """Return the anchor's path, or raise if the model cannot be copied there."""
    settings = project.spec.anchor
    assert settings is not None
    anchor = Path(settings.path)
    _require_room(project, "baseline.anchor", model, anchor)
    if written := sorted(settings.model_fields_set & MODEL_CONFIG_KEYS):
        raise DntestError(f"`baseline.anchor.{written[0]}` may misdescribe the new anchor. Remove it from the spec.")
    return anchor


def _with_next_step(project: Project, notes: list[str], needs_run: bool = True) -> list[str]:
    if not has_dvc():
        return [*notes, "This is not a DVC project, so nothing versions the baseline."]
    run = f"`dntest run {project.quoted_path}`, " if needs_run else ""
    return [*notes, f"Next: {run}commit what changed, and `dvc push`."]


def _is_promoted(project: Project) -> bool:
    if project.promotion is None or not project.files["baseline"][0].exists() or not project.runs_as_tested(BASELINE):
        return False
    return {project.promotion.digest} == set(project.digests(["model", "baseline"]).values())


def _renews_record(project: Project, force: bool) -> bool:
    """Return whether promoting the baseline again should record its outcomes anew."""
    try:
        verdict = current_results(project).verdict
    except DntestError:
        return False
    outcomes = project.promotion and project.promotion.outcomes
    is_outdated = not outcomes or outcomes.task != task_digest(project.spec.task, _info(project, verdict))
    of_data = (
        check for name, check in verdict.checks.items() if re.match(r"baseline:(test_data|gate:|.+:data$)", name)
    )
    is_outdated |= verdict.is_self_comparison and any(check.verdict != "pass" for check in of_data)
    return (force and verdict.verdict == "fail") or (is_outdated and verdict.verdict == "pass")


def _record(project: Project, baseline: Path, force: bool) -> Promotion:
    verdict = current_results(project).verdict
    objections = [*_objection(verdict), *_other_specs_objections(project, baseline)]
    if objections and not force:
        raise DntestError(f"only a pass is promoted, and {objections[0]}. To promote it all the same, add --force.")
    cases, gated = (
        CaseTable(_verified(project, verdict, "tabulate") / CASES),
        {gate.suite for gate in verdict.gates.values()},
    )
    collected = {name: cases.read([name]) for name in project.spec.collected_suites if name in gated}
    task = task_digest(project.spec.task, info := _info(project, verdict))
    return Promotion(
        model=model_config(project, info),
        has_resizing=True,
        outdated=_outdated_keys(project),
        digest=verdict.inputs["model"],
        forced=bool(objections),
        verdict=verdict.without_provenance(),
        seed_history=with_verdict((project.promotion and project.promotion.seed_history) or {}, verdict) or None,
        earlier_gates=project.promotion.gates_before(verdict.inputs["model"]) if project.promotion else [],
        outcomes=RecordedOutcomes.of(cases.read(["test"]), task),
        collected={
            name: RecordedOutcomes.of(rows, task) for name, rows in collected.items() if rows["error"].notna().any()
        },
        decision_rule=project.decision_rule(TESTED),
        recipe=read_recipe(Path(), project.spec.model.name),
    )


def _outdated_keys(project: Project) -> dict[str, Any]:
    """Return the keys under `baseline` that would misdescribe the tested model, as the spec writes them."""
    baseline, tested = project.spec.baseline, project.models[TESTED]
    assert baseline is not None
    written = sorted(baseline.model_fields_set & MODEL_CONFIG_KEYS)
    stale = (key for key in written if getattr(baseline, key) != getattr(tested, key))
    return {key: project.document.get(f"baseline.{key}") for key in stale}


def _info(project: Project, verdict: Verdict) -> DatasetInfo:
    return DatasetInfo.read(_verified(project, verdict, "preflight") / "info.json")


def _verified(project: Project, verdict: Verdict, step: str) -> Path:
    """Return a step's folder, or raise if it does not match the verdict, as after `git pull` without `dvc pull`."""
    folder, wanted = project.latest_result(step), (verdict.provenance or {})[step].outputs[OUTPUT + step]
    if folder is None or digest_value(contents(folder)) != wanted:
        raise DntestError(
            f"the result of the step '{step}' is missing, or from another run. "
            f"Run `dvc pull`, or `dntest run {project.quoted_path}`."
        )
    return folder


def _paths(project: Project) -> tuple[Path, Path]:
    spec = project.spec
    if spec.model.path is None:
        raise DntestError("the model has no `path`, so there is no file to promote. Give `model.load` one to load.")
    model = Path(spec.model.path)
    if spec.baseline is None or spec.baseline.path is None:
        key = "predictions" if spec.model.predictions else "path"
        example = f"baseline: {{{key}: baselines/{model.name}, first_run: true}}"
        raise DntestError(f"{project.path} has no `baseline.path` to promote to. Add `{example}`, and run it again.")
    if spec.baseline.rev:
        raise DntestError(
            f"the baseline is the model at '{spec.baseline.rev}', so there is nothing to promote. "
            f"Commit the model, `dvc push` it, and merge it into '{spec.baseline.rev}'."
        )
    baseline = Path(spec.baseline.path)
    _require_room(project, "baseline", model, baseline)
    return model, baseline


def _require_room(project: Project, key: str, model: Path, target: Path) -> None:
    """Raise if a copy of the model at `target`, the path under this spec key, would harm a file or not load."""
    for other, paths in project.files.items():
        if other != key and any(overlap(target, path) for path in paths):
            raise DntestError(f"`{key}.path` overlaps `{other}`, which a promotion would harm. Choose another path.")
    if model.suffix != target.suffix and not model.is_dir():
        first_run = " and `first_run: true`" if key == "baseline" else ""
        raise DntestError(
            f"a model is loaded by its suffix, so {model} cannot become {target}. "
            f"Set `{key}.path: {target.with_suffix(model.suffix)}`{first_run}, and run it again."
        )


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


def model_config(project: Project, info: DatasetInfo) -> dict[str, Any]:
    classes = info.class_names
    # Class indexes are not recorded as names, or the baseline could not match classes that get names later.
    named = None if are_indexes(classes) else classes
    settings = project.models[TESTED].model_copy(update={"classes": project.spec.model.classes or named})
    if settings.transform:  # The record cannot keep the function, but this shows most changes to it.
        settings = settings.model_copy(update={"size": list(info.form.map_shape)})
    return settings.model_dump(mode="json", include=MODEL_CONFIG_KEYS, exclude_defaults=True, warnings=False)
