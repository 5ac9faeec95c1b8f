"""However a scan is saved, it gives the clean file's values or a message with the cause."""

import contextlib
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from fedbold_common.data import limits
from fedbold_common.data.atlases import known_atlas
from fedbold_common.data.options import Rows, ScanOptions
from fedbold_common.data.scans import read_cohort
from fedbold_common.errors import FedboldError

AAL = known_atlas("aal")


@settings(max_examples=120)
@given(
    seed=st.integers(0, 99),
    separator=st.sampled_from([",", ", ", "\t", ";", " ", "   ", "|"]),
    header=st.sampled_from([None, "names", "codes", "pcp", "upper", "from zero", "V"]),
    index=st.sampled_from([None, "count", "seconds"]),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    title=st.sampled_from(["", "Région means, exported 2024\n\n", "# TR 2\n"]),
    habits=st.sets(st.sampled_from(["bom", "commas", "trailing", "quotes", "shuffle", "turn"])),
)
def test_resaved_text(
    tmp_path_factory, scans, seed, separator, header, index, newline, title, habits
):
    series = scans.make(seed, points=24)
    order = np.arange(116)
    if "shuffle" in habits and header:
        order = np.random.default_rng(seed).permutation(116)
    rows = series[:, order].tolist()
    if header:
        spell = {
            "names": lambda n: scans.names[n],
            "upper": lambda n: scans.names[n].upper(),
            "codes": lambda n: scans.codes[n],
            "pcp": lambda n: f"#{scans.codes[n]}",
            "from zero": str,
            "V": lambda n: f"V{n + 1}",
        }[header]
        rows.insert(0, [spell(n) for n in order])
    if index:
        times = [n if index == "count" else round(0.72 * n, 2) for n in range(24)]
        rows = [[t, *row] for t, row in zip(["time"] * bool(header) + times, rows, strict=True)]
    if "turn" in habits:
        rows = list(zip(*rows, strict=True))
    rows = [[str(cell) for cell in row] for row in rows]
    if "commas" in habits and ("," not in separator or "quotes" in habits):
        rows = [[cell.replace(".", ",") for cell in row] for row in rows]
    if "quotes" in habits:
        rows = [[f'"{cell}"' for cell in row] for row in rows]
    end = separator * ("trailing" in habits) + newline
    text = "\ufeff" * ("bom" in habits) + title + "".join(separator.join(r) + end for r in rows)
    path = tmp_path_factory.mktemp("text") / "50952_aal.CSV"
    path.write_bytes(text.encode())
    scans.expect(read_cohort(path, atlas=AAL), series)


@settings(max_examples=100)
@given(
    suffix=st.sampled_from([".1D", ".npy", ".mat", ".parquet", ".xlsx"]),
    place=st.floats(0, 1),
    junk=st.binary(max_size=6),
    cut=st.booleans(),
)
def test_damage_never_escapes_as_a_traceback(tmp_path_factory, scans, suffix, place, junk, cut):
    path = tmp_path_factory.mktemp("damage") / f"s01{suffix}"
    frame = pd.DataFrame(scans.make(points=24, regions=4), columns=list("abcd"))
    WRITERS[suffix](frame, path)
    content = path.read_bytes()
    at = int(place * len(content))
    path.write_bytes(content[:at] + junk + (b"" if cut else content[at + len(junk) :]))
    with contextlib.suppress(FedboldError):
        assert np.isfinite(read_cohort(path).subjects[0].runs[0]).all()


WRITERS = {
    ".1D": lambda frame, path: np.savetxt(path, frame, header=" ".join(map(str, frame.columns))),
    ".csv": lambda frame, path: frame.to_csv(path),
    ".npy": lambda frame, path: np.save(path, frame.to_numpy()),
    ".mat": lambda frame, path: savemat(path, {"ts": frame.to_numpy(), "TR": 2.0}),
    ".parquet": lambda frame, path: frame.to_parquet(path, index=True),
    ".xlsx": lambda frame, path: frame.to_excel(path),
}


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("header", ["names", "codes", None])
@pytest.mark.parametrize("transposed", [False, True])
def test_formats(tmp_path, scans, suffix, header, transposed):
    series = scans.make(points=24)
    frame = pd.DataFrame(series, columns=header and getattr(scans, header))
    WRITERS[suffix](frame.T if transposed else frame, tmp_path / f"s01{suffix}")
    scans.expect(read_cohort(tmp_path, ScanOptions(atlas="aal"), AAL), series)


