"""The options of every command that reads scans or labels, for `option_groups`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Protocol

from typer import Option

from fedbold_common.cli import tell
from fedbold_common.data.options import LabelOptions, Rows, ScanOptions
from fedbold_common.errors import FedboldError

if TYPE_CHECKING:
    from fedbold_common.data.cohort import Exclusion

_TABLE = Option("--labels", help="Table of diagnoses: CSV, TSV or xlsx.")
_COLUMN = Option("--label-column", help="The table's column of diagnoses.")
_POSITIVE = Option("--positive", help="The value or values of patients, such as 1 or 1,2,3.")
_NEGATIVE = Option("--negative", help="The values of controls, where the column has further ones.")
_ID_COLUMN = Option("--id-column", help="The column of subject ids, in every table that has it.")


def scan_options(
    atlas: Annotated[
        str | None, Option(help="The atlas to read, or that of files which name none.")
    ] = None,
    atlas_image: Annotated[
        Path | None,
        Option(help="The label image, in MNI space, of an atlas that fedbold does not know."),
    ] = None,
    scan_task: Annotated[str | None, Option("--task", help="The BIDS task to read.")] = None,
    session: Annotated[
        str | None,
        Option(help="The BIDS session to read. In adapt and predict, `each` gives a row a visit."),
    ] = None,
    variant: Annotated[str | None, Option(help="The denoising variant to read.")] = None,
    pattern: Annotated[
        str | None, Option(help="Read only files that match, such as '*_rois_aal.1D'.")
    ] = None,
    columns: Annotated[
        str | None, Option(help="The regions to read, counted from 1, such as 1-116.")
    ] = None,
    rows: Annotated[
        Rows | None, Option(help="What a file's rows are, where it is unclear.")
    ] = None,
    variable: Annotated[str | None, Option(help="The variable to read from .mat files.")] = None,
    fill_absent: Annotated[
        bool,
        Option(
            "--fill-absent", help="Count regions that a header leaves out as lost, not an error."
        ),
    ] = False,
    repetition_time: Annotated[
        float | None, Option(help="Seconds between time points, where no sidecar says.")
    ] = None,
    preprocessing: Annotated[
        str | None, Option(help="A few words on the preprocessing, such as 'dparsf filt_global'.")
    ] = None,
    min_time_points: Annotated[
        int, Option(help="Leave out runs with fewer usable time points.")
    ] = ScanOptions.min_time_points,
    max_lost_regions: Annotated[
        float, Option(help="Leave out runs with a larger share of flat or missing regions.")
    ] = ScanOptions.max_lost_regions,
    max_fd: Annotated[
        float | None,
        Option(
            help="Exclude subjects above this mean framewise displacement (mm): Power's, or "
            "whichever --motion-column holds."
        ),
    ] = None,
    motion_table: Annotated[Path | None, Option(help="Table that holds --motion-column.")] = None,
    motion_column: Annotated[
        str | None, Option(help="Column of mean framewise displacement, in place of sidecars.")
    ] = None,
    exclude: Annotated[
        Path | None, Option(help="File of subject ids to leave out, one a line.")
    ] = None,
    id_column: Annotated[str | None, _ID_COLUMN] = None,
) -> ScanOptions:
    return ScanOptions(
        atlas=atlas,
        atlas_image=atlas_image,
        task=scan_task,
        session=session,
        variant=variant,
        pattern=pattern,
        columns=columns,
        rows=rows,
        variable=variable,
        fill_absent=fill_absent,
        repetition_time=repetition_time,
        preprocessing=preprocessing,
        min_time_points=min_time_points,
        max_lost_regions=max_lost_regions,
        max_fd=max_fd,
        motion_table=motion_table,
        motion_column=motion_column,
        exclude=exclude,
        id_column=id_column,
    )


def label_options(
    label_table: Annotated[Path, _TABLE],
    label_column: Annotated[str, _COLUMN],
    positive: Annotated[str, _POSITIVE],
    negative: Annotated[str | None, _NEGATIVE] = None,
    id_column: Annotated[str | None, _ID_COLUMN] = None,
) -> LabelOptions:
    return LabelOptions(label_table, label_column, positive, negative, id_column)


def optional_label_options(
    label_table: Annotated[Path | None, _TABLE] = None,
    label_column: Annotated[str | None, _COLUMN] = None,
    positive: Annotated[str | None, _POSITIVE] = None,
    negative: Annotated[str | None, _NEGATIVE] = None,
    id_column: Annotated[str | None, _ID_COLUMN] = None,
) -> LabelOptions | None:
    if all(given is None for given in (label_table, label_column, positive, negative)):
        return None
    if label_table is None or label_column is None or positive is None:
        raise FedboldError(
            "Labels need --labels, --label-column and --positive together. "
            "The positive class is never guessed."
        )
    return LabelOptions(label_table, label_column, positive, negative, id_column)


class Findings(Protocol):
    """A cohort, or the summary of a run on one."""

    @property
    def exclusions(self) -> Sequence["Exclusion"]: ...

    @property
    def warnings(self) -> Sequence[str]: ...


def tell_about(cohort: Findings) -> None:
    """Say who was left out and what looks wrong."""
    for exclusion in cohort.exclusions:
        tell(f"Excluded {exclusion.subject}: {exclusion.reason}")
    for warning in cohort.warnings:
        tell(f"Warning: {warning}")
