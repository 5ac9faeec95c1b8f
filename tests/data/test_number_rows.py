import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedbold_common.data import cells
from fedbold_common.data.formats.number_rows import NumberRow, split_scan
from fedbold_common.errors import FedboldError

NUMBERS = st.floats().map(repr) | st.sampled_from(["1", "-0", ".5", "2.", "+3", "1E-3", "1e999"])
ODD_CELLS = [
    "",
    " ",
    " 1",
    "1 ",
    "n/a",
    "NA",
    "1,5",
    "1_0",
    '"2"',
    '"a',
    'b"',
    "#1",
    "0x1",
    "1d2",
    "2%",
]


@st.composite
def tables(draw):
    width = draw(st.integers(1, 4))
    rows = draw(st.lists(st.lists(NUMBERS, min_size=width, max_size=width), min_size=1, max_size=5))
    for cell in draw(st.lists(st.sampled_from(ODD_CELLS), max_size=2)):
        row, place = draw(st.sampled_from(rows)), draw(st.integers(0, width))
        row[place : place + 1] = [cell]
    return rows


@settings(max_examples=400, derandomize=True, deadline=None)
@given(tables(), st.sampled_from("\t,; "))
def test_a_scan_has_the_same_cells_and_numbers_as_any_table(table, separator):
    lines = [separator.join(row) for row in table]
    try:
        expected = cells.split_lines(lines, separator)
    except FedboldError:
        with pytest.raises(FedboldError):
            split_scan(lines, separator)
        return
    rows = split_scan(lines, separator)
    assert [(len(row), list(row)) for row in rows] == [(len(row), row) for row in expected]
    for row in rows:
        if isinstance(row, NumberRow):
            np.testing.assert_array_equal(row.values, [*map(cells.to_number, row)])


@pytest.mark.parametrize(
    ("lines", "separator"),
    [
        (["#1\t#2", "1\t2", "-3\t4e0", ""], "\t"),
        (['"a","b"', "1,2", "-3,4", ""], ","),
        (["% title", "  1.0   2.0 ", " -3.0   4.0 ", ""], " "),
    ],
)
def test_the_usual_files_are_parsed_at_once(lines, separator):
    assert [row.values.tolist() for row in split_scan(lines, separator)[1:3]] == [[1, 2], [-3, 4]]


def test_missing_values_are_parsed_at_once():
    rows = split_scan(["n/a,1,n/a", "2,,NA"], ",")
    assert np.nan_to_num([row.values for row in rows], nan=9).tolist() == [[9, 1, 9], [2, 9, 9]]
