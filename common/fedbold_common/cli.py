"""What the three programs share: options, output and the handling of users' mistakes."""

import atexit
import errno
import functools
import gc
import inspect
import json
import logging
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import click
import typer
import typer.core
from platformdirs import user_data_path

from fedbold_common.encoder_names import BUILT_IN_ENCODERS
from fedbold_common.errors import FedboldError
from fedbold_common.help_topics import CommandWithTopics
from fedbold_common.progress import Progress

HomeOption = Annotated[
    Path | None,
    typer.Option(
        "--home",
        envvar="FEDBOLD_HOME",
        help="Folder for this party's keys and state.",
        show_default="the platform's data folder",
    ),
]
DeviceOption = Annotated[
    str, typer.Option("--device", help="auto (a working GPU where it helps), cpu, cuda or cuda:N.")
]
SeedOption = Annotated[
    int, typer.Option("--seed", min=0, max=2**31, help="Seeds everything but privacy noise.")
]


EncoderOption = Annotated[
    str | None,
    typer.Option(
        help=f"{', '.join(BUILT_IN_ENCODERS)}, or an allowed plug-in.",
        show_default=next(iter(BUILT_IN_ENCODERS)),
    ),
]


class RecipeChoice(StrEnum):
    default = "default"
    paper = "paper"


DataArgument = Annotated[Path, typer.Argument(metavar="DATA", help="Folder of region time series.")]
IntendedUseOption = Annotated[
    str | None, typer.Option(help="For the card: what the model is for, and what it is not.")
]
PopulationOption = Annotated[
    str | None, typer.Option(help="For the card: who the subjects are, such as their ages.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def home_folder(home: Path | None, party: str) -> Path:
    """The folder that `--home` names. `party` is "site" or "coordinator"."""
    return home or user_data_path("fedbold") / party


_OPTIONS_NAMED_OTHERWISE = {
    "parent": "--from",
    "seek_encoder=False": "--from none",
    "private=False": "--no-privacy",
}


def with_option_names(message: str, options: Collection[str]) -> str:
    """Turn each `parameter` or `parameter=value` of a library's message into one of `options`."""

    def as_option(match: re.Match[str]) -> str:
        if (other := _OPTIONS_NAMED_OTHERWISE.get(match[1])) and other.split()[0] in options:
            return other
        name, _, value = match[1].partition("=")
        option = "--" + name.replace("_", "-")
        if option not in options:
            return match[0]
        return option if value in ("", "True") else f"{option} {value}"

    return re.sub(r"`(\w+(?:=[\w.]+)?)`", as_option, message)


class _Command(CommandWithTopics):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FedboldError as error:
            options = {option for each in self.params for option in each.opts}
            error.args = (with_option_names(str(error), options),)
            raise


def program(summary: str, *command_groups: typer.Typer) -> typer.Typer:
    # Otherwise this Typer escapes plain help for Rich, and prints `\[required]`.
    typer.core.HAS_RICH = False
    app = typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        # Rich tracebacks can print local variables, which hold patient data.
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )

    def print_version(asked: bool) -> None:
        if asked:
            from importlib.metadata import version

            print(version("fedbold"))
            raise typer.Exit

    @app.callback()
    def options(
        version: Annotated[
            bool,
            typer.Option("--version", callback=print_version, help="Print the version and exit."),
        ] = False,
    ) -> None: ...

    for group in command_groups:
        for command in group.registered_commands:
            command.cls = _Command
        app.add_typer(group)
    return app


class _Teller(logging.Handler):
    """Looks up standard error for each message, since progress bars replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


_OUT_OF_MEMORY = (
    "Error: Ran out of memory. Give fewer subjects at a time, or use a machine with more memory. "
    "If a GPU ran out, add --device cpu."
)


def run(app: typer.Typer) -> None:
    """Run a program, turning a user's mistake into one message and exit code 1."""
    notes = logging.getLogger("fedbold")
    notes.setLevel(logging.INFO)
    notes.addHandler(_Teller())
    # Python's last collection of garbage would add a fifth to a short command.
    atexit.register(gc.freeze)
    try:
        app()
    except MemoryError:
        sys.exit(_OUT_OF_MEMORY)
    except RuntimeError as error:
        # torch has no MemoryError: its CPU and CUDA allocators raise this, in these words.
        if not re.search("can't allocate memory|out of memory", str(error)):
            raise
        sys.exit(_OUT_OF_MEMORY)
    except FedboldError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        if error.filename is None:
            sys.exit(f"Error: {error}")
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = "Free some space there" if full else "Check the path and who may use it"
        sys.exit(f"Error: {error.filename}: {error.strerror}. {remedy}.")


def option_groups(**builders: Callable[..., Any]) -> Callable[[Callable[..., None]], Any]:
    """Replace each named parameter of a command by the options of the function that builds it."""

    def decorate(command: Callable[..., None]) -> Any:
        groups = {name: inspect.signature(build).parameters for name, build in builders.items()}

        @functools.wraps(command)
        def expanded(**options: Any) -> None:
            # Groups may share an option, as scans and labels do `id_column`.
            given = {option: options.pop(option) for option in set().union(*groups.values())}
            built = {
                name: builders[name](**{option: given[option] for option in group})
                for name, group in groups.items()
            }
            command(**options, **built)

        members = {
            member.name: member.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for name, parameter in inspect.signature(command).parameters.items()
            for member in groups.get(name, {name: parameter}).values()
        }
        parameters = list(members.values())
        vars(expanded)["__signature__"] = inspect.Signature(parameters)
        expanded.__annotations__ = {each.name: each.annotation for each in parameters}
        return expanded

    return decorate


def tell(message: str) -> None:
    """Write a message to standard error. Results go to standard output."""
    print(message, file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Draw one bar for each stage, on standard error."""
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        redirect_stdout=False,
    )
    tasks: dict[str, progress.TaskID] = {}

    def advance(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage)
        bars.update(tasks[stage], completed=done, total=total)

    with bars:
        yield advance
