"""Check that the baseline and its peers are not the tested model, which could never be worse than itself."""

from pathlib import Path

from dntest.comparison.experiment import BASELINE, TESTED, model_key
from dntest.core.errors import DntestError
from dntest.core.files import overlap, resolve_path
from dntest.data.formats.image_folder import visible_files
from dntest.pipeline.digests import digest_files
from dntest.pipeline.project import Project


def require_separate_models(project: Project) -> None:
    """Raise if the baseline or a peer would change along with the tested model. A copy of it is fine."""
    tested = project.spec.model
    if project.loader_would_make_a_copy and project.models[BASELINE].load:
        raise DntestError(
            "baseline: its file is a copy of the tested model's, so with `model.load` it would be that very model. "
            f'To run the file as it is, write `load: null` under `baseline`; or else `load: "{tested.load}"`.'
        )
    for role, other in project.models.items():
        if role == TESTED:
            continue
        if other.path and tested.path:
            is_same = _share_files(Path(tested.path), Path(other.path))
        else:
            is_same = (other.path, other.load) == (tested.path, tested.load)
        if is_same:
            raise DntestError(
                f"{model_key(role)}: {other.name} is the tested model itself, or a link to it, so no comparison could "
                "fail. "
                + (
                    "Name a copy; `dntest promote` makes one at a `baseline.path` of its own."
                    if project.is_saved
                    else "Name another."
                )
            )


def _share_files(first: Path, second: Path) -> bool:
    """Return whether two paths are one model: they overlap, or have equal content and link to the same weights.

    Two model folders may share a vocabulary or a frozen base and still be separate models.
    """
    if overlap(first, second):
        return True
    ours, theirs = (list(visible_files(path)) if path.is_dir() else [path] for path in (first, second))
    weights = max(filter(Path.exists, ours), key=lambda file: file.stat().st_size, default=first)
    is_linked = any(_identities(weights) & _identities(file) for file in theirs)
    return is_linked and digest_files([first]) == digest_files([second])


def _identities(file: Path) -> set[object]:
    """Return where a file lies, and for hard links its inode. DVC's own links are read-only, and do not count."""
    status = file.stat() if file.exists() else None
    return {resolve_path(file), *([(status.st_dev, status.st_ino)] if status and status.st_mode & 0o222 else [])}
