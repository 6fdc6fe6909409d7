"""The project as a Git revision has it, from which `baseline.rev` takes a model with its settings and its code."""

import os
from contextlib import chdir
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from dntest.core.errors import DntestError, error_context, short_message
from dntest.core.files import atomic_write, locked, remove
from dntest.core.git import git, has_dvc
from dntest.spec.loading import read_document, validate
from dntest.spec.schema import Spec

KEPT_CHECKOUTS = 3


@dataclass(frozen=True)
class Revision:
    name: str
    commit: str

    @classmethod
    def named(cls, name: str) -> "Revision":
        """Find a branch, a tag or a commit. A branch that only the remote has counts too, as in a fresh clone."""
        if git("rev-parse", "--git-dir") is None:
            raise DntestError("baseline.rev: this is not a Git repository, or Git is not installed.")
        for candidate in (name, f"origin/{name}"):
            if commit := git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{candidate}^{{commit}}"):
                return cls(name, commit.strip())
        raise DntestError(
            f"baseline.rev: Git has no revision called '{name}'. Check its spelling. "
            "A shallow clone, as CI makes, needs `git fetch origin BRANCH:BRANCH` first."
        )

    @cached_property
    def root(self) -> Path:
        """The project's root in a checkout of the commit. That lies in Git's own folder, where no other tool looks."""
        listed = git("rev-parse", "--git-path", "dntest", "--show-toplevel", "--show-prefix") or ""
        checkouts, top, prefix = listed.split("\n")[:3]
        folder = Path(os.path.relpath(checkouts), self.commit[:12])
        if not folder.exists():
            with locked(folder.parent / "checkout"):
                self._check_out(folder, top)
        return folder / prefix

    def _check_out(self, folder: Path, top: str) -> None:
        if folder.exists():  # Another process made it meanwhile.
            return
        for old in sorted(folder.parent.glob("[!.]*/"), key=os.path.getmtime, reverse=True)[KEPT_CHECKOUTS - 1 :]:
            remove(old)
        with atomic_write(folder) as draft, TemporaryDirectory() as scratch:
            draft.mkdir()
            index = {"GIT_INDEX_FILE": f"{scratch}/index"}  # The user's own index stays as it is.
            commands = (("read-tree", self.commit), ("checkout-index", "--all", f"--prefix={draft}/"))
            if any(git("-C", top, *command, **index) is None for command in commands):
                raise DntestError(f"baseline.rev: Git cannot check out '{self.name}'. Fetch it again.")

    def spec(self, path: Path) -> Spec | None:
        """Return a spec as this revision has it, or None if it has no such file."""
        if not (self.root / path).is_file():
            return None
        with chdir(self.root), error_context(f"baseline.rev ({self.name})"):
            return validate(read_document(path))

    def has(self, path: str) -> bool:
        return (self.root / path).exists() or (has_dvc() and self._is_in_dvc(path))

    def fetch(self, path: str) -> None:
        """Put a file or folder that DVC keeps into the checkout, from DVC's cache or else from its remote."""
        if (self.root / path).exists():
            return
        if not self.has(path):
            raise DntestError(
                f"baseline: neither Git nor DVC has {path} at '{self.name}'. Commit it there, or its `dvc.lock` or "
                "`.dvc` file; or until then, set `baseline.first_run: true`."
            )
        from dvc.api import DVCFileSystem

        with locked(self.root / path), atomic_write(self.root / path) as draft:
            try:
                DVCFileSystem(".", rev=self.commit).get(path, str(draft), recursive=True)
                if not draft.exists():
                    raise FileNotFoundError(path)
            except Exception as error:  # The errors of DVC's remotes share no base class.
                raise DntestError(
                    f"baseline: DVC knows {path} at '{self.name}', but cannot get it from its cache or its remote "
                    f"({short_message(error)}). Run `dvc push` where it was trained, and check `dvc remote list`."
                ) from error

    def _is_in_dvc(self, path: str) -> bool:
        from dvc.api import DVCFileSystem

        return bool(DVCFileSystem(".", rev=self.commit).exists(path))
