"""What a bundle holds: a Parquet table of labels and Pearson edges, with no ids and no order."""

import secrets
from dataclasses import dataclass

import numpy as np
import pyarrow
import pyarrow.parquet

from fedbold_client.sharing.envelope import MAX_BUNDLE_BYTES, BundleError
from fedbold_common.data.cohort import Atlas, Classes, LabelledCohort
from fedbold_common.records import Document
from fedbold_common.sharing.features import edge_count, pearson_edges

_METADATA_KEY = b"fedbold"
_ROWS_AT_ONCE = 64
_MAX_VALUES = MAX_BUNDLE_BYTES // 5
"""Four bytes each, with room for Parquet's own."""


class BundleDescription(Document):
    """Since version 2, the atlas may carry its label image."""

    format_version: int = 2
    atlas: Atlas
    classes: Classes


@dataclass(frozen=True, eq=False)
class Bundle:
    edges: np.ndarray
    labels: np.ndarray
    atlas: Atlas
    classes: Classes

    @classmethod
    def of(cls, labelled: LabelledCohort) -> "Bundle":
        """Rows are shuffled by the system's random source, so no seed can restore their order."""
        size, atlas = len(labelled.cohort), labelled.cohort.atlas
        _require_within_limit(size, atlas)
        shuffled = labelled.take(secrets.SystemRandom().sample(range(size), size))
        return cls(pearson_edges(shuffled.cohort), shuffled.labels, atlas, labelled.classes)

    def to_parquet(self) -> memoryview:
        description = BundleDescription(atlas=self.atlas, classes=self.classes)
        schema = _schema(self.atlas).with_metadata({_METADATA_KEY: description.to_bytes()})
        sink = pyarrow.BufferOutputStream()
        with pyarrow.parquet.ParquetWriter(sink, schema, use_dictionary=False) as writer:
            for start in range(0, len(self.labels), _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                columns = [self.labels[rows], list(self.edges[rows])]
                writer.write_table(pyarrow.table(columns, schema=schema))
        return memoryview(sink.getvalue()).cast("B")

    @classmethod
    def from_parquet(cls, content: bytes, origin: str) -> "Bundle":
        """A signature says who sent the content, not that it is sound."""
        unsound = BundleError(f"{origin} holds no valid features. Ask its sender to share again.")
        try:
            file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content))
            metadata = (file.schema_arrow.metadata or {})[_METADATA_KEY]
            about = BundleDescription.from_bytes(metadata, origin)
            _require_within_limit(file.metadata.num_rows, about.atlas)
            if not file.schema_arrow.equals(_schema(about.atlas)):
                raise unsound
            labels = file.read(["label"])["label"].to_numpy().astype(np.int64)
            edges = np.empty((len(labels), edge_count(about.atlas)), np.float32)
            batches = file.iter_batches(_ROWS_AT_ONCE, columns=["edges"])
            for row, cell in zip(edges, (c for b in batches for c in b["edges"]), strict=True):
                row[:] = cell.values.to_numpy()
        except (pyarrow.ArrowException, OSError, KeyError, ValueError) as error:
            raise unsound from error
        if (
            set(labels) != {0, 1}
            or not -1.001 < edges.min(initial=0) <= edges.max(initial=0) < 1.001
        ):
            raise unsound
        return cls(edges, labels, about.atlas, about.classes)


def _schema(atlas: Atlas) -> pyarrow.Schema:
    edges = pyarrow.list_(pyarrow.float32(), edge_count(atlas))
    return pyarrow.schema([("label", pyarrow.int8(), False), ("edges", edges, False)])


def _require_within_limit(subjects: int, atlas: Atlas) -> None:
    if max(subjects, 1) * edge_count(atlas) > _MAX_VALUES:
        raise BundleError(
            f"{subjects:,} subjects with {atlas.size} regions are too many for a bundle, which "
            f"holds {_MAX_VALUES // edge_count(atlas):,}. Share fewer subjects or regions."
        )
