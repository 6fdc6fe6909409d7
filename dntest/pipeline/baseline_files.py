"""Replacing the baseline and its record, so that a kill at any point leaves the old pair or the new one.

The new model is first copied into a hidden folder beside the baseline. Writing the record then decides the promotion.
The hidden folder goes last, so whoever finds it knows to finish the job or to discard it.
"""

import os
import shutil
from itertools import count
from pathlib import Path

from dntest.core.errors import DntestError
from dntest.core.files import locked, remove, write_text
from dntest.core.git import git
from dntest.pipeline.digests import digest_files
from dntest.pipeline.dvc import commands
from dntest.pipeline.project import Project, Promotion


def replace_baseline(baseline: Path, model: Path, promotion: Promotion) -> Path | None:
    """Return where the old baseline is kept, unless there was none or Git and DVC hold it."""
    record, copy, spare = Promotion.beside(baseline), _copy(baseline), _spare_name(baseline)
    old_record, is_versioned = record.read_bytes() if record.exists() else None, _is_versioned(baseline)
    remove(copy.parent)
    copy.parent.mkdir(parents=True)
    try:
        (copy.parent / ".gitignore").write_text("*\n")
        (shutil.copytree if model.is_dir() else shutil.copyfile)(model, copy)
        if digest_files([copy]) != promotion.digest:
            raise DntestError(f"{model} has changed since it was tested, so nothing was promoted.")
        _put(Promotion.beside(spare), old_record)
    except BaseException:
        remove(copy.parent)
        raise

    promotion.write(record)
    _swap(baseline, spare)
    if refusal := _add_to_dvc(baseline):
        baseline.rename(copy)  # The same steps backwards.
        if spare.exists():
            spare.rename(baseline)
        _put(record, old_record)
    if refusal or is_versioned:
        remove(spare)
        remove(Promotion.beside(spare))
    remove(copy.parent)
    if refusal:
        raise DntestError(f"`dvc add {baseline}` failed, so nothing was promoted.\n{refusal}")
    return spare if spare.exists() else None


def finish_promotion(project: Project) -> None:
    """Complete a promotion that was killed after it wrote its record, and discard one that was killed before."""
    settings = project.spec.baseline
    if (
        settings is None
        or settings.path is None
        or not (copy := _copy(baseline := Path(settings.path))).parent.exists()
    ):
        return
    with locked(Promotion.beside(baseline)):
        promotion = project.reopened().promotion
        if promotion and copy.exists() and digest_files([copy]) == promotion.digest:
            _swap(baseline, _spare_name(baseline))
        is_promoted = promotion and baseline.exists() and digest_files([baseline]) == promotion.digest
        if is_promoted and (refusal := _add_to_dvc(baseline)):
            raise DntestError(f"a promotion was interrupted, and `dvc add {baseline}` cannot finish it.\n{refusal}")
        remove(copy.parent)


def _swap(baseline: Path, spare: Path) -> None:
    if baseline.exists():
        baseline.rename(spare)
    _copy(baseline).rename(baseline)


def _is_versioned(baseline: Path) -> bool:
    """Whether DVC's cache holds this baseline, under a pointer that is committed."""
    pointer = f"{baseline}.dvc"
    if not (commands.has_dvc() and baseline.exists() and Path(pointer).exists()) or _add_to_dvc(baseline):
        return False
    return git("cat-file", "blob", f"HEAD:./{pointer}") == Path(pointer).read_text()


def _add_to_dvc(baseline: Path) -> str | None:
    if not commands.has_dvc():
        return None
    with commands.dvc_alone():
        return commands.dvc_refusal("add", "--", str(baseline))


def _copy(baseline: Path) -> Path:
    return baseline.with_name(f".{baseline.name}.promoting") / baseline.name


def _spare_name(baseline: Path) -> Path:
    names = (baseline.with_name(f"{baseline.stem}.old{number}{baseline.suffix}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _put(path: Path, content: bytes | None) -> None:
    if content is None:
        remove(path)
    else:
        write_text(path, content.decode())
