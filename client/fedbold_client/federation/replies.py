"""What a site has answered under one plan. A repeated request gets the same bytes, free."""

from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from fedbold_client.home import SiteHome
from fedbold_client.home.ledger import BudgetError
from fedbold_common.protocol.errors import Refusal, RefusedError
from fedbold_common.protocol.plan import Plan, Turn
from fedbold_common.records import Document, Hex32

_DIGEST_BYTES = 32


class Participation(Document):
    """The cohort behind a stage's replies, the model that it began from, and each round's cost."""

    format_version: int = 3
    cohort: Hex32
    parent: Hex32 | None = None
    mu_squared: dict[int, float] = Field(default_factory=dict)

    @classmethod
    def migrate(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        return {"cohort": fields.get("cohort")} if version == 1 else fields


class SavedReplies:
    def __init__(self, home: SiteHome, plan: Plan) -> None:
        self._ledger, self._plan = home.ledger, plan
        self._site = home.keys.require().name
        self._folder = home.plans.folder(plan)

    def saved(self, turn: Turn, round_index: int, digest: bytes) -> bytes | None:
        """Return the body that this round was answered with, if the request is the same as then."""
        if (paid := self._ledger.paid_for(self._reply_path(turn, round_index))) is None:
            return None
        if paid[0][:_DIGEST_BYTES] != digest:
            raise RefusedError(
                Refusal.OTHER_REQUEST,
                f"Round {round_index + 1} was already answered for another request.",
            )
        return paid[0][_DIGEST_BYTES:]

    def require_same_parent(self, turn: Turn, parent: str | None) -> None:
        """A model can set how a job shares out its budget, so it must not change in mid-stage."""
        if (begun := self._begun(turn)) and begun.parent != parent:
            raise RefusedError(Refusal.OTHER_REQUEST, "This stage began from another model.")

    def cohorts(self) -> set[str]:
        """Return the tag of the cohort that the plan has begun with, if it has begun."""
        return {each.cohort for each in map(self._begun, self._plan.turns_of(self._site)) if each}

    def owed(self, costs: dict[int, float]) -> float:
        """Return the further debit, once the turns with these indices have these costs.

        It is the rise in the plan's cost to the subject for whom that is highest.
        """
        spent = {each.index: self._spent(each) for each in self._plan.turns_of(self._site)}
        cost = partial(self._plan.mu_squared_of, self._site)
        return max(cost(spent | costs) - cost(spent), 0.0)

    def pay(
        self, turn: Turn, round_index: int, content: bytes, mu_squared: float, start: Participation
    ) -> None:
        """Keep a request's digest and its reply, and debit it. Only then may the reply be sent."""
        debit, begun = mu_squared, self._begun(turn) or start
        if turn.task.privacy:
            costs = begun.mu_squared | {round_index: mu_squared}
            begun = begun.model_copy(update={"mu_squared": costs})
        if self._plan.holds_out(self._site):
            debit = self.owed({turn.index: self._spent(turn) + mu_squared})
        begun.save(self._path(turn, "participation.json"))
        what = f"{turn.task.kind}, plan {self._plan.short_hash}, round {round_index + 1}"
        try:
            self._ledger.pay(self._reply_path(turn, round_index), content, what, debit)
        except BudgetError as error:
            raise RefusedError(Refusal.BUDGET, str(error)) from error

    def _spent(self, turn: Turn) -> float:
        begun = self._begun(turn)
        return sum(
            mu_squared
            for round_index, mu_squared in (begun.mu_squared.items() if begun else ())
            if self._ledger.paid_for(self._reply_path(turn, round_index))
        )

    def _begun(self, turn: Turn) -> Participation | None:
        path = self._path(turn, "participation.json")
        return Participation.load(path) if path.exists() else None

    def _reply_path(self, turn: Turn, round_index: int) -> Path:
        return self._path(turn, f"round-{round_index + 1:04d}.reply")

    def _path(self, turn: Turn, name: str) -> Path:
        return self._folder / (f"{turn.task.kind}-{name}" if len(self._plan.stages) > 1 else name)
