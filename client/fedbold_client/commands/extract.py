"""`site-client extract`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fedbold_common.cli import option_groups, progress_bars, tell
from fedbold_common.data.options import Denoising, ExtractOptions

app = typer.Typer()


def extract_options(
    atlas: Annotated[Path, Option(help="Atlas image, with one whole number a region.")],
    atlas_name: Annotated[
        str | None, Option(help="What the atlas is called.", show_default="its file's name")
    ] = None,
    region_table: Annotated[
        Path | None, Option(help="Table of the regions' numbers and names.")
    ] = None,
    space: Annotated[str | None, Option(help="The BIDS space that the atlas is in.")] = None,
    pattern: Annotated[str | None, Option(help="Read only images that match this.")] = None,
    denoise: Annotated[
        Denoising | None,
        Option(help="Confounds to remove.", show_default="simple for fMRIPrep, otherwise none"),
    ] = None,
    global_signal: Annotated[
        bool, Option("--global-signal", help="Remove the global signal too.")
    ] = False,
    low_pass: Annotated[float | None, Option(help="Low-pass cutoff in hertz.")] = None,
    repetition_time: Annotated[
        float | None, Option(help="Seconds between volumes.", show_default="sidecar or header")
    ] = None,
) -> ExtractOptions:
    return ExtractOptions(
        atlas,
        atlas_name,
        region_table,
        space,
        pattern,
        denoise,
        global_signal,
        low_pass,
        repetition_time,
    )


@app.command()
@option_groups(options=extract_options)
def extract(
    images: Annotated[Path, Argument(help="Folder of preprocessed NIfTI images, or one image.")],
    out: Annotated[Path, Option(help="New folder for the time series.")],
    options: ExtractOptions,
) -> None:
    """Turn preprocessed images into region time series."""
    from fedbold_common.data import extraction
    from fedbold_common.table_output import print_table

    with progress_bars() as progress:
        runs = extraction.extract(images, out, options, progress)
    print_table(
        ["File", "Time points", "Censored", "Empty regions", "Denoising"],
        [
            [
                *map(
                    str,
                    (
                        run.file.name,
                        run.time_points,
                        run.censored_points,
                        run.empty_regions,
                        run.denoising,
                    ),
                )
            ]
            for run in runs
        ],
    )
    tell(f"Wrote {out}. Look it over with `site-client check`.")
