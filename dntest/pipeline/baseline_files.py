"""Replace the baseline or the anchor, with its promotion record, so that a kill leaves the old pair or the new one.

The new model is first copied into a hidden folder beside the baseline. Writing the record commits the promotion.
The hidden folder is removed last, so its presence marks an interrupted promotion that must be finished or discarded.
"""

import os
import shutil
from itertools import count
from pathlib import Path

from dntest.core.errors import DntestError
from dntest.core.files import atomic_write, locked, remove, write_text
from dntest.core.git import git, has_dvc
from dntest.evaluation.promotion import Promotion
from dntest.pipeline.digests import digest_files
from dntest.pipeline.dvc import commands
from dntest.pipeline.project import Project


def replace_baseline(baseline: Path, model: Path, promotion: Promotion) -> Path | None:
    """Install the model as the baseline. Return the old one's backup, or None if there was none or DVC holds it."""
    record, copy, backup = Promotion.beside(baseline), _staged_copy(baseline), _backup_path(baseline)
    old_record, is_versioned = record.read_bytes() if record.exists() else None, _is_versioned(baseline)
    remove(copy.parent)
    copy.parent.mkdir(parents=True)
    try:
        (copy.parent / ".gitignore").write_text("*\n")
        (shutil.copytree if model.is_dir() else shutil.copyfile)(model, copy)
        if digest_files([copy]) != promotion.digest:
            raise DntestError(f"{model} has changed since it was tested, so nothing was promoted.")
        _write_or_remove(Promotion.beside(backup), old_record)
    except BaseException:
        remove(copy.parent)
        raise

    promotion.write(record)
    _swap(baseline, backup)
    if error := _add_to_dvc(baseline):
        baseline.rename(copy)  # Roll back.
        if backup.exists():
            backup.rename(baseline)
        _write_or_remove(record, old_record)
    if error or is_versioned:
        remove(backup)
        remove(Promotion.beside(backup))
    remove(copy.parent)
    if error:
        raise DntestError(f"`dvc add {baseline}` failed, so nothing was promoted.\n{error}")
    return backup if backup.exists() else None


def install_training_record(baseline: Path, record: Path) -> str | None:
    """Put the record of its training data beside the baseline. Return DVC's message if it cannot add that."""
    with atomic_write(target := Promotion.training_record(baseline)) as draft:
        shutil.copyfile(record, draft)
    return _add_to_dvc(target)


def finish_promotion(project: Project) -> None:
    """Complete a promotion that was killed after it wrote its record, and discard one that was killed before."""
    for settings in (project.spec.baseline, project.spec.anchor):
        if settings and settings.path and not getattr(settings, "rev", None):
            _finish(Path(settings.path))


def _finish(baseline: Path) -> None:
    if not (copy := _staged_copy(baseline)).parent.exists():
        return
    with locked(Promotion.beside(baseline)):
        promotion = Promotion.of(baseline)
        if promotion and copy.exists() and digest_files([copy]) == promotion.digest:
            _swap(baseline, _backup_path(baseline))
        is_promoted = promotion and baseline.exists() and digest_files([baseline]) == promotion.digest
        if is_promoted and (error := _add_to_dvc(baseline)):
            raise DntestError(f"a promotion was interrupted, and `dvc add {baseline}` cannot finish it.\n{error}")
        remove(copy.parent)


def _swap(baseline: Path, backup: Path) -> None:
    if baseline.exists():
        baseline.rename(backup)
    _staged_copy(baseline).rename(baseline)


def _is_versioned(baseline: Path) -> bool:
    """Return whether DVC's cache holds this baseline, under a `.dvc` file that is committed."""
    pointer = f"{baseline}.dvc"
    if not (has_dvc() and baseline.exists() and Path(pointer).exists()) or _add_to_dvc(baseline):
        return False
    return git("cat-file", "blob", f"HEAD:./{pointer}") == Path(pointer).read_text()


def _add_to_dvc(baseline: Path) -> str | None:
    if not has_dvc():
        return None
    with commands.dvc_lock():
        return commands.dvc_error("add", "--", str(baseline))


def _staged_copy(baseline: Path) -> Path:
    return baseline.with_name(f".{baseline.name}.promoting") / baseline.name


def _backup_path(baseline: Path) -> Path:
    names = (baseline.with_name(f"{baseline.stem}.old{number}{baseline.suffix}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _write_or_remove(path: Path, content: bytes | None) -> None:
    if content is None:
        remove(path)
    else:
        write_text(path, content.decode())
