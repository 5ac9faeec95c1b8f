"""A plan in plain words, for the operator who decides on it and for their privacy officer."""

from fedbold_client.home import SiteHome
from fedbold_client.home.consent import parent_notice
from fedbold_client.home.plans import ServedCohort, ServedLabels
from fedbold_common.data.atlases import describe as describe_atlas
from fedbold_common.data.cohort import Classes
from fedbold_common.errors import FedboldError
from fedbold_common.models.card import Description
from fedbold_common.models.describe import printable
from fedbold_common.privacy.accounting import PrivacyTerms, epsilon_of, worst_case_auc
from fedbold_common.protocol.forecast import describe_forecast, forecast_stage
from fedbold_common.protocol.peer import Peer
from fedbold_common.protocol.plan import HELD_OUT_ONE_IN, Plan, Turn
from fedbold_common.protocol.visits import APPROVAL_DAYS, describe_visits

Rows = list[tuple[str, str]]


def describe_plan(home: SiteHome, plan: Plan) -> Rows:
    """Headings and their text. The coordinator's words cannot steer the terminal."""
    name = home.keys.require().name
    turns = plan.turns_of(name)
    rows = [("Plan", plan.sha256)]
    for turn in turns:
        rows += _task(plan, turn, name)
    parent = plan.first_model_turn.task.needs.parent
    if parent and (notice := parent_notice(home, parent.sha256)):
        rows.append(("CONSENT", notice))
    others = [stage for stage in plan.stages if name not in stage.sites]
    rows += [("Elsewhere", f"{each.task.kind} at {', '.join(each.sites)}") for each in others]
    rows.append(("Atlas", describe_atlas(plan.atlas)))
    served = home.plans.served()
    rows.append(("Cohort", _cohort(served)))
    if plan.needs_labels_of(name):
        rows += _labels(home, plan, turns, served.labels if served else None)
    if served and served.labels:
        rows += _forecast(plan, name, served.labels)
    if earlier := plan.continues:
        rows.append(
            ("Continues", f"plan {earlier.plan[:12]}, from round {earlier.first_round + 1}")
        )
    rows += _privacy(home, turns, plan.mu_squared_of(name)) if turns else []
    rows += [("For the card", words) for words in _in_words(plan.description)]
    published = dict.fromkeys(stage.publish_as for stage in plan.stages if stage.publish_as)
    rows.append(
        ("Result", f"published as {', '.join(published)}" if published else "not published")
    )
    rows.append(("Visits", describe_visits(plan)))
    known = home.peers.all() | {name: home.keys.require().public}
    rows += [
        ("Participant", f"{peer.name}, {peer.fingerprint[:16]}: {_standing(peer, known, name)}")
        for peer in plan.participants
    ]
    return [(heading, printable(text)) for heading, text in rows]


def _task(plan: Plan, turn: Turn, name: str) -> Rows:
    task, others = (turn.task, ", ".join(peer.name for peer in turn.peers if peer.name != name))
    whom = "this site's subjects"
    if plan.holds_out(name):
        held_out = f"one in {HELD_OUT_ONE_IN} of {whom}, who are held out"
        whom = held_out if task.validates else f"{whom} who are not held out"
    rows = task.describe(whom)
    if others:
        rows["Leaves"] += f" The coordinator can read only their total with {others}."
    if parent := task.needs.parent:
        rows["Model"] = f"{parent.name}, SHA-256 {parent.sha256}"
    return list(rows.items())


def _cohort(served: ServedCohort | None) -> str:
    if served is None:
        return "NOT KNOWN, as `serve` has not started"
    return (
        f"{served.subjects} subjects with scans. An approval covers just these, as they are now, "
        f"for {APPROVAL_DAYS} days."
    )


def _labels(home: SiteHome, plan: Plan, turns: list[Turn], coding: ServedLabels | None) -> Rows:
    """The site's values beside the plan's words, which only its operator can match up."""
    wanted = plan.classes or _classes_of(home, str(turns[0].parent_name))
    if coding is None:
        meaning = f"--positive must mean {wanted.positive}, against {wanted.negative}"
        return [("Labels", f"NOT KNOWN, as `serve` has not started with --labels. Its {meaning}")]
    ours = coding.classes
    stated = _in_words(coding.stated)
    return [
        ("Labels", f"from the column {coding.column}. Check that these are the right way round:"),
        ("Positive", f"{ours.positive} = {wanted.positive}: {coding.positives} subjects"),
        ("Negative", f"{ours.negative} = {wanted.negative}: {coding.negatives} subjects"),
        *(("Age and sex", coding.demographics) for each in turns if each.task.needs.demographics),
        *(("Also leaves", f"as given to `serve`, the {words}") for words in stated),
    ]


def _forecast(plan: Plan, name: str, coding: ServedLabels) -> Rows:
    """A site knows no size but its own, which stands in for every other's."""
    size = coding.positives + coding.negatives
    prevalence = coding.positives / size
    if not (stages := describe_forecast(plan, dict.fromkeys(plan.names, size), prevalence)):
        return []
    validators = [each for each in plan.turns if each.task.validates]
    if len(validators) > 1 and (own := [each for each in validators if each.peers[0].name == name]):
        alone = own[0].stage.model_copy(update={"sites": (name,)})
        stages += [f"This site's row: {forecast_stage(plan, alone, {name: size}, prevalence)}"]
    start = f"if every site has {size} labelled subjects, as this one has:"
    return [("Forecast", start), *(("Expect", each) for each in stages)]


def _classes_of(home: SiteHome, model: str) -> Classes:
    try:
        named = home.registry.fetch(model).model.card.classes
    except FedboldError:
        named = None
    return named or Classes(positive="the model's positive class", negative="its negative class")


def _in_words(description: Description) -> list[str]:
    return [f"{name.replace('_', ' ')}: {value}" for name, value in description.stated().items()]


def _privacy(home: SiteHome, turns: list[Turn], mu_squared: float) -> Rows:
    spent = [("Spent", home.ledger.statement())]
    if home.ledger.is_new():
        spent.append(("Ledger", home.ledger.new_ledger_notice()))
    stated = [each.task.privacy for each in turns if each.task.privacy]
    if len(stated) < len(turns):
        return [
            ("Privacy", "NO FORMAL GUARANTEE: the sites add no noise."),
            *spent,
            ("Budget", "unbounded after this plan"),
        ]
    delta = stated[-1].delta
    total = PrivacyTerms(epsilon=epsilon_of(mu_squared, delta), delta=delta)
    shared = [each.task.privacy for each in turns if len(each.peers) > 1 and each.task.privacy]
    collusion = "whoever colludes"
    if shared:
        fewest = min(terms.colluding_sites or 0 for terms in shared)
        collusion = f"if at most {fewest} of the sites collude with the coordinator"
    guarantee = (
        f"epsilon {total.epsilon:.3g} in all, with delta {delta:g}, for each of this site's "
        f"subjects, {collusion}. Someone who holds a person's scan can tell whether it was used "
        f"with an AUC of at most {100 * worst_case_auc(total):.0f}, where 50 is chance."
    )
    after = home.ledger.noised_epsilon(mu_squared)
    budget = f"releases with noise come to at most {after:.2f} after this plan"
    return [("Privacy", guarantee), *spent, ("Budget", budget)]


def _standing(peer: Peer, known: dict[str, Peer], own_name: str) -> str:
    if peer.name not in known:
        return "NOT PINNED"
    if known[peer.name] != peer:
        return "KEYS DIFFER FROM THOSE KNOWN HERE"
    return "this site" if peer.name == own_name else "pinned"
