"""Making the tested model the baseline."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dntest.data.labels import are_indexes
from dntest.data.layout import Layout
from dntest.errors import DntestError, listing
from dntest.evaluation.verdict import Verdict, overall
from dntest.models.settings import ModelSettings
from dntest.pipeline import attachment, tools
from dntest.pipeline.gate import current_results
from dntest.pipeline.project import DESCRIPTION, Project, Promotion
from dntest.pipeline.results import owned_folders
from dntest.records import remove, staged


def promote(project: Project, force: bool) -> list[str]:
    """Returns what the user should know."""
    model, baseline = _paths(project)
    promoted = project.promotion
    if promoted and baseline.exists() and {promoted.digest} == set(project.digests(["model", "baseline"]).values()):
        return [f"{model} is the baseline already."]
    verdict = current_results(project).verdict
    objections = [*_objection(verdict), *_other_specs_objections(project, baseline)]
    if objections and not force:
        raise DntestError(f"only a pass is promoted, and {objections[0]}. To promote it all the same, add --force.")
    record = Promotion(
        model=_description(project),
        digest=verdict.inputs["model"],
        forced=bool(objections),
        verdict=verdict,
        earlier_peers=[digest for key, digest in verdict.inputs.items() if re.fullmatch(r"baseline\.peers\.\d+", key)],
    )

    notes = [f"Promoted {model} to {baseline}{', by force' if objections else ''}."]
    # Unless DVC's cache has the old baseline, under a pointer that Git knows, this copy may be the last.
    is_safe = tools.has_dvc() and promoted and _pointer(baseline).exists() and _add(baseline)
    spare = None if is_safe else _spare_name(baseline)
    with _replaced(baseline, model, spare):
        if tools.has_dvc() and not _add(baseline):
            raise DntestError(
                f"`dvc add {baseline}` failed, so nothing was promoted. "
                "`baseline.path` must be a file that Git does not track, and that no stage makes."
            )
        record.write(Promotion.beside(str(baseline)))
    if spare and spare.exists():
        notes.append(f"The old baseline is kept as {spare}.")
    attachment.refresh(Project.open(project.path, import_plugins=True))
    if not tools.has_dvc():
        return [*notes, "This is no DVC project, so nothing versions the baseline."]
    return [*notes, f"Next: `dntest run {project.typed}`, commit what changed, and `dvc push`."]


def _paths(project: Project) -> tuple[Path, Path]:
    spec = project.spec
    if spec.model.path is None:
        raise DntestError("the model has no `path`, so there is no file to promote. Give `model.load` one to load.")
    model = Path(spec.model.path)
    if spec.baseline is None or spec.baseline.path is None:
        example = f"baseline: {{path: baselines/{model.name}, first_run: true}}"
        raise DntestError(f"{project.path} has no `baseline.path` to promote to. Add `{example}`, and run it again.")
    baseline = Path(spec.baseline.path)
    target = baseline.resolve()
    for key, paths in project.files.items():
        overlaps = (target.is_relative_to(path.resolve()) or path.resolve().is_relative_to(target) for path in paths)
        if key != "baseline" and any(overlaps):
            raise DntestError(f"`baseline.path` overlaps `{key}`, which a promotion would harm. Choose another path.")
    if model.suffix != baseline.suffix and not model.is_dir():
        raise DntestError(
            f"a model is loaded by its suffix, so {model} cannot become {baseline}. "
            f"Set `baseline.path: {baseline.with_suffix(model.suffix)}` and `first_run: true`, and run it again."
        )
    written = sorted(spec.baseline.model_fields_set & DESCRIPTION)
    if stale := [f"`baseline.{key}`" for key in written if getattr(spec.baseline, key) != getattr(spec.model, key)]:
        raise DntestError(
            f"{listing(stale)} would misdescribe the new baseline, which brings its own description. "
            "Remove that from the spec, run it again, and promote with --force."
        )
    return model, baseline


def _objection(verdict: Verdict) -> Iterator[str]:
    """Before the first promotion, no `max_drop` can pass, and none has to."""
    decided = {
        name: gate.model_copy(update={"verdict": "pass"}) if gate.awaits_baseline else gate
        for name, gate in verdict.gates.items()
    }
    if overall(decided, verdict.checks) != "pass":
        yield f"the verdict is {verdict.verdict} ({verdict.reason})"


def _other_specs_objections(project: Project, baseline: Path) -> Iterator[str]:
    """A quick spec must not promote what a thorough one, which shares the baseline, has failed."""
    for _, path in owned_folders():
        other = Project.open(path) if path != project.path and path.exists() else None
        if other and other.spec.gates and other.spec.baseline and other.spec.baseline.path == baseline.as_posix():
            try:
                found = list(_objection(current_results(other).verdict))
            except DntestError:
                found = ["the results are missing or stale"]
            yield from (f"for {path}, which shares the baseline, {one}" for one in found)


def _add(baseline: Path) -> bool:
    return tools.dvc("add", "--quiet", "--", str(baseline))


def _description(project: Project) -> dict[str, Any]:
    classes = Layout.read(project.stage_folder("preflight") / "layout.json").classes or []
    # Bare indexes name nothing, and would keep the baseline from matching classes that get names later.
    named = None if are_indexes(classes) else classes
    settings: ModelSettings = project.spec.model.model_copy(update={"classes": project.spec.model.classes or named})
    return settings.model_dump(mode="json", include=DESCRIPTION, exclude_defaults=True, warnings=False)


def _pointer(baseline: Path) -> Path:
    return baseline.with_name(f"{baseline.name}.dvc")


def _spare_name(baseline: Path) -> Path:
    names = (baseline.with_name(f"{baseline.stem}.old{number}{baseline.suffix}") for number in range(1, 1_000_000))
    return next(name for name in names if not name.exists())


@contextmanager
def _replaced(target: Path, source: Path, spare: Path | None) -> Iterator[None]:
    """Put a copy of `source` at `target`, and take it back if the block fails."""
    aside = spare or target.with_name(f".{target.name}.old")
    with staged(target) as draft:
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, draft)
        if target.exists():
            remove(aside)
            target.rename(aside)
    try:
        yield
    except BaseException:
        remove(target)
        if aside.exists():
            aside.rename(target)
        raise
    if spare is None:
        remove(aside)
