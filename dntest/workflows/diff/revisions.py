"""Read specs, stage files and baseline records from a Git revision or the working tree, and compare them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from dntest.core.errors import DntestError
from dntest.core.git import git
from dntest.core.records import VersionedRecord
from dntest.core.yaml import Document
from dntest.evaluation.promotion import Promotion
from dntest.pipeline.dvc.root_stage import ROOT_FILE
from dntest.pipeline.dvc.stage_files import Pipelines, read_pipelines
from dntest.pipeline.project import OWNER, Owner, Project
from dntest.spec.discovery import SUFFIXES, looks_like_spec
from dntest.spec.loading import validate
from dntest.workflows.diff.spec_diff import Change, compare
from dntest.workflows.diff.stage_diff import Enforcement, compare_enforcement

AnyRecord = TypeVar("AnyRecord", bound=VersionedRecord)


@dataclass(frozen=True)
class GitTree:
    commit: str | None = None
    """The commit's hash, or None for the working tree."""

    @classmethod
    def at(cls, revision: str) -> "GitTree":
        require_git()
        commit = git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        if commit is None:
            raise DntestError(f"Git knows no revision '{revision}'. In a shallow clone, fetch it first.")
        return cls(commit.strip())

    def text(self, path: Path) -> str | None:
        if self.commit:
            return git("cat-file", "blob", f"{self.commit}:./{path.as_posix()}")
        return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else None

    def has_changed(self, path: Path) -> bool:
        """Return whether the working tree has changed or removed anything that this commit holds at `path`."""
        options = ("--name-only", "--diff-filter=a", "--no-renames")
        return bool(git("--literal-pathspecs", "diff", *options, str(self.commit), "--", str(path)))

    def has_replaced(self, model: str) -> bool:
        """Return whether the working tree has another model at this path, in Git or behind a `.dvc` file."""
        return self.has_changed(Path(model)) or self.has_changed(Path(f"{model}.dvc"))

    def record(self, kind: type[AnyRecord], path: Path) -> AnyRecord | None:
        text = self.text(path)
        return None if text is None else kind.parse(text, path, "Restore it from Git.")

    def project(self, path: Path) -> Project | None:
        if (text := self.text(path)) is None:
            return None
        document = Document.parse(path.as_posix(), text)
        return Project(path, document, validate(document))

    @cached_property
    def files(self) -> list[Path]:
        """The files below the current folder that Git tracks or, in the working tree, does not ignore."""
        listed = (
            ["ls-tree", "-r", "--name-only", self.commit] if self.commit else ["ls-files", "-co", "--exclude-standard"]
        )
        return sorted({Path(name) for name in (git(listed[0], "-z", *listed[1:]) or "").split("\0") if name})

    @cached_property
    def pipelines(self) -> Pipelines:
        files = [file for file in self.files if file.name == ROOT_FILE.name and (self.commit or file.exists())]
        return read_pipelines(files, self.commit)

    def specs(self) -> set[Path]:
        """Return the YAML files that look like a spec, and any other file that owns a results folder."""
        # Git holds a link as the text of its target, which is listed in its own right.
        candidates = (file for file in self.files if file.suffix in SUFFIXES and not file.is_symlink())
        found = {file for file in candidates if looks_like_spec(self.text(file) or "")}
        for marker in (file for file in self.files if file.name == OWNER):
            with suppress(DntestError):  # Someone else's file of that name.
                found.update(Path(owner.spec) for owner in [self.record(Owner, marker)] if owner)
        return found


def require_git() -> None:
    if git("rev-parse", "--git-dir") is None:
        raise DntestError("this is not a Git repository, so there is no history to read.")


def changes_since(then: GitTree, paths: list[Path]) -> dict[Path, list[Change]]:
    """Compare these specs with the working tree; or if none is given, every file that is a spec on either side."""
    now = GitTree()
    paths = paths or [path for path in sorted(then.specs() | now.specs()) if not _stays_invalid(then, now, path)]
    return {path: _changes(then, now, path) for path in paths}