def test_afni_for_adhd_200(tmp_path, scans):
    series = scans.make()
    lines = ["File\tSub-brick" + "".join(f"\tMean_{code}  " for code in scans.codes)]
    lines += [f"a.nii.gz\t{n}[?]\t" + "\t".join(map(str, row)) for n, row in enumerate(series)]
    for prefix in ("sfnwmrda", "snwmrda"):
        (tmp_path / f"{prefix}0010001_session_1_rest_1_aal_TCs.1D").write_text("\n".join(lines))
    with pytest.raises(FedboldError, match="several variants: sfnwmrda, snwmrda"):
        read_cohort(tmp_path)
    cohort = read_cohort(tmp_path, ScanOptions(variant="sfnwmrda"), AAL)
    assert cohort.ids == ["0010001"]
    scans.expect(cohort, series)


def test_afni_1d_format(tmp_path, scans):
    series = scans.make()
    text = "#File\tSub-brick\n\t\t#" + "".join(f"\tMean_{code}  " for code in scans.codes) + "\n"
    for n, row in enumerate(series):
        text += f"#a.nii\t{n}[?]\n\t\t\t" + "\t".join(map(str, row)) + "\n"
    (tmp_path / "s01.1D").write_text(text)
    scans.expect(read_cohort(tmp_path, atlas=AAL), series)


@pytest.mark.parametrize("points", [90, 116, 230])
def test_rest_meta_mdd(tmp_path, scans, points):
    series = scans.make(points=points, regions=1833)
    savemat(tmp_path / "ROISignals_S1-1-0001.mat", {"ROISignals": series})
    with pytest.raises(FedboldError, match="--columns"):
        read_cohort(tmp_path, ScanOptions(atlas="aal"), AAL)
    cohort = read_cohort(tmp_path, ScanOptions(atlas="aal", columns="1-116"), AAL)
    assert cohort.ids == ["S1-1-0001"]
    scans.expect(cohort, series[:, :116])


def test_whole_numbers_are_data_and_codes_above_them_a_header(tmp_path, scans):
    series = (1000 * scans.make() + 9000).round()
    scans.expect(read_cohort(scans.save(tmp_path / "s1_aal.tsv", series)), series)
    scans.expect(read_cohort(scans.save(tmp_path / "s2.tsv", series, scans.codes)), series)


def test_a_square_table_needs_its_rows_named(tmp_path, scans):
    series = scans.make(points=116)
    path = scans.save(tmp_path / "s01_aal.txt", series.T)
    with pytest.raises(FedboldError, match=r"transposed.*--rows"):
        read_cohort(path, atlas=AAL)
    scans.expect(read_cohort(path, ScanOptions(rows=Rows.REGIONS), AAL), series)


def test_the_size_in_an_atlas_name_tells_the_way_round(tmp_path, scans):
    series = np.random.default_rng(0).normal(size=(40, 200))
    scans.expect(read_cohort(scans.save(tmp_path / "s01_cc200.txt", series.T)), series)


def test_116_time_points_of_another_atlas_are_not_turned_to_fit(tmp_path, scans):
    path = scans.save(tmp_path / "s01_aal.txt", scans.make(points=116, regions=111))
    with pytest.raises(FedboldError, match="--rows time"):
        read_cohort(path, atlas=AAL)
    with pytest.raises(FedboldError, match="111 regions"):
        read_cohort(path, ScanOptions(rows="time"), AAL)


