"""Run DVC as a subprocess."""

import os
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dntest.core.files import locked
from dntest.core.git import has_dvc

HOLDS_LOCK = "DNTEST_HOLDS_DVC_LOCK"


def dvc(*arguments: str) -> bool:
    """Run DVC with its output shown, and return whether it succeeded."""
    return _dvc(arguments, quietly=False).returncode == 0


def dvc_output(*arguments: str) -> bytes | None:
    """Run DVC quietly, and return its standard output, or None if it failed."""
    done = _dvc(arguments, quietly=True)
    return done.stdout if done.returncode == 0 else None


def dvc_error(*arguments: str) -> str | None:
    """Run DVC quietly, and return its own message if it failed."""
    done = _dvc(arguments, quietly=True)
    return done.stderr.decode(errors="replace").strip() or "DVC gave no reason." if done.returncode else None


def _dvc(arguments: tuple[str, ...], quietly: bool) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run([sys.executable, "-m", "dvc", *arguments], env=environment(), capture_output=quietly)


def environment() -> dict[str, str]:
    """Return the variables of a stage. This Python's scripts are first on PATH, so that it calls this same `dntest`."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    return {"DVC_NO_ANALYTICS": "1", **os.environ, "PATH": path}


def dvc_ignores(path: Path) -> bool:
    files = [file for folder in path.parents if (file := folder / ".dvcignore").is_file()]
    lines = (line for file in files for line in file.read_bytes().splitlines())
    has_rules = any(line.strip() and not line.startswith(b"#") for line in lines)  # Asking DVC takes a second.
    return has_dvc() and has_rules and dvc_output("check-ignore", "--quiet", "--", str(path)) is not None


@contextmanager
def dvc_lock() -> Iterator[None]:
    """Wait for other dntest commands that use DVC here. DVC's own locks fail rather than wait, and specs share data."""
    if (outer := os.environ.get(HOLDS_LOCK, "")) == str(Path.cwd()):  # One of the user's stages runs dntest itself.
        yield
        return
    with locked(Path(".dvc/tmp/dntest"), "Another dntest command is using DVC in this project"):
        os.environ[HOLDS_LOCK] = str(Path.cwd())
        try:
            yield
        finally:
            os.environ[HOLDS_LOCK] = outer
