"""The numbers of subjects in a report. Each is noised, so each has its interval."""

from fedbold_common.learning.cohort_table import CohortTable, NoisedCount
from fedbold_common.learning.forecast import forecast_training
from fedbold_common.learning.starting_point import training_budget
from fedbold_common.learning.tasks import CohortTask
from fedbold_common.models.card import Card
from fedbold_server.federation.execution import Execution
from fedbold_server.federation.run_store import FederatedRun, Finding


def cohort_table(run: FederatedRun) -> CohortTable | None:
    for stage in run.plan.stages:
        if isinstance(stage.task, CohortTask):
            return CohortTable.model_validate(Finding.load(run.stage_path(stage)).value)
    return None


def cohort_rows(table: CohortTable) -> list[tuple[str, ...]]:
    """A characteristic is named on its first row only."""
    rows: list[tuple[str, ...]] = []
    last = None
    for row in table.rows:
        title, last = row.characteristic * (row.characteristic != last), row.characteristic
        rows.append((title, row.band, str(row.positive), str(row.negative), str(row.together)))
    return rows


def trained_count(
    execution: Execution, card: Card, table: CohortTable | None
) -> NoisedCount | None:
    """Count the plan's training subjects: by the table, or else by the card's vaguer count."""
    if table:
        return table.rows[0].together
    if execution.run.plan.release == "0.1":
        return None  # Its runs did not keep their parent, on which the count's noise depends.
    for turn in execution.run.plan.turns:
        if turn.task.trains and (terms := turn.task.privacy):
            parent = execution.parent(turn)
            budget, _ = training_budget(terms, parent.card if parent else None)
            found = forecast_training(1, len(turn.peers), terms, budget, parent is not None)
            return NoisedCount(estimate=card.cohort_size, deviation=found.count_deviation)
    return None
