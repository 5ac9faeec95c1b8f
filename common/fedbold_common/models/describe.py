"""A model's card in plain words."""

from fedbold_common.models.card import (
    MIN_SEPARATION_TO_DECIDE,
    Ancestor,
    Card,
    Figures,
    TrainingStep,
    Validation,
)
from fedbold_common.privacy.accounting import worst_case_auc

_KINDS = {"encoder": "pretrained encoder", "source": "source model", "adapted": "adapted model"}
UNSTATED_USE = "Not stated. fedbold is for research, and gives no diagnosis."
_UNRECORDED = "Its terms were not recorded, and this card's epsilon may not cover them."


def describe_card(card: Card) -> list[tuple[str, str]]:
    """Headings with their text. What the card does not know is left out."""
    classes = card.classes
    data_terms = dict.fromkeys([*(each.data_terms for each in card.ancestors), card.data_terms])
    rows = [
        ("Kind", _KINDS[card.kind]),
        ("Intended use", card.intended_use or UNSTATED_USE),
        ("Population", card.population),
        ("Encoder", f"{card.encoder}, {card.recipe} recipe"),
        ("Features", _describe_features(card)),
        ("Atlas", f"{card.atlas.name or 'unnamed'}, {card.atlas.size} regions"),
        ("Classes", classes and f"positive: {classes.positive}; negative: {classes.negative}"),
        ("Subjects", _describe_subjects(card)),
        ("Sites", ", ".join(site.name for site in card.training_sites)),
        *((f"Step {n}", _describe_step(each)) for n, each in enumerate(card.steps, 1)),
        *(("Made from", _describe_ancestor(each)) for each in card.ancestors),
        ("Made from", card.parent and not card.ancestors and f"{card.parent}. {_UNRECORDED}"),
        ("Repetition time", card.repetition_time and f"{card.repetition_time:g} s"),
        ("Preprocessing", card.preprocessing),
        *(_describe_validation(card.validation) if card.validation else ()),
        *(("Data", each) for each in data_terms),
        ("Confidence", card.evidence and describe_evidence(card)),
        ("Privacy", privacy_statement(card)),
    ]
    shown = [(heading, str(text)) for heading, text in rows if text]
    # A card is someone else's text, and must not steer a terminal.
    return [(printable(heading), printable(text)) for heading, text in shown]


def _describe_validation(validation: Validation) -> list[tuple[str, str]]:
    sites = ", ".join(site.name for site in validation.sites)
    if not validation.independent:
        return [("Validation", f"None. It was scored at {sites}, which may have trained it.")]
    scores = "with head motion removed" if validation.motion_removed else "before adaptation"
    terms = validation.privacy
    how = f"noised, epsilon {terms.epsilon:g}" if terms else "each site left out of training"
    pooled = f"{describe_figures(validation)} of {sites}, {scores} ({how})"
    by_site = validation.by_site if len(validation.by_site) > 1 else ()
    return [
        ("Validation", pooled),
        *((f"At {each.site.name}", describe_figures(each.figures)) for each in by_site),
    ]


def describe_evidence(card: Card) -> str:
    """Say how well calibration expects a source model to do, and on what grounds."""
    if card.evidence is None:
        return "An AUC near 0.7 is assumed, less what noise costs. The card holds no evidence."
    grounds = {
        "assumed": "That is an assumption: the training subjects show a difference between the "
        "classes, but no other site has validated the model.",
        "lowered": "That is less than usual, since the training subjects show little or no "
        "difference between the classes. No other site has validated the model.",
        "left out": "That rests on leaving each of the model's sites out of training in turn.",
        "held out": "That is an assumption, which held-out subjects of the training sites could "
        "only lower. No other site has validated the model.",
        "continued": "That comes mostly from the evidence of the model that this one continues. It "
        "has not been validated since.",
        "other sites": "That rests on validation at other sites, and allows for its uncertainty.",
    }
    text = f"An AUC of {card.evidence.auc:.2f} is expected. {grounds[card.evidence.basis]}"
    if card.evidence.separation < MIN_SEPARATION_TO_DECIDE:
        text += " That is too near chance to decide for anyone, unless labels show it to be better."
    return text


def describe_figures(figures: Figures) -> str:
    auc, balanced = figure_cells(figures)
    return f"AUC {auc} and balanced accuracy {balanced}, on about {figures.subjects} subjects"


def figure_cells(figures: Figures) -> tuple[str, str]:
    """The AUC and the balanced accuracy, each with its interval."""

    def cell(value: float | None, interval: tuple[float, float] | None) -> str:
        if value is None:
            return "lost in the noise"
        return f"{value:.2f}" + (f" ({interval[0]:.2f} to {interval[1]:.2f})" if interval else "")

    return (
        cell(figures.auc, figures.auc_interval),
        cell(figures.balanced_accuracy, figures.balanced_accuracy_interval),
    )


def _describe_features(card: Card) -> str | None:
    networks, components = card.settings.get("networks"), card.settings.get("components")
    if components:
        return f"{components} principal components of the connectivity"
    return f"the connectivity between {networks} learnt networks" if networks else None


def _describe_subjects(card: Card) -> str | None:
    if card.steps and card.kind == "source":
        return f"about {sum(step.subjects for step in card.steps)}, over {len(card.steps)} steps"
    return f"about {card.cohort_size} (noised)" if card.privacy else f"{card.cohort_size or ''}"


def _describe_step(step: TrainingStep) -> str:
    return f"{'about ' if step.privacy else ''}{step.subjects} subjects of {_sites_and_terms(step)}"


def _describe_ancestor(ancestor: Ancestor) -> str:
    return f"the {_KINDS[ancestor.kind]} {ancestor.sha256[:12]} of {_sites_and_terms(ancestor)}"


def _sites_and_terms(release: Ancestor | TrainingStep) -> str:
    terms = "public scans" if release.public_data else "NO FORMAL GUARANTEE"
    if privacy := release.privacy:
        terms = f"epsilon {privacy.epsilon:.3g}, delta {privacy.delta:g}"
    sites = ", ".join(site.name for site in release.sites) or "an unnamed site"
    return f"{sites}: {terms}"


def privacy_statement(card: Card) -> str:
    if card.kind == "adapted":
        return "None. It holds features of the adapting site's subjects and must stay at that site."
    if card.public_data and card.privacy is None:
        return "None needed: its maker declared the scans public."
    terms = card.privacy
    if terms is None:
        return (
            "No formal guarantee. Someone who holds a person's scan may be able to tell from "
            "these weights whether that person was in the study."
        )
    collusion = (
        ""
        if terms.colluding_sites is None
        else f" It holds if at most {terms.colluding_sites} of the sites collude with the "
        "coordinator."
    )
    in_all = ", even for a person who was in every step" if card.steps else ""
    return (
        f"Differential privacy for each training subject, with epsilon {terms.epsilon:.3g} and "
        f"delta {terms.delta:g}{in_all}. At worst, an attacker who holds a person's scan tells "
        f"whether that person was in the study with AUC {worst_case_auc(terms):.2f}, where "
        f"0.50 is a coin toss and 1 is certainty.{collusion}"
    )


def printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
