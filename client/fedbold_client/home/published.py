"""The releases that signed cards ascribe to a site, and which of them its ledger lacks.

A backup holds the ledger and the log together, so only what lies outside can show that it is old.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fedbold_client.home.ledger_format import Debit
from fedbold_client.trust import SignedCard
from fedbold_common.encoder_names import BUILT_IN_ENCODERS
from fedbold_common.models.card import Ancestor, Contributor
from fedbold_common.models.model_file import ancestry_of
from fedbold_common.privacy.accounting import DEFAULT_DELTA, epsilon_of, mu_squared_of

_TASKS = {"encoder": "pretrain", "source": "train"}
_WORDS = {"pretrain": "pretraining", "train": "training", "evaluate": "validation"}
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class PublishedRelease:
    """One task behind the model `name`. `hashes` are those of its result and of each copy.

    `mu_squared` is infinite without noise. If it is not `exact`, it is the most that was spent.
    """

    task: str
    name: str
    mu_squared: float
    hashes: tuple[str, ...]
    exact: bool = True

    def __str__(self) -> str:
        epsilon = epsilon_of(self.mu_squared, DEFAULT_DELTA)
        cost = f"epsilon {epsilon:.3g}" if math.isfinite(epsilon) else "no noise"
        return f"{_WORDS[self.task]} for {self.name!r} ({cost})"

    def is_paid_by(self, mu_squared: float) -> bool:
        return not self.exact or math.isclose(mu_squared, self.mu_squared, rel_tol=_TOLERANCE)


def published_releases(cards: Sequence[SignedCard], site: Contributor) -> list[PublishedRelease]:
    """Each release once, however many copies and descendants state it."""
    by_hash = {each.sha256: each for each in cards}
    found: list[PublishedRelease] = []
    validations: dict[object, PublishedRelease] = {}
    for signed in cards:
        for release in _models(signed, by_hash, site):
            same = [each for each in found if set(each.hashes) & set(release.hashes)]
            found = [each for each in found if each not in same]
            # A validated copy states more than its training cost.
            original = min([*same, release], key=lambda each: each.mu_squared)
            hashes = (each for copy in (original, *same, release) for each in copy.hashes)
            found.append(replace(original, hashes=tuple(dict.fromkeys(hashes))))
        if validation := _validation(signed, site):
            key = signed.weights_sha256, signed.card.validation
            copies = validations[key].hashes if key in validations else ()
            validations[key] = replace(validation, hashes=(*copies, signed.sha256))
    return [*found, *validations.values()]


def _validation(signed: SignedCard, site: Contributor) -> PublishedRelease | None:
    card, validation = signed.card, signed.card.validation
    if not (validation and validation.privacy and _names(validation.sites, site)):
        return None
    cost = mu_squared_of(validation.privacy)
    held_out = _names(
        [each.site for each in validation.by_site if each.subjects == "held out"], site
    )
    copies = (each for each in card.ancestors if _is_copy(_as_ancestor(signed), each))
    if card.steps:
        copies = (each for each in copies if each.weights_sha256)
    trained = next((each.privacy for each in copies), None)
    if held_out and trained and card.privacy:
        # Other people trained the model, so validation cost at most what it added to the card.
        cost = min(cost, mu_squared_of(card.privacy) - mu_squared_of(trained))
    if cost < 1e-9:
        return None
    return PublishedRelease("evaluate", signed.name, cost, (signed.sha256,), exact=not held_out)


def _models(
    signed: SignedCard, by_hash: dict[str, SignedCard], site: Contributor
) -> Iterator[PublishedRelease]:
    """The site's part in a model and in its ancestors."""
    card, exact = signed.card, signed.card.encoder in BUILT_IN_ENCODERS
    ancestors = card.ancestors
    if card.parent and card.parent not in {each.sha256 for each in ancestors}:
        # Version 1 of the card gave only its parent's hash.
        parent = by_hash.get(card.parent)
        ancestors = (_as_ancestor(parent), *ancestors) if parent else ancestors
        exact = exact and parent is not None
    generations: list[list[Ancestor]] = []
    for model in (*ancestors, _as_ancestor(signed)):
        last = generations[-1][-1] if generations else None
        if last and _is_copy(model, last):
            generations[-1].append(model)
        else:
            generations.append([model])
    inherited = 0.0
    for copies in generations:
        first, last = copies[0], copies[-1]
        if _names(first.sites, site) and first.kind in _TASKS and not _is_public(first):
            cost = mu_squared_of(first.privacy) - inherited if first.privacy else math.inf
            hashes = [each.sha256 for each in copies]
            hashes += [last.weights_sha256] if last.weights_sha256 else []
            name = by_hash.get(first.sha256, signed).name
            yield PublishedRelease(_TASKS[first.kind], name, max(cost, 0), tuple(hashes), exact)
        inherited = mu_squared_of(last.privacy) if last.privacy else 0.0


def _is_copy(model: Ancestor, earlier: Ancestor) -> bool:
    """The same sites can also continue from their own model, which changes its weights."""
    same_weights = earlier.weights_sha256 in (None, model.weights_sha256)
    return same_weights and (earlier.kind, earlier.sites) == (model.kind, model.sites)


def _is_public(model: Ancestor) -> bool:
    return model.public_data and model.privacy is None


def _as_ancestor(signed: SignedCard) -> Ancestor:
    return ancestry_of(signed.card, signed.sha256, signed.weights_sha256)[-1]


def _names(sites: Sequence[Contributor], site: Contributor) -> bool:
    """The name counts too, since a site that lost its machine has new keys and the same people."""
    return any(
        each.fingerprint == site.fingerprint or each.name.casefold() == site.name.casefold()
        for each in sites
    )


def undebited(
    releases: Sequence[PublishedRelease], debits: Sequence[Debit], is_unbounded: bool
) -> list[PublishedRelease]:
    """A file is known by its hash. A card names no plan, so a run is known by its task and cost.

    Each debit pays for one release at most.
    """
    hashes: set[tuple[str, str]] = set()
    runs: dict[tuple[str, object], float] = defaultdict(float)
    for place, debit in enumerate(debits):
        word = debit.what.partition(",")[0]
        task, plan = _TASKS.get(word, word), re.match(r"\w+, plan (\w+)", debit.what)
        if debit.sha256 and not plan:
            hashes.add((task, debit.sha256))
        elif debit.mu_squared is not None and not debit.entered:
            # Version 1 kept no hash of a file.
            runs[task, plan[1] if plan else place] += debit.mu_squared
    missing = []
    for release in sorted(releases, key=lambda each: (not each.exact, -each.mu_squared)):
        if any((release.task, each) in hashes for each in release.hashes):
            continue
        paying = [run for run in runs if run[0] == release.task and release.is_paid_by(runs[run])]
        if math.isinf(release.mu_squared):
            missing += [] if is_unbounded else [release]
        elif paying:
            del runs[min(paying, key=runs.__getitem__)]
        else:
            missing.append(release)
    return missing
