"""The `site-client` program."""

import logging

from fedbold_client.commands import (
    adapt,
    audit,
    check,
    consent,
    enrolment,
    evaluate,
    extract,
    federation,
    reconcile,
    sharing,
    train,
    trust,
)
from fedbold_common.cli import program, run, tell

app = program(
    "Train, adapt and apply fMRI classifiers. Scans stay at this site.",
    trust.app,
    check.app,
    extract.app,
    adapt.app,
    evaluate.app,
    train.app,
    audit.app,
    enrolment.app,
    federation.app,
    consent.app,
    reconcile.app,
    sharing.app,
)


class _Telling(logging.Handler):
    """Looks standard error up each time, since a progress bar swaps it."""

    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


def main() -> None:
    # The readers log what they chose for the user, such as a table's column of ids.
    choices = logging.getLogger("fedbold_common.data")
    choices.addHandler(_Telling())
    choices.setLevel(logging.INFO)
    run(app)
