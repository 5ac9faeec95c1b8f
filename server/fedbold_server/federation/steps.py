"""A run's steps at the coordinator: the job of each, and the model that each stage ends in."""

import contextvars
import math
from collections.abc import Callable

from fedbold_common.arrays import Arrays
from fedbold_common.errors import FedboldError
from fedbold_common.learning.jobs import Job, make_job
from fedbold_common.learning.validation import SiteResult, subjects_at, validated
from fedbold_common.models.card import Description
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import epsilon_of, mu_squared_of
from fedbold_common.privacy.terms import PrivacyTerms
from fedbold_common.protocol.plan import Step
from fedbold_server.federation.runs import FederatedRun, Position


class Steps:
    """`publish` takes a model and a name, and must bear being called twice with them."""

    def __init__(
        self, run: FederatedRun, publish: Callable[[Model, str], object], device: str = "cpu"
    ) -> None:
        self.run = run
        self._publish = publish
        self._device = device
        # Flower calls from threads of its own, which would not know the plug-ins allowed here.
        self._context = contextvars.copy_context()

    def left(self) -> list[Step]:
        """The steps that have not finished, less those of sites that were let go."""
        dropped = self.run.dropped_sites()
        steps = self.run.plan.steps[self.run.position().step :]
        return [step for step in steps if not any(peer.name in dropped for peer in step.peers)]

    def parent(self, step: Step) -> Model | None:
        if step.parent_name is None:
            return None
        return Model.load(
            self.run.stage_path(step.follows) if step.follows else self.run.parent_path
        )

    def job(self, step: Step) -> Job:
        parent = self.parent(step)
        task = step.task_from(parent)
        return self._context.run(make_job, task, step.contributors, parent, self._device)

    def finish(self, step: Step, job: Job, state: Arrays) -> None:
        """Keep a step's result, and publish it unless it is one site's validation."""
        if step.task.kind == "evaluate":
            self.run.step_result(step).save(state)
        else:
            self._keep(step, self._described(step, self._context.run(job.result, state)))
        self.run.save_position(Position(step.index + 1, 0, state))

    def conclude(self) -> Model:
        """The run's model, once no step is left."""
        last = self.run.plan.steps[-1]
        if last.task.kind == "evaluate" and (parent := self.parent(last)):
            model = validated(parent, last.task.privacy, self.validation())
            if last.follows and model is not parent:
                model = Model(model.card.revised(privacy=self._study_terms(parent)), model.weights)
            self._keep(last, model)
        return Model.load(self.run.model_path)

    def _study_terms(self, trained: Model) -> PrivacyTerms | None:
        """Within one plan, nobody both trains and validates, so those two costs do not add.

        Whoever validates may have pretrained, in this plan or in an encoder from outside it.
        """
        if (terms := trained.card.privacy) is None:
            return None
        plan = self.run.plan
        start = self.parent(plan.steps[0])
        inherited = mu_squared_of(start.card.privacy) if start and start.card.privacy else 0.0
        validating = inherited + max(
            sum(each.mu_squared for each in plan.on_same_subjects(step, step.peers[0].name))
            for step in plan.steps
            if step.task.kind == "evaluate"
        )
        if validating <= mu_squared_of(terms):
            return terms
        return terms.model_copy(update={"epsilon": epsilon_of(validating, terms.delta)})

    def validation(self) -> list[SiteResult]:
        """Of each site that has validated."""
        results = []
        for step in self.run.plan.steps:
            if (state := self.run.step_result(step).load()) and (parent := self.parent(step)):
                (site,) = step.contributors
                held_out = self.run.plan.holds_out(site.name)
                results.append(
                    SiteResult(site, "held out" if held_out else subjects_at(site, parent), state)
                )
        return results

    def _keep(self, step: Step, model: Model) -> None:
        path = self.run.stage_path(step.stage)
        model.save(path)
        if name := step.stage.publish_as:
            try:
                self._publish(model, name)
            except FedboldError as error:
                raise FedboldError(f"{error} The finished model is {path}.") from error

    def _described(self, step: Step, model: Model) -> Model:
        """The coordinator's words go on the card, and else those that the sites agree on."""
        plan, stated = self.run.plan, self.run.stated_by_sites()
        theirs = [stated.get(peer.name, Description()) for peer in step.peers]
        changes = _in_common(theirs).stated() | plan.description.stated()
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
