"""The installed libraries on which a model's outputs depend. Results from before an upgrade are not reused."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from dntest.core import user_code
from dntest.core.digests import digest_value
from dntest.pipeline.digests import digest_files
from dntest.pipeline.project import Project

RUN_MODELS = (
    *("numpy", "opencv-python-headless", "pillow", "scipy", "simplejpeg"),
    *("ai-edge-litert", "keras", "onnxruntime", "onnxruntime-gpu", "tensorflow", "tf-keras"),
    *("timm", "tokenizers", "torch", "torchvision", "transformers"),
)
"""The distributions with which dntest itself decodes inputs and runs models."""


def installed_libraries(project: Project) -> dict[str, str]:
    """Return the version and digest of each of dntest's own, and of all that the spec's code imports, directly or not.

    A package outside the project that no distribution installed has a digest alone. Nothing is imported.
    """
    spec, models = project.spec, project.models.values()
    references = [name for model in models for name in model.code]
    references += [one.method for _, one in [("task", spec.task), *spec.methods()] if ":" in one.method]
    imported = {name.partition(":")[0].partition(".")[0] for name in references}
    imported |= {package for name in references for package in user_code.imported_packages(name)}
    return dict(sorted([*filter(None, map(_describe, RUN_MODELS)), *_behind(imported)]))


def _behind(packages: set[str]) -> Iterator[tuple[str, str]]:
    """Yield a name and a digest for these top-level packages, and for all that they import or require."""
    seen, installed = {"dntest", *sys.stdlib_module_names}, set[str]()
    while packages := packages - seen:
        seen.add(package := min(packages))
        if user_code.source_files(package):  # It is the project's own, and a dependency already.
            continue
        locations = [path for path in user_code.installed_locations(package) if path.exists()]
        owners = set(_owners(locations))
        installed |= owners
        if locations and not owners:
            files = sorted(file for path in locations for file in (path.rglob("*.py") if path.is_dir() else [path]))
            packages |= user_code.packages_imported_by(file for file in files if file.suffix == ".py")
            yield f"{package} (source)", digest_files(files)[:16]
    yield from filter(None, map(_describe, _with_requirements(installed)))


def _owners(locations: list[Path]) -> Iterator[str]:
    """Yield the distributions that installed a package's files. An editable install has none."""
    starts = tuple(f"\n{path.name}{'/' if path.is_dir() else ','}" for path in locations)
    for distribution in metadata.distributions(path=[str(path.parent) for path in locations]):
        if any(start in f"\n{distribution.read_text('RECORD')}" for start in starts):
            yield canonicalize_name(distribution.name)


def _with_requirements(names: set[str]) -> set[str]:
    found: set[str] = {"dntest"}
    while names := names - found:
        found.add(name := names.pop())
        with suppress(metadata.PackageNotFoundError, InvalidRequirement):
            required = map(Requirement, metadata.requires(name) or ())
            names |= {canonicalize_name(one.name) for one in required if not one.marker or one.marker.evaluate()}
    return found - {"dntest"}


def _describe(name: str) -> tuple[str, str] | None:
    """Return a distribution's version, with the digest of the hashes of its files, since a version may be rebuilt."""
    try:
        distribution = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return None
    # Scripts, bytecode and the installer's own notes differ between two installs of one wheel.
    lines = (distribution.read_text("RECORD") or "").splitlines()
    hashes = [line for line in lines if "sha256=" in line and not line.startswith("..") and ".dist-info/" not in line]
    return name, f"{distribution.version} {digest_value(sorted(hashes))[:16]}"
