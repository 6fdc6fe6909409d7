"""Calling Git, and seeing whether the repository has DVC."""

import os
import shutil
import subprocess
from pathlib import Path


def git(*arguments: str, **variables: str) -> str | None:
    """Run Git with these environment variables, and return its output, or None if it failed or is not installed."""
    if shutil.which("git") is None:
        return None
    command, environment = ["git", *arguments], os.environ | variables
    done = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8-sig", errors="replace")
    return done.stdout if done.returncode == 0 else None


def ignore_rule(path: Path) -> str | None:
    """Return the rule by which Git ignores a path, as `file:line:pattern`, or None if it is not ignored."""
    if git("check-ignore", "--no-index", "--quiet", "--", str(path)) is None:
        return None
    return (git("check-ignore", "--no-index", "--verbose", "--", str(path)) or "").partition("\t")[0]


def has_dvc() -> bool:
    return Path(".dvc").is_dir()
