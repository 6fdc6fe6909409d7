"""Finding the images that an export refers to, often by their paths on the labelling tool's server."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from dntest.core.errors import DntestError, format_list
from dntest.data.formats.image_folder import images_in

ELSEWHERE = "."
"""The `folder` under which images are listed that need not exist. It is the project's root, and is never searched."""
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
"""What Label Studio puts before the name of an uploaded file."""


def find_images(names: Sequence[str], listing: Path, folder: str | None, usual: Sequence[Path] = ()) -> list[str]:
    """Return each image's file: under the first of the `usual` folders that fits, or else by its name.

    Names are looked for below `folder`, or below that of the listing. A missing image keeps its name.
    """
    names = [name.replace("\\", "/") for name in names]
    bases = (base for base in ([Path(folder)] if folder else usual) if names and os.path.isfile(base / names[0]))  # noqa: PTH113
    if (base := next(bases, None)) or folder == ELSEWHERE or not names:
        return [Path(os.path.normpath((base or Path()) / name)).as_posix() for name in names]
    top = Path(folder) if folder else listing.parents[listing.parent.name == "annotations"]
    by_name = defaultdict(list)
    for image in images_in(top):
        for key in {image.name, image.stem, image.name.replace(" ", "_")}:
            by_name[key].append(image)
    remedy = f"Name the images' folder, as in {{path: {listing}, folder: F}}."
    found: dict[Path, str] = {}
    for name in dict.fromkeys(names):
        wanted = PurePosixPath(name)
        files = _closest(wanted, by_name.get(wanted.name) or by_name.get(UPLOAD_PREFIX.sub("", wanted.name), []))
        if len(files) > 1:
            raise DntestError(f"{listing}: '{name}' could be any of {format_list(files, limit=3)}. {remedy}")
        if (other := found.setdefault(file := files[0] if files else top / wanted.name, name)) != name:
            raise DntestError(f"{listing}: '{other}' and '{name}' would both be the file {file}. {remedy}")
    if not any(map(os.path.isfile, found)):
        raise DntestError(f"{listing}: '{names[0]}' is not {f'in {folder}' if folder else 'near it'}. {remedy}")
    paths = {name: file.as_posix() for file, name in found.items()}
    return [paths[name] for name in names]


def _closest(wanted: PurePosixPath, files: list[Path]) -> list[Path]:
    """Return the files whose paths end in the most of the wanted one's folders."""
    for count in range(2, len(wanted.parts) + 1):
        if not (closer := [file for file in files if file.parts[-count:-1] == wanted.parts[-count:-1]]):
            break
        files = closer
    return files
