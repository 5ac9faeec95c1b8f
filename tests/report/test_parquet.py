"""Columns built from buffers equal those that pyarrow builds from lists."""

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from fedbold_client.predictions import write_predictions


@pytest.mark.parametrize("size", [1, 8, 9, 70])
def test_every_kind_of_column_with_any_gaps(tmp_path, size):
    random = np.random.default_rng(size)
    kinds = [[True, False], [0, -1, 2**40], [0.1, -1e300], ["", "2020-01-01", "\N{SNOWMAN}\n"]]
    columns = {
        f"{values[0]!r} {gaps}": [
            None if random.random() < gaps else values[random.integers(len(values))]
            for _ in range(size)
        ]
        for values in kinds
        for gaps in (0, 0.4, 1)
    }
    write_predictions(tmp_path, columns)
    assert pyarrow.parquet.read_table(tmp_path / "predictions.parquet") == pyarrow.table(columns)
