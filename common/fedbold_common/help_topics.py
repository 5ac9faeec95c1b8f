"""`--help` by topic. An option stands under the same heading in all three programs."""

import click
from typer.core import TyperArgument, TyperCommand
from typer.utils import get_params_from_function

MAIN = "Main options"
"""Holds the required options, and those that no topic names."""

_TOPICS = {
    "Known diagnoses": "labels label-column positive negative id-column",
    "Head motion and other confounds": "adjust motion-table motion-column max-fd table",
    "Scanners": "scanner-column one-scanner",
    "Decisions": (
        "false-positive-rate expected-auc alpha beta false-positive-cost false-negative-cost "
        "defer-cost"
    ),
    "Who does what": "",
    "For a study's table": "",
    "Privacy": "epsilon validation-epsilon delta colluding-sites no-privacy",
    "For the card": "intended-use population data-terms",
    "Method": "encoder recipe rounds epochs seed",
    "Denoising": "denoise global-signal high-pass low-pass fd-threshold dummy-scans",
    "Atlas": "atlas atlas-image atlas-name region-table regions space columns fill-absent",
    "Choosing and reading scans": (
        "participant-label task session variant pattern exclude min-time-points max-lost-regions "
        "rows variable repetition-time preprocessing"
    ),
    "General": "yes wait plan-only plugin cache jobs device home json help",
}
_TOPIC_OF = {f"--{name}": topic for topic, names in _TOPICS.items() for name in names.split()}
_FEW_OPTIONS = 6


class CommandWithTopics(TyperCommand):
    """Where an option's usual topic does not fit a command, `rich_help_panel` picks another."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        parameters = self.get_params(ctx)
        # Under Click 8.5, this Typer drops the help of an argument while it builds the command.
        declared = get_params_from_function(self.callback) if self.callback else {}
        for parameter in parameters:
            if isinstance(parameter, TyperArgument) and parameter.name in declared:
                parameter.help = getattr(declared[parameter.name].default, "help", None)
        sections: dict[str, list[tuple[str, str]]] = {
            heading: [] for heading in ("Arguments", MAIN, *_TOPICS)
        }
        for parameter in sorted(parameters, key=_place):
            if record := parameter.get_help_record(ctx):
                sections[_heading(parameter, len(parameters) <= _FEW_OPTIONS)].append(record)
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


def _place(parameter: click.Parameter) -> int:
    """Required options come first as declared, and a topic's follow in the table's order."""
    name = parameter.opts[0]
    return list(_TOPIC_OF).index(name) if name in _TOPIC_OF and not parameter.required else -1


def _heading(parameter: click.Parameter, short_list: bool) -> str:
    if isinstance(parameter, click.Argument):
        return "Arguments"
    topic = vars(parameter).get("rich_help_panel") or _TOPIC_OF.get(parameter.opts[0], MAIN)
    return MAIN if parameter.required or (short_list and topic != "General") else topic
