"""A model that is compared with itself can never be found worse."""

from pathlib import Path

from dntest.core.errors import DntestError
from dntest.core.files import location, overlap
from dntest.data.formats.image_folder import visible_files
from dntest.pipeline.project import TESTED, Project, model_key


def require_separate_models(project: Project) -> None:
    """Raise if the baseline or a peer would change along with the tested model. A copy of it is fine."""
    tested = project.spec.model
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
                "fail. Name a copy; `dntest promote` makes one at a `baseline.path` of its own."
            )


def _share_files(first: Path, second: Path) -> bool:
    return overlap(first, second) or not _identities(first).isdisjoint(_identities(second))


def _identities(path: Path) -> set[object]:
    """Return where each of a model's files lies, and for hard links their inodes. DVC's own links are read-only."""
    files = [file for file in (visible_files(path) if path.is_dir() else [path]) if file.exists()]
    inodes = {(status.st_dev, status.st_ino) for status in map(Path.stat, files) if status.st_mode & 0o222}
    return {*map(location, files), *inodes}
