"""Tables of labels and metadata whose inputs are not at hand, and telling those from tables of images or texts."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dntest.core.errors import DntestError
from dntest.data.formats import manifest
from dntest.data.formats.arrays import npz_array, open_array
from dntest.data.formats.image_folder import FileList, Location
from dntest.data.formats.manifest import FILE_COLUMNS, ID_COLUMNS, LABEL_COLUMNS
from dntest.data.formats.parquet_images import PLACE
from dntest.data.formats.registry import FORMATS, exported_table
from dntest.data.formats.texts import TEXT_COLUMNS
from dntest.data.modality import Kind


def list_labels(location: Location, data_format: str = "csv") -> FileList:
    """Return each row's place (`file:line`), id, label and metadata. `inputs` names the column of the ids."""
    path, id_columns = location.path, [location.inputs] if location.inputs else [*ID_COLUMNS, *FILE_COLUMNS]
    known = [*filter(None, [location.labels]), *LABEL_COLUMNS, *id_columns]
    remedy = "Add one, or name the labels' column under `labels`."
    table = manifest.read_manifest(exported_table(location, data_format) or path, known, remedy)
    table, split = manifest.rows_of_split(table, location.split, location.role)
    places = [f"{path.as_posix()}:{line}" for line in table.rows]
    found = manifest.listed_labels(table, places, id_columns, location.labels, location.needs_labels)
    has_ids = table.column(*id_columns) is not None
    return replace(found, split=split, ids=list(table.values(*id_columns).values()) if has_ids else None)


def kind_of_inputs(location: Location, data_format: str) -> Kind:
    """Return what a data set holds besides its labels. Any fault in it is left for its reader to report."""
    path = location.path
    if not path.exists():
        return "images"
    if data_format in ("npz", "npy"):
        inputs = npz_array(path, location.inputs, "inputs", "test") if data_format == "npz" else open_array(path)
        are_labels = data_format == "npy" and not location.labels
        return "images" if inputs is not None and inputs.ndim in (3, 4) and not are_labels else "none"
    if data_format == "csv" and manifest.lists_images(location):
        return "images"
    is_table, read = data_format == "csv" or FORMATS[data_format].table, FORMATS[data_format].read
    if not (read and (is_table or data_format in ("coco", "cvat"))):
        return "images"
    with suppress(DntestError):
        files = [] if data_format == "csv" else read(location).files[:1]
        if any(Path(file).is_file() or PLACE.fullmatch(file) for file in files):
            return "images"
    with suppress(DntestError):
        if is_table and manifest.read_manifest(exported_table(location, data_format) or path, TEXT_COLUMNS, "").rows:
            return "texts"
    return "none"