@pytest.mark.parametrize("mark", ["n/a", "NaN", "", "0"])
def test_censored_points_and_lost_regions(tmp_path, scans, mark):
    series = scans.make()
    written = series.astype(object)
    written[[3, 4]] = written[:, [0, 7, 115]] = mark
    cohort = read_cohort(scans.save(tmp_path / "s01.csv", written, scans.names, ","))
    series[:, [0, 7, 115]] = 0
    scans.expect(cohort, np.delete(series, [3, 4], axis=0))
    assert (cohort.subjects[0].censored_points, cohort.subjects[0].lost_regions) == (2, 3)


def test_a_single_gap_is_interpolated_and_reported(tmp_path, scans):
    series = scans.make()
    series[5, 2] = np.inf
    cohort = read_cohort(scans.pcp(tmp_path, "s01", series))
    series[5, 2] = series[[4, 6], 2].mean()
    scans.expect(cohort, series)
    assert "interpolated in s01_rois_aal.1D (1)" in cohort.warnings[-1]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: b"", "empty"),
        (lambda text: text.encode("utf-16"), "UTF-8"),
        (lambda text: text[:-300].encode(), "line 41 has .* most lines have 116"),
        (lambda text: (text + text).encode(), "header repeats on line 42"),
        (lambda text: text.replace("\n", "\nabout ", 1).encode(), "line 2, column 1 holds 'about"),
        (lambda text: text.replace(".", ",", 1).encode(), "decimals or thousands"),
        (lambda text: text.replace("#2002", "#2001").encode(), "more than once"),
        (lambda text: text.replace("#2001\t#2002\t", "").encode(), "114 names"),
        (lambda text: b"<html>Access denied</html>", "no table of numbers"),
    ],
)
def test_a_spoilt_file_is_named_with_its_cause(tmp_path, scans, spoil, cause):
    scans.pcp(tmp_path, "good", scans.make(1))
    path = scans.pcp(tmp_path, "bad", scans.make())
    path.write_bytes(spoil(path.read_text()))
    with pytest.raises(FedboldError, match=f"bad_rois_aal.1D: .*{cause}"):
        read_cohort(tmp_path)


def test_objects_are_never_unpickled(tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    np.save(tmp_path / "s1.npy", np.array([[Marker()] * 2] * 2))
    (tmp_path / "s2.npy").write_bytes(pickle.dumps(Marker()))
    with pytest.raises(FedboldError, match=r"(?s)s1.npy.*never loaded.*s2.npy"):
        read_cohort(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_matlab_files_that_need_a_word(tmp_path, scans):
    path = tmp_path / "s1.mat"
    savemat(path, {"raw": scans.make(1), "clean": scans.make()})
    with pytest.raises(FedboldError, match=r"raw, clean.*--variable"):
        read_cohort(path)
    scans.expect(read_cohort(path, ScanOptions(variable="clean", atlas="aal")), scans.make())
    path.write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(400))
    with pytest.raises(FedboldError, match=r"v7.3.*-v7"):
        read_cohort(path)


def test_limits(tmp_path, monkeypatch):
    with (tmp_path / "s1.csv").open("wb") as file:
        file.truncate(2**30)
    (tmp_path / "s2.csv").write_text("1,2\n" * 20_000)
    savemat(tmp_path / "s3.mat", {"x": np.zeros((3000, 3000), np.int8)}, do_compression=True)
    with pytest.raises(FedboldError, match=r"(?s)1,024 MB.*limit of 10,000.*9,000,000 values"):
        read_cohort(tmp_path)
    monkeypatch.setattr(limits, "MAX_SUBJECTS", 2)
    with pytest.raises(FedboldError, match="3 subjects is over the limit"):
        read_cohort(tmp_path)


def test_a_column_of_remarks_is_no_region(tmp_path, scans):
    frame = pd.DataFrame(scans.make(regions=4), columns=list("abcd"))
    frame.assign(note=["checked"] + [""] * 39).to_csv(tmp_path / "s1.csv", index=False)
    scans.expect(read_cohort(tmp_path), scans.make(regions=4))
    frame.assign(e="#DIV/0!").to_csv(tmp_path / "s1.csv", index=False)
    with pytest.raises(FedboldError, match="column 5 holds '#DIV/0!'"):
        read_cohort(tmp_path)
