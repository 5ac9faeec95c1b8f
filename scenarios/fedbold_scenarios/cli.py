"""The `scenario` program. Each command imports its library itself, so that `--help` stays quick."""

import os
import platform
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from fedbold_common import cli, files
from fedbold_common.cli import (
    DeviceOption,
    EncoderOption,
    JsonOption,
    SeedOption,
    print_json,
    progress_bars,
    tell,
)
from fedbold_common.errors import FedboldError
from fedbold_common.table_output import print_table
from fedbold_scenarios import public_commands

commands = typer.Typer()


@commands.command()
def demo(
    out: Annotated[
        Path | None, typer.Option(help="A new folder for it.", show_default="a temporary one")
    ] = None,
    encoder: EncoderOption = None,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Show a model improving as sites join: offline, on synthetic scans."""
    from fedbold_common.models.card import DEFAULT_ENCODER
    from fedbold_scenarios.demo import run_demo

    out = out or Path(tempfile.mkdtemp(prefix="fedbold-demo-"))
    with progress_bars() as progress:
        after = run_demo(out, encoder or DEFAULT_ENCODER, seed, device, tell, progress)
    report = out / "run" / "report.html"
    if as_json:
        print_json({"synthetic": True, "report": str(report), **after})
        return
    print_table(
        ("The model, adapted to the target", "AUC", "Balanced accuracy"),
        [
            (each["step"], f"{each['auc']:.2f}", f"{each['balanced_accuracy']:.2f}")
            for each in after["versions"]
        ],
    )
    print(f"The data is synthetic, so these figures say nothing of real scans.\nReport: {report}")


@commands.command()
def run(
    study: Annotated[
        str, typer.Argument(metavar="NAME_OR_TOML", help="A built-in study, or your own file.")
    ],
    out: Annotated[Path, typer.Option(help="Folder for the results. Give it again to resume.")],
    data: Annotated[
        Path | None,
        typer.Option(
            help="Folder of site folders, with phenotypes.csv.", show_default="fetch ABIDE"
        ),
    ] = None,
    folder: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=DIR", help="Where the sites written as NAME:SITE are."),
    ] = None,
    method: Annotated[list[str] | None, typer.Option(help="Run only this method.")] = None,
    check: Annotated[
        list[str] | None, typer.Option(help="Run only this of the study's checks, or none.")
    ] = None,
    target: Annotated[list[str] | None, typer.Option(help="Run only this target's tasks.")] = None,
    group: Annotated[list[str] | None, typer.Option(help="Run only this group of tasks.")] = None,
    seed: Annotated[
        list[int] | None, typer.Option(min=0, max=2**31, help="Use this seed, not the study's.")
    ] = None,
    cache: Annotated[
        Path | None,
        typer.Option(help="Folder of finished work for studies to share.", show_default="OUT/work"),
    ] = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Run a study, and write results.csv and report.html.

    --folder, --method, --check, --target, --group and --seed may each be given several times.
    """
    from fedbold_scenarios.studies.report import check_tables, means_table
    from fedbold_scenarios.studies.runner import StudyOptions, run_study
    from fedbold_scenarios.studies.study import load_study

    chosen = load_study(study).narrowed(method or (), seed or (), check or (), group or ())
    options = StudyOptions(dict(map(_named_folder, folder or ())), target or (), cache, device)
    with progress_bars() as progress:
        summary = run_study(chosen, data, out, options, progress)
    _tell_about(summary)
    if as_json:
        print_json(summary)
    else:
        print_table(*means_table(summary))
        for name, table in check_tables(summary).items():
            print(f"\nCheck: {name}")
            print_table(*table)
    tell(f"Wrote {out / 'results.csv'} and {out / 'report.html'}.")


@commands.command("list")
def list_studies(
    show: Annotated[
        str | None, typer.Option(metavar="NAME", help="Print this study's file, to copy and edit.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the built-in studies."""
    from fedbold_scenarios.studies import study_path, titles

    if show:
        print(study_path(show).read_text(encoding="utf-8"), end="")
    elif as_json:
        print_json([{"name": name, "title": title} for name, title in titles().items()])
    else:
        print_table(("Study", "What it does"), list(titles().items()))


def _named_folder(given: str) -> tuple[str, Path]:
    name, _, path = given.partition("=")
    if not name or not path:
        raise FedboldError(f"--folder is {given!r}. Write it as NAME=DIR, such as cpac=abide/cpac.")
    return name, Path(path).expanduser()


def _tell_about(summary: dict[str, Any]) -> None:
    for site in summary["sites"]:
        for exclusion in site["exclusions"]:
            tell(f"Excluded {exclusion['subject']} of {site['site']}: {exclusion['reason']}")
        for subject in site["unscored"]:
            tell(f"Not scored: {subject} of {site['site']} has no label.")
        for warning in site["warnings"]:
            tell(f"Warning for {site['site']}: {warning}")
    for note in summary["notes"]:
        tell(note)
    if summary["synthetic"]:
        tell("This study's data is synthetic: it simulates its own sites, and reads no --data.")


@commands.command()
def bench(
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PART",
            help="commands, large, growth, compare, extract, report, sharing, epochs, sparse, "
            "rounds, study or faults. Repeat it for more.",
            show_default="commands, large, growth and epochs",
        ),
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(exists=True, help="A real site's AAL .1D files, for the `commands` part."),
    ] = None,
    against: Annotated[
        Path | None,
        typer.Option(exists=True, help="A checkout of another version, for the `large` part."),
    ] = None,
    subjects: Annotated[
        int | None, typer.Option(min=2, max=2000, help="At each site.", show_default="the part's")
    ] = None,
    regions: Annotated[int | None, typer.Option(min=8, max=1200, show_default="the part's")] = None,
    sites: Annotated[int, typer.Option(min=3, max=256, help="For the `study` part.")] = 3,
    simulated: Annotated[
        bool, typer.Option("--simulated", help="Run that study's sites in turn in this process.")
    ] = False,
    rounds: Annotated[int, typer.Option(min=1, max=1000, help="For the `rounds` part.")] = 10,
    faults: Annotated[int, typer.Option(min=1, max=10_000, help="For the `faults` part.")] = 100,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Measure time, memory, traffic and recovery from faults. With --device cuda, check the GPU."""
    from fedbold_common.protocol.processes import interrupt_on_terminate
    from fedbold_scenarios.bench import BenchOptions, run_bench

    interrupt_on_terminate()
    with progress_bars() as progress:
        sizes = subjects, regions, sites, rounds, faults
        options = BenchOptions(*sizes, simulated, data, against, seed, device, progress)
        figures = run_bench(only or (), options)
    machine = f"{platform.platform()}, {os.cpu_count()} cores"
    if as_json:
        entries = [{"part": part, **asdict(figure)} for part, figure in figures]
        print_json({"machine": machine, "figures": entries})
    else:
        real = f", but `check`, `adapt`, `predict` and nilearn read {data.name}" if data else ""
        print(f"Machine: {machine}\nThe scans are synthetic{real}.\n")
        header = ["Part", "Figure", "Value", "Peak GB", "Goal, at most", "Met", "Note"]
        print_table(header, [[part, *figure.cells()] for part, figure in figures])
    if device.startswith("cuda"):
        tell("To report on this GPU, send all of the above and the output of `nvidia-smi`.")
    if any(figure.is_failure for _, figure in figures):
        raise typer.Exit(1)


@commands.command()
def atlas_table(
    images: Annotated[Path, typer.Argument(help="Folder of the known atlases' label images.")],
    out: Annotated[Path, typer.Option(help="New file for the table, such as pieces.csv.gz.")],
) -> None:
    """Compute the table that holds the known atlases' overlaps and centroids."""
    from fedbold_scenarios.atlas_table import piece_table

    files.require_new(out)
    files.write_bytes(out, piece_table(images))
    tell(f"Wrote {out}.")


app = cli.program("Rehearse multi-site studies on one machine.", commands, public_commands.app)


def main() -> None:
    cli.run(app)
