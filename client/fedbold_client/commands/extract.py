"""`site-client extract`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fedbold_common.cli import HomeOption, option_groups, progress_bars, tell
from fedbold_common.data.messages import counted
from fedbold_common.data.options import Denoising, ExtractOptions
from fedbold_common.errors import FedboldError

if TYPE_CHECKING:
    from fedbold_common.data.extraction import Extracted

app = typer.Typer()


def extract_options(
    atlas: Annotated[
        Path | None,
        Option(
            help="A label image, a dlabel file, or a name such as aal.", show_default="the model's"
        ),
    ] = None,
    atlas_name: Annotated[
        str | None, Option(help="What the atlas is called.", show_default="its file's name")
    ] = None,
    region_table: Annotated[
        Path | None, Option(help="Table of the regions' numbers and names, such as dseg.tsv.")
    ] = None,
    space: Annotated[
        str | None, Option(help="The atlas's BIDS space, such as MNI152NLin6Asym_res-2.")
    ] = None,
    pattern: Annotated[str | None, Option(help="Read only images that match this.")] = None,
    denoise: Annotated[
        Denoising | None,
        Option(
            help="Confounds to remove. simple: 24 terms of motion, the means of white matter and "
            "fluid, and fMRIPrep's cosines. scrubbing: also those means' derivatives and squares; "
            "it censors a displacement above 0.5 mm, a standardised DVARS above 1.5, and "
            "stretches of under five volumes. compcor: anatomical CompCor in place of the means. "
            "none: nothing, not even a model's denoising.",
            show_default="simple for fMRIPrep, otherwise none",
        ),
    ] = None,
    global_signal: Annotated[
        bool | None, Option(help="Remove the global signal too.", show_default="no")
    ] = None,
    high_pass: Annotated[float | None, Option(help="High-pass cutoff in hertz, or 0.")] = None,
    low_pass: Annotated[float | None, Option(help="Low-pass cutoff in hertz, or 0.")] = None,
    fd_threshold: Annotated[
        float | None,
        Option(
            help="Censor volumes above this framewise displacement (Power's), in millimetres.",
            show_default="0.5 with --denoise scrubbing, otherwise none",
        ),
    ] = None,
    dummy_scans: Annotated[
        int | None,
        Option(
            help="Censor this many first volumes. Those that fMRIPrep flags are censored anyway, "
            "unless its table is not needed.",
            show_default="those that are brighter",
        ),
    ] = None,
    repetition_time: Annotated[
        float | None, Option(help="Seconds between volumes.", show_default="sidecar or header")
    ] = None,
    participant_label: Annotated[
        list[str] | None,
        Option(
            "--participant-label",
            "--participant_label",
            metavar="LABEL...",
            help="Only these participants, with or without sub-.",
        ),
    ] = None,
    jobs: Annotated[
        int | None,
        Option(
            help="Runs to read at once, on threads. The default heeds the process's affinity, a "
            "container's quota, Slurm, Grid Engine, PBS, Torque and LSF.",
            show_default="the cores allowed, up to 8",
        ),
    ] = None,
) -> ExtractOptions:
    return ExtractOptions(
        atlas_image=atlas,
        atlas_name=atlas_name,
        region_table=region_table,
        space=space,
        pattern=pattern,
        denoise=denoise,
        global_signal=global_signal,
        low_pass=low_pass,
        repetition_time=repetition_time,
        high_pass=high_pass,
        fd_threshold=fd_threshold,
        dummy_scans=dummy_scans,
        participant_labels=participant_label or (),
        jobs=jobs,
    )


@app.command()
@option_groups(options=extract_options)
def extract(
    images: Annotated[Path, Argument(help="Folder of preprocessed images, or one image.")],
    options: ExtractOptions,
    rest: Annotated[
        list[str] | None,
        Argument(metavar="[OUTPUT_DIR participant]", help="As for a BIDS App, in place of --out."),
    ] = None,
    out: Annotated[
        Path | None, Option(help="Folder for the time series: new, or one to complete.")
    ] = None,
    model: Annotated[
        str | None,
        Option(help="Use this model's atlas and denoising: a registry name or a file."),
    ] = None,
    home: HomeOption = None,
) -> None:
    """Turn preprocessed images into region time series."""
    from fedbold_common.data import extraction

    out, options = _as_bids_app(rest or [], out, options)
    card = None
    if model is not None:
        from fedbold_client.commands.home import site_home
        from fedbold_client.model_source import open_model

        card = open_model(model, site_home(home)).card
    try:
        with progress_bars() as progress:
            runs = extraction.extract(images, out, options, progress, card)
    except extraction.FailedRunsError as error:
        _print_runs(error.runs)
        raise
    _print_runs(runs)
    new = sum(run.is_new for run in runs)
    earlier = f", which had {len(runs) - new} already" if new < len(runs) else ""
    tell(f"Wrote {counted(new, 'run')} to {out}{earlier}. Look it over with `site-client check`.")


def _as_bids_app(
    words: list[str], out: Path | None, options: ExtractOptions
) -> tuple[Path, ExtractOptions]:
    """Click gives an option one value, so the labels after the first arrive as arguments."""
    if out is None:
        if words[1:2] != ["participant"]:
            raise FedboldError(
                "Give --out FOLDER, or BIDS_DIR OUTPUT_DIR participant as for a BIDS App. "
                "There is no group level."
            )
        out, words = Path(words[0]), words[2:]
    if words and not options.participant_labels:
        raise FedboldError(f"{words[0]} is one argument too many. Give one folder of images.")
    return out, replace(options, participant_labels=[*options.participant_labels, *words])


def _print_runs(runs: "list[Extracted]") -> None:
    from fedbold_common.table_output import print_table

    header = ["File", "Time points", "Censored", "Dummy scans", "Empty regions", "Denoising"]
    rows = [
        (r.file.name, r.time_points, r.censored_points, r.dummy_scans, r.empty_regions, r.denoising)
        for r in runs
    ]
    if rows:
        print_table(header, [list(map(str, row)) for row in rows])