def _stays_invalid(then: GitTree, now: GitTree, path: Path) -> bool:
    """Return whether a file is an invalid spec that has not changed, such as a template. It never tested anything."""
    try:
        now.project(path)
    except DntestError:
        return then.text(path) == now.text(path)
    return False


def _changes(then: GitTree, now: GitTree, path: Path) -> list[Change]:
    new = now.project(path)
    try:
        old = then.project(path)
    except DntestError:
        return [Change("may weaken", "the spec", "was not valid before, so the two cannot be compared")]
    if old is None or new is None:
        if old is new:
            return []
        return [Change("weakens", "the spec", "removed") if old else Change("strengthens", "the spec", "added")]
    return [
        *compare(old.spec, new.spec),
        *_unreadable_stages(then, now),
        *compare_enforcement(Enforcement(old, then.pipelines), Enforcement(new, now.pipelines)),
        *_baseline_file(then, old, new),
        *_anchor_file(then, old, new),
    ]


def _unreadable_stages(then: GitTree, now: GitTree) -> Iterator[Change]:
    before, after = then.pipelines.unreadable, now.pipelines.unreadable
    for file, error in (before | after).items():
        if file not in before or file not in after or then.text(file) != now.text(file):
            when = "cannot be read" if file in after else "could not be read before"
            yield Change("may weaken", file.as_posix(), f"{when}, so its stages are not compared ({error})")


def _baseline_file(then: GitTree, old: Project, new: Project) -> Iterator[Change]:
    """Yield changes to the baseline's file, records and peers, which can happen while `baseline.path` stays."""
    before, after = old.spec.baseline, new.spec.baseline
    if not (before and after and after.path and before.path == after.path):
        return
    was, promoted = (tree.record(Promotion, Promotion.beside(after.path)) for tree in (then, GitTree()))

    for peer in filter(then.has_replaced, after.peers):
        yield Change("may weaken", "baseline.peers", f"has another model as {peer}")
    pointer = Path(f"{after.path}.dvc")
    if lost_pointer := then.text(pointer) is not None and not pointer.exists():
        yield Change("weakens", "baseline", f"lost {pointer}: a clone can no longer pull it, or tell that it exists")
    if _seen_baseline(then, old) == Path(after.path) != _seen_baseline(GitTree(), new):
        yield Change("weakens", "baseline", "is no longer recorded in owner.json: `first_run` can excuse its absence")
    if promoted and promoted != was:
        if promoted.forced:
            what = f"another model was promoted by force, with the verdict {promoted.verdict.verdict}"
            yield Change("weakens", "baseline", what)
        elif promoted.verdict.inputs["spec"] not in (old.spec_digest, new.spec_digest):
            yield Change("may weaken", "baseline", "another model was promoted, which passed some other spec")
        elif was and promoted.verdict.inputs.get("baseline") != was.digest:
            yield Change("may weaken", "baseline", "another model was promoted, which was not compared with this one")
        else:
            yield Change("other", "baseline", "a model that passed was promoted")
    elif was and not promoted:
        yield Change("weakens", "baseline", "its promotion record was removed")
    elif then.has_replaced(after.path) and not lost_pointer:
        yield Change("weakens", "baseline", f"{after.path} changed without a promotion: another baseline")


def _anchor_file(then: GitTree, old: Project, new: Project) -> Iterator[Change]:
    before, after = old.spec.anchor, new.spec.anchor
    if before and after and before.path == after.path:
        was, now = (tree.record(Promotion, Promotion.beside(after.path)) for tree in (then, GitTree()))
        if then.has_replaced(after.path) or (was and was != now):
            yield Change("weakens", "baseline.anchor", "was moved, which forgives the drops since the old anchor")


def _seen_baseline(tree: GitTree, project: Project) -> Path | None:
    marker = tree.record(Owner, project.folder / OWNER)
    return Path(marker.baseline) if marker and marker.baseline else None
