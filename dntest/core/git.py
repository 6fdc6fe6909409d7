"""Calling Git."""

import shutil
import subprocess
from pathlib import Path


def git(*arguments: str) -> str | None:
    """Run Git and return its standard output, or None if it failed or is not installed."""
    if shutil.which("git") is None:
        return None
    done = subprocess.run(["git", *arguments], capture_output=True, encoding="utf-8-sig", errors="replace")
    return done.stdout if done.returncode == 0 else None


def ignore_rule(path: Path) -> str | None:
    """Return the rule by which Git ignores a path, as `file:line:pattern`, or None if it is not ignored."""
    if git("check-ignore", "--no-index", "--quiet", "--", str(path)) is None:
        return None
    return (git("check-ignore", "--no-index", "--verbose", "--", str(path)) or "").partition("\t")[0]
