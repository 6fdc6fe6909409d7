"""What is kept of a model's training data: about 100 bytes for each row, from which a later diff is made."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from dntest.core.arrays import Array
from dntest.core.errors import DntestError

VERSION = b"1"
ARRAYS = {"signature": np.uint8, "neighbours": np.uint32}


@dataclass(frozen=True)
class TrainingRows:
    table: pd.DataFrame
    """Each row's `id`, its `label` as text, its `file` or place in a table, and its metadata as `meta.<column>`."""
    signatures: Array
    """(n, 64): see `signatures`."""
    neighbours: Array
    """(n, k): the keys of the test cases that are most like each row, or zeros if those are not known.

    They say what a row was like once it has gone, and spare a row that stays a second pass through a model.
    """

    def __len__(self) -> int:
        return len(self.table)

    def write(self, path: Path) -> None:
        table = pa.Table.from_pandas(self.table, preserve_index=False)
        for (name, dtype), values in zip(ARRAYS.items(), (self.signatures, self.neighbours), strict=True):
            flat = pa.array(values.astype(dtype).ravel())
            table = table.append_column(name, pa.FixedSizeListArray.from_arrays(flat, values.shape[1]))
        metadata = {**table.schema.metadata, b"dntest.version": VERSION}
        parquet.write_table(table.replace_schema_metadata(metadata), path, compression="zstd")

    @classmethod
    def read(cls, path: Path) -> "TrainingRows":
        try:
            table = parquet.read_table(path)
            if table.schema.metadata[b"dntest.version"] != VERSION:
                raise DntestError(f"{path} is in a format newer than this dntest. Upgrade dntest.")
            signatures, neighbours = (
                np.asarray(table[name].combine_chunks().flatten()).reshape(len(table), table[name].type.list_size)
                for name in ARRAYS
            )
        except (pa.ArrowException, OSError, KeyError, TypeError):
            raise DntestError(f"{path} is damaged. Run `dvc pull`, or delete it.") from None
        return cls(table.drop_columns([*ARRAYS]).to_pandas(), signatures, neighbours)
