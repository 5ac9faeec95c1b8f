"""A run at the coordinator: the job of each turn, and the result that each stage ends in."""

import contextvars
import math
from collections.abc import Callable
from typing import Any

from pydantic_core import to_jsonable_python

from fedbold_common.arrays import Arrays
from fedbold_common.job import Job
from fedbold_common.learning.validation import SiteResult, held_out_at, subjects_at, validated
from fedbold_common.models.card import Description
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import PrivacyTerms, epsilon_of, mu_squared_of
from fedbold_common.protocol.plan import Turn
from fedbold_server.federation.run_store import FederatedRun, Finding, Position


class Execution:
    """`offer` takes a stage's model and its name, and lets the next stage's sites fetch it."""

    def __init__(
        self, run: FederatedRun, offer: Callable[[Model, str], object], device: str = "cpu"
    ) -> None:
        self.run = run
        self._offer = offer
        self._device = device
        # Flower calls from threads of its own, which would not know the plug-ins allowed here.
        self._context = contextvars.copy_context()

    def left(self) -> list[Turn]:
        """Return the turns that have not finished, less those of sites that were let go."""
        dropped, reached = self.run.dropped_sites(), self.run.position().turn

        def is_done(turn: Turn) -> bool:
            if turn.task.validates:
                return self.run.site_result(turn).load() is not None
            return turn.index < reached

        return [
            each
            for each in self.run.plan.turns
            if not (is_done(each) or any(peer.name in dropped for peer in each.peers))
        ]

    def hand_on(self, turn: Turn) -> None:
        """Offer the model that a turn starts from, if an earlier stage made it."""
        if turn.follows and (parent := self.parent(turn)):
            self._offer(parent, str(turn.parent_name))

    def parent(self, turn: Turn) -> Model | None:
        if turn.parent_name is None:
            return None
        return Model.load(
            self.run.stage_path(turn.follows) if turn.follows else self.run.parent_path
        )

    def job(self, turn: Turn) -> Job[Any]:
        return self._context.run(turn.job, self.parent(turn), self._device)

    def finish(self, turn: Turn, job: Job[Any], state: Arrays) -> None:
        """Keep a turn's result."""
        if turn.task.validates:
            self.run.site_result(turn).save(state)
        elif turn.task.makes:
            model = self._described(turn, self._context.run(job.result, state))
            model.save(self.run.stage_path(turn.stage))
        else:
            value = to_jsonable_python(job.result(state), fallback=lambda array: array.tolist())
            Finding(value=value).save(self.run.stage_path(turn.stage))
        later = [each.index for each in self.left() if each.index != turn.index]
        self.run.save_position(Position(min(later, default=len(self.run.plan.turns)), 0, state))

    def conclude(self) -> Model | Finding:
        """Return the last stage's result, once no turn is left."""
        last = self.run.plan.turns[-1]
        if not last.task.makes:
            return Finding.load(self.run.stage_path(last.stage))
        if last.task.validates and last.task.privacy and (parent := self.parent(last)):
            model = validated(parent, last.task.privacy, self.validation())
            if last.follows and model is not parent:
                model = Model(model.card.revised(privacy=self._study_terms(parent)), model.weights)
            model.save(self.run.model_path)
        return Model.load(self.run.model_path)

    def _study_terms(self, trained: Model) -> PrivacyTerms | None:
        """Within one plan, nobody both trains and validates, so those two costs do not add.

        Whoever validates may have pretrained, in this plan or in an encoder from outside it.
        """
        if (terms := trained.card.privacy) is None:
            return None
        plan = self.run.plan
        start = self.parent(plan.first_model_turn)
        inherited = mu_squared_of(start.card.privacy) if start and start.card.privacy else 0.0
        validating = inherited + max(plan.mu_squared_by_group(n)[0] for n in plan.stages[-1].sites)
        if validating <= mu_squared_of(terms):
            return terms
        return terms.model_copy(update={"epsilon": epsilon_of(validating, terms.delta)})

    def validation(self) -> list[SiteResult]:
        """Return the result of each site that has validated."""
        results = []
        for turn in self.run.plan.turns:
            if (state := self.run.site_result(turn).load()) and (parent := self.parent(turn)):
                (site,) = turn.contributors
                whom = held_out_at if self.run.plan.holds_out(site.name) else subjects_at
                results.append(SiteResult(site, whom(site, parent), state))
        return results

    def _described(self, turn: Turn, model: Model) -> Model:
        """The coordinator's words go on the card, and else those that the sites agree on."""
        plan, stated = self.run.plan, self.run.stated_by_sites()
        theirs = [stated.get(peer.name, Description()) for peer in turn.peers]
        changes = _in_common(theirs).stated() | plan.description.stated() | {"plan": plan.sha256}
        if plan.continues:
            changes["sites"] = tuple(
                dict.fromkeys([*plan.continues.contributors, *model.card.sites])
            )
        return Model(model.card.revised(**changes), model.weights)


def _in_common(stated: list[Description]) -> Description:
    times = [each.repetition_time for each in stated if each.repetition_time]
    alike = len(times) == len(stated) and math.isclose(min(times), max(times), rel_tol=0.1)
    pipelines = dict.fromkeys(each.preprocessing for each in stated if each.preprocessing)
    return Description(
        repetition_time=sorted(times)[len(times) // 2] if alike else None,
        preprocessing="; ".join(pipelines)[:500] or None,
    )
