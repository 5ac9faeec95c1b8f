"""A plan's forecast in words, for the coordinator who makes it and for a site that approves it."""

from collections.abc import Mapping

from fedbold_common.learning.forecast import (
    CohortForecast,
    TrainingForecast,
    ValidationForecast,
    forecast_cohort_table,
    forecast_training,
    forecast_validation,
)
from fedbold_common.learning.tasks import CohortTask
from fedbold_common.protocol.plan import HELD_OUT_ONE_IN, Plan, Stage

Forecast = CohortForecast | TrainingForecast | ValidationForecast


def forecast_stage(
    plan: Plan, stage: Stage, sizes: Mapping[str, int], prevalence: float = 0.5
) -> Forecast | None:
    """Forecast from each site's number of labelled subjects. Pretraining has no forecast."""
    task, terms = stage.task, stage.task.privacy
    if terms is None or not task.needs.labels:
        return None
    held_out = 1 / HELD_OUT_ONE_IN if task.validates else 1 - 1 / HELD_OUT_ONE_IN
    used = [sizes[name] * (held_out if plan.holds_out(name) else 1) for name in stage.sites]
    if task.validates:
        return forecast_validation(used, terms, prevalence)
    if task.trains:
        turn = next(each for each in plan.turns if each.stage == stage)
        budget, has_parent = turn.mu_squared, bool(turn.parent_name)
        return forecast_training(sum(used), len(used), terms, budget, has_parent)
    if isinstance(task, CohortTask):
        return forecast_cohort_table(sum(used), len(used), terms)
    return None


def describe_forecast(plan: Plan, sizes: Mapping[str, int], prevalence: float = 0.5) -> list[str]:
    """Return a sentence for each stage that has a forecast."""
    found = [(stage, forecast_stage(plan, stage, sizes, prevalence)) for stage in plan.stages]
    return [f"{stage.task.title.capitalize()}: {each}" for stage, each in found if each]
