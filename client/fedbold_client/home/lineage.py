"""Which models came of a site's releases, going by their cards."""

from collections.abc import Iterable
from dataclasses import dataclass

from fedbold_client.home.site_home import SiteHome
from fedbold_client.trust import SignedCard
from fedbold_common import files
from fedbold_common.models.card import Ancestor, Card, Contributor
from fedbold_common.models.model_file import Model, ancestry_of
from fedbold_common.protocol.plan import Plan, Turn


@dataclass(frozen=True)
class Known:
    """A version in the registry, or a file with no `name`. `steps` are its ancestors, then itself.

    A version that was withdrawn before this site read it has no card, and no steps.
    """

    name: str
    label: str
    standing: str
    sha256: str
    card: Card | None = None
    steps: tuple[Ancestor, ...] = ()

    @property
    def hashes(self) -> set[str]:
        weights = (each.weights_sha256 for each in self.steps)
        return {self.sha256, *filter(None, weights), *(self.card.lineage if self.card else ())}


@dataclass(frozen=True)
class Outcome:
    """A model that came of a release, and how. It is not `sure` if only its name says so."""

    model: Known
    relation: str
    sure: bool = True

    def __str__(self) -> str:
        doubt = "" if self.sure else ", going by its name and sites"
        return f"{self.model.label} ({self.model.standing}): {self.relation}{doubt}"


_WRITTEN = "written"
ITSELF, DESCENDANT, FIGURES = "made from it", "a descendant", "only its card's figures"


class Lineage:
    """The registry, as far as it can be read, the home's own files, and a model `at_hand`."""

    def __init__(self, home: SiteHome, at_hand: Model | None = None) -> None:
        registry = home.registry
        self.location: str | None = None
        self.models: list[Known] = []
        if registry.is_pinned:
            cards = {each.sha256: each for each in registry.cards()[0]}
            memory = registry.remembered()
            self.location = memory.location
            # A card outlives its registry, and a first release's withdrawals had no number.
            unlisted = {sha256: each.name for sha256, each in (memory.withdrawn | cards).items()}
            rows = []
            for name in sorted(memory.catalogue.history):
                for number, _, sha256, standing in memory.catalogue.history_rows(name):
                    rows.append((name, f"{name}@{number}", standing, sha256))
                    unlisted.pop(sha256, None)
            rows += [(name, name, "no longer listed", sha256) for sha256, name in unlisted.items()]
            for name, label, standing, sha256 in rows:
                signed = cards.get(sha256)
                card = signed.card if signed else None
                steps = ancestry_of(signed.card, sha256, signed.weights_sha256) if signed else ()
                standing = "withdrawn" if sha256 in memory.withdrawn else standing
                self.models.append(Known(name, label, standing, sha256, card, steps))
        left = home.log.read().releases("noised", "unnoised")
        paths = sorted((home.path / _WRITTEN).glob("*.json"))
        written = [SignedCard.load(path) for path in paths if path.stem in left]
        for file in [*written, *([_card_of(at_hand)] if at_hand else [])]:
            if all(each.sha256 != file.sha256 or not each.card for each in self.models):
                steps = ancestry_of(file.card, file.sha256, file.weights_sha256)
                label = f"model file {file.sha256[:12]}"
                self.models.append(Known("", label, "unpublished", file.sha256, file.card, steps))

    def step(self, sha256: str) -> Ancestor | None:
        """Return what any card says of the model with this hash, preferring its own."""
        steps = [each for model in self.models for each in model.steps if each.sha256 == sha256]
        return max(steps, key=lambda each: bool(each.weights_sha256), default=None)

    def of_hashes(self, hashes: Iterable[str], sure: bool = True) -> list[Outcome]:
        """Return these models, their copies and their descendants."""
        origins = set(hashes)
        origins |= {step.weights_sha256 or "" for step in filter(None, map(self.step, origins))}
        reached, count = set(origins), 0
        # Version 1 of the card named only its parent.
        while count != len(reached):
            count = len(reached)
            reached |= {own for each in self.models if each.hashes & reached for own in _own(each)}
        return [
            Outcome(each, ITSELF if _own(each) & origins else DESCENDANT, sure)
            for each in self.models
            if each.hashes & reached
        ]

    def of_turn(
        self, plan: Plan, turn: Turn, site: Contributor, plans: list[Plan]
    ) -> list[Outcome]:
        """Return what came of one stage. `plans` are all that the site knows, oldest first."""
        name, kind = turn.stage.publish_as, turn.task.makes
        if turn.task.validates:
            return [
                Outcome(each, FIGURES, each.card is not None and each.card.plan == plan.sha256)
                for each in self.models
                if each.name == name and _may_report(each.card, plan, turn, site)
            ]
        ours = {plan.sha256}
        for later in plans:
            ours |= {later.sha256} if later.continues and later.continues.plan in ours else set()
        steps = [step for each in self.models for step in each.steps if step.kind == kind]
        found = self.of_hashes(step.sha256 for step in steps if step.plan in ours)
        if found or not name:
            return found
        # Where no card names the plan, every version that fits is given.
        others = {each.sha256 for each in self.models if each.name not in (name, "")}
        others -= {each.sha256 for each in self.models if each.name == name}
        known = {each.sha256 for each in plans} | (set() if plan.is_migrated else {None})
        fitting = {
            step.sha256
            for step in steps
            if step.plan not in known and set(step.sites) >= set(turn.contributors)
        }
        unread = {each.sha256 for each in self.models if each.name == name and not each.card}
        return self.of_hashes((fitting - others) | unread, sure=False)


def keep_card(home: SiteHome, model: Model) -> None:
    """Keep the card of a file that is written here, which may never reach the registry."""
    _card_of(model).save(files.private_folder(home.path / _WRITTEN) / f"{model.sha256}.json")


def _card_of(model: Model) -> SignedCard:
    weights = model.weights_sha256
    return SignedCard(name="file", sha256=model.sha256, weights_sha256=weights, card=model.card)


def _own(model: Known) -> set[str]:
    return {model.sha256, *filter(None, [each.weights_sha256 for each in model.steps[-1:]])}


def _may_report(card: Card | None, plan: Plan, turn: Turn, site: Contributor) -> bool:
    if card is None:
        return True
    if (validation := card.validation) is None:
        return False
    sites = [*validation.sites, *(each.site for each in validation.by_site)]
    return site in sites and (turn.follows is None or card.plan in (None, plan.sha256))
