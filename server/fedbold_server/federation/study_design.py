"""Choose a study's stages from a forecast, so that none spends a budget and shows nothing."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from fedbold_common.errors import FedboldError
from fedbold_common.learning.cohort_table import COHORT_EPSILON
from fedbold_common.learning.forecast import CohortForecast, ValidationForecast
from fedbold_common.learning.tasks import TrainTask
from fedbold_common.privacy.accounting import privacy_terms
from fedbold_common.protocol.forecast import describe_forecast, forecast_stage
from fedbold_common.protocol.plan import HELD_OUT_ONE_IN, Plan, Stage, new_plan
from fedbold_server.federation.planning import Roles, plan_study, validation_terms
from fedbold_server.home import CoordinatorHome

_ASSUMED_SUBJECTS = 100


@dataclass(frozen=True)
class SiteSizes:
    """Each site's number of labelled subjects. They stay with the coordinator, out of the plan."""

    given: dict[str | None, int]
    """The key None stands for every site that is not named."""

    @classmethod
    def stated(cls, text: str | None, sites: Sequence[str]) -> Self:
        """Read `NYU=175,UM=110`, where a number alone stands for every other site."""
        given: dict[str | None, int] = {}
        for part in (text or "").replace(",", " ").split():
            found = re.fullmatch(r"(?:(.+)=)?([1-9][0-9]{0,5})", part)
            if not found or found[1] not in (None, *sites) or found[1] in given:
                raise FedboldError(
                    f"`subjects` has {part!r}. Give one number for all sites, or each site's once, "
                    f"as in NYU=175,UM=110. The enrolled sites are {', '.join(sites) or 'none'}."
                )
            given[found[1]] = int(found[2])
        return cls(given)

    def of(self, plan: Plan) -> dict[str, int]:
        usual = self.given.get(None, _ASSUMED_SUBJECTS)
        return {name: self.given.get(name, usual) for name in plan.names}

    def forecast(self, plan: Plan) -> list[str]:
        """Return the plan's forecast, and what it had to assume."""
        lines = describe_forecast(plan, self.of(plan))
        labelled = filter(plan.needs_labels_of, plan.names)
        assumed = [name for name in labelled if not self.given.keys() & {name, None}]
        if lines and assumed:
            lines.append(
                f"This ASSUMES {_ASSUMED_SUBJECTS} labelled subjects at each of "
                f"{', '.join(assumed)}. State the sizes, as in --subjects {assumed[0]}=120."
            )
        return lines


@dataclass(frozen=True)
class Choices:
    """What the coordinator asked for. A stage that was asked for stays, whatever its forecast."""

    validation_epsilon: float | None = None
    cohort_epsilon: float | None = None
    """Zero leaves the cohort's table out."""
    named_validators: bool = False
    named_pretrainers: bool = False


def design_study(
    home: CoordinatorHome,
    name: str,
    roles: Roles,
    training: TrainTask,
    sizes: SiteSizes,
    choices: Choices,
    tell: Callable[[str], None],
) -> tuple[Stage, ...]:
    """Plan every stage that can show something, and `tell` why any other is left out."""
    terms = training.privacy
    validation = validation_terms(choices.validation_epsilon, terms.delta)
    cohort = None
    if choices.cohort_epsilon != 0:
        epsilon = choices.cohort_epsilon or min(COHORT_EPSILON, terms.epsilon / 2)
        cohort = privacy_terms(epsilon, terms.delta, terms.colluding_sites)

    def drafted(stages: Sequence[Stage]) -> Plan:
        return new_plan(stages, home.members.peers(sorted({n for s in stages for n in s.sites})))

    plan = drafted(plan_study(name, roles, training, validation, cohort))
    found = forecast_stage(plan, plan.stages[-1], sizes.of(plan))
    is_asked_for = choices.named_validators or choices.validation_epsilon is not None
    if isinstance(found, ValidationForecast) and not (found.shows_something or is_asked_for):
        whom = f"at {', '.join(roles.validation)}"
        if plan.holds_out(roles.validation[0]):
            whom = f"on one subject in {HELD_OUT_ONE_IN} {whom}"
        tell(
            f"Validation {whom} is left out, and those subjects train instead: {found} The model "
            "will not be validated until a larger site answers `coordinator evaluate`. To validate "
            "all the same, give --validate-at or --validation-epsilon."
        )
        roles = _without_validation(roles, choices.named_pretrainers)
        plan = drafted(plan_study(name, roles, training, validation, cohort))

    found = forecast_stage(plan, plan.stages[0], sizes.of(plan))
    if isinstance(found, CohortForecast) and not (found.shows_something or choices.cohort_epsilon):
        tell(f"The cohort's table is left out: {found} To have it, give --cohort-epsilon.")
        return plan.stages[1:]
    return plan.stages


def _without_validation(roles: Roles, named_pretrainers: bool) -> Roles:
    training = tuple(sorted({*roles.training, *roles.validation}))
    pretraining = roles.pretraining if named_pretrainers else {*roles.pretraining, *training}
    return replace(roles, pretraining=tuple(sorted(pretraining)), training=training, validation=())
