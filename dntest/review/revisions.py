"""Specs, and the files that give them force, as a Git revision or the working tree has them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from dntest.errors import DntestError
from dntest.pipeline import attachment, tools
from dntest.pipeline.project import Owner, Project, Promotion
from dntest.records import Record
from dntest.review.changes import Change, compare
from dntest.spec.document import Document
from dntest.spec.loading import validate

Stored = TypeVar("Stored", bound=Record)


@dataclass(frozen=True)
class Tree:
    commit: str | None = None
    """None for the working tree."""

    @classmethod
    def at(cls, revision: str) -> "Tree":
        require_git()
        commit = tools.git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        if commit is None:
            raise DntestError(f"Git knows no revision '{revision}'. In a shallow clone, fetch it first.")
        return cls(commit.strip())

    def text(self, path: Path) -> str | None:
        if self.commit:
            return tools.git("cat-file", "blob", f"{self.commit}:./{path.as_posix()}")
        return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else None

    def has_changed(self, path: Path) -> bool:
        """Whether the working tree has changed or removed something that this commit holds."""
        listed = tools.git(
            "--literal-pathspecs",
            "diff",
            "--name-only",
            "--diff-filter=a",
            "--no-renames",
            str(self.commit),
            "--",
            str(path),
        )
        return bool(listed)

    def record(self, kind: type[Stored], path: Path) -> Stored | None:
        text = self.text(path)
        return None if text is None else kind.parse(text, path, "Restore it from Git.")

    def project(self, path: Path) -> Project | None:
        if (text := self.text(path)) is None:
            return None
        document = Document.parse(path.as_posix(), text)
        return Project(path, document, validate(document))

    def specs(self) -> set[Path]:
        """Those under `specs/`, and any other that owns a results folder."""
        listed = (
            ["ls-tree", "-r", "--name-only", self.commit] if self.commit else ["ls-files", "-co", "--exclude-standard"]
        )
        files = [Path(name) for name in (tools.git(listed[0], "-z", *listed[1:]) or "").split("\0")]
        found = {file for file in files if file.parts[:1] == ("specs",) and file.suffix in (".yaml", ".yml")}
        for marker in (file for file in files if file.name == "owner.json"):
            with suppress(DntestError):  # Someone else's file of that name.
                found.update(Path(owner.spec) for owner in [self.record(Owner, marker)] if owner)
        return found


def require_git() -> None:
    if tools.git("rev-parse", "--git-dir") is None:
        raise DntestError("this is not a Git repository, so there is no history to read.")


def changes_since(then: Tree, path: Path) -> list[Change]:
    now = Tree()
    new = now.project(path)
    try:
        old = then.project(path)
    except DntestError:
        return [Change("may weaken", "the spec", "was not valid before, so the two cannot be compared")]
    if old is None or new is None:
        if old is new:
            return []
        return [Change("weakens", "the spec", "removed") if old else Change("strengthens", "the spec", "added")]
    return [*compare(old.spec, new.spec), *_attachment(then, old, new), *_baseline_file(then, old, new)]


def _attachment(then: Tree, old: Project, new: Project) -> Iterator[Change]:
    before = attachment.attached_stage(old, then.text(attachment.ROOT_FILE) or "")
    after, key = attachment.attached_stage(new), f"{attachment.ROOT_FILE}: {attachment.stage_name(new)}"
    if before and not after:
        yield Change("weakens", key, "removed: `dvc repro` no longer gates")
    elif after and not before:
        yield Change("strengthens", key, "added: `dvc repro` now gates")
    elif before and after:
        if after.get("frozen") and not before.get("frozen"):
            yield Change("weakens", key, "frozen: `dvc repro` no longer gates")
        if before["cmd"] != after["cmd"]:
            yield Change("may weaken", key, f"now runs `{after['cmd']}`")


def _baseline_file(then: Tree, old: Project, new: Project) -> Iterator[Change]:
    """The baseline can change while its path stays."""
    before, after = old.spec.baseline, new.spec.baseline
    if not (before and after and after.path and before.path == after.path):
        return
    was, promoted = (tree.record(Promotion, Promotion.beside(after.path)) for tree in (then, Tree()))

    def replaced(path: str) -> bool:
        return then.has_changed(Path(path)) or then.has_changed(Path(f"{path}.dvc"))

    for peer in filter(replaced, after.peers):
        yield Change("may weaken", "baseline.peers", f"has another model as {peer}")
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
    elif replaced(after.path):
        yield Change("weakens", "baseline", f"{after.path} changed without a promotion: another baseline")
