"""A run's methods in a paragraph, with references, to paste into a paper."""

from dataclasses import dataclass

from fedbold_common.data.atlases import describe as describe_atlas
from fedbold_common.learning.cohort_table import CohortTable, NoisedCount
from fedbold_common.learning.forecast import validated_count
from fedbold_common.models.card import Card, Validation
from fedbold_common.models.describe import figure_cells
from fedbold_common.privacy.accounting import PrivacyTerms, epsilon_of, mu_squared_of
from fedbold_common.protocol.plan import HELD_OUT_ONE_IN, Plan
from fedbold_server.report.protocols import Protocols

_REFERENCES = {
    "Beutel et al., 2020": "Beutel DJ, Topal T, Mathur A, et al. (2020). Flower: a friendly "
    "federated learning research framework. arXiv:2007.14390.",
    "Bonawitz et al., 2017": "Bonawitz K, Ivanov V, Kreuter B, et al. (2017). Practical secure "
    "aggregation for privacy-preserving machine learning. ACM CCS.",
    "Dong et al., 2022": "Dong J, Roth A, Su WJ (2022). Gaussian differential privacy. Journal of "
    "the Royal Statistical Society Series B, 84(1), 3-37.",
    "Fang et al., 2023": "Fang Y, et al. (2023). Source-free collaborative domain adaptation via "
    "multi-perspective feature enrichment for functional MRI analysis. arXiv:2308.12495.",
}
_ENCODERS = {
    "connectome": "the matrix logarithm of each subject's shrunken correlation matrix",
    "graph": "a graph isomorphism network on sliding-window connectivity (Fang et al., 2023)",
}


@dataclass(frozen=True)
class Methods:
    paragraph: str
    references: list[str]


def methods_paragraph(
    plan: Plan,
    card: Card,
    protocols: Protocols,
    trained: NoisedCount | None,
    table: CohortTable | None,
) -> Methods:
    sentences = [
        f"Resting-state fMRI was analysed with fedbold {plan.release} on Flower (Beutel et al., "
        "2020), and no scan left its site.",
        f"The input was regional time series ({describe_atlas(card.atlas)}).",
        *protocols.sentences,
        f"Features came from {_ENCODERS.get(card.encoder, f'the encoder {card.encoder}')}.",
    ]
    if networks := card.settings.get("networks"):
        components = card.settings.get("components")
        sentences.append(
            f"They were reduced to the connectivity between {networks} networks, the leading "
            "eigenvectors of the mean connectivity matrix"
            + (f", and then to {components} principal components." if components else ".")
        )
    masked = [stage for stage in plan.stages if not stage.task.validates]
    for stage in masked:
        terms = stage.task.privacy
        noise = f"epsilon {terms.epsilon:.3g}" if terms else "no noise"
        where = f"at {len(stage.sites)} sites ({', '.join(stage.sites)}), with {noise}"
        sentences.append(stage.task.method(card, where))
    sentences += _subjects(plan, trained, table)
    if masked:
        sentences.append(
            "Sites sent only sums over their subjects, under pairwise masks that cancel in the "
            "total (after Bonawitz et al., 2017)."
        )
    last = plan.stages[-1].task
    if last.validates and last.privacy and card.validation and card.validation.by_site:
        sentences += _validation(card.validation, last.privacy)
    elif card.kind == "source" and not card.validation:
        sentences.append("The classifier has not been validated.")
    sentences.append(_privacy(card))
    if table and card.privacy:
        sentences.append(_privacy_with_table(plan, card.privacy))
    paragraph = " ".join(sentences)
    return Methods(paragraph, [text for key, text in _REFERENCES.items() if key in paragraph])


def _subjects(plan: Plan, trained: NoisedCount | None, table: CohortTable | None) -> list[str]:
    if trained is None:
        return []
    by_class = ""
    if table and (classes := plan.classes):
        everyone = table.rows[0]
        by_class = (
            f": {everyone.positive} in the class {classes.positive}, and {everyone.negative} in "
            f"the class {classes.negative}"
        )
    return [
        "Numbers of subjects were released only with privacy noise, and are given with 95% "
        f"intervals. The training subjects numbered {trained}{by_class}."
    ]


def _validation(found: Validation, terms: PrivacyTerms) -> list[str]:
    new, held_out = (
        ", ".join(each.site.name for each in found.by_site if each.subjects == subjects)
        for subjects in ("new", "held out")
    )
    places = [f"at {new}, which did not train it"] if new else []
    places += [f"on one in {HELD_OUT_ONE_IN} subjects held out at {held_out}"] if held_out else []
    auc, balanced_accuracy = figure_cells(found)
    count = validated_count(found.subjects, len(found.by_site), terms)
    outcome = (
        f"On {count} subjects, the AUC was {auc} and the balanced accuracy {balanced_accuracy}; "
        "the 95% intervals cover both sampling and the privacy noise."
    )
    if found.auc is None:
        outcome = f"With {count} subjects, the privacy noise left no estimate of the AUC."
    return [
        f"The classifier was validated {' and '.join(places)}.",
        "Each site centred the scores, regressed out log mean framewise displacement (estimated "
        "from the series where it was not measured) and released a noised histogram for each class "
        f"(epsilon {terms.epsilon:g}); the model was not otherwise adapted.",
        outcome,
    ]


def _privacy_with_table(plan: Plan, terms: PrivacyTerms) -> str:
    """Those who validate are not in the table, so it adds only to the cost of training."""
    counting = sum(turn.mu_squared for turn in plan.turns if turn.task.needs.demographics)
    training = next(filter(None, (s.task.privacy for s in plan.stages if s.task.trains)))
    dearest = max(mu_squared_of(terms), mu_squared_of(training) + counting)
    return f"With the cohort's table, epsilon is {epsilon_of(dearest, terms.delta):.3g}."


def _privacy(card: Card) -> str:
    if (terms := card.privacy) is None:
        return "The model has no formal privacy guarantee."
    collusion = ""
    if terms.colluding_sites is not None:
        collusion = (
            f", if at most {terms.colluding_sites} of the sites colluded with the coordinator"
        )
    return (
        "By the Gaussian mechanism with exact composition (Dong et al., 2022), the model and its "
        f"card are differentially private for each subject, with epsilon {terms.epsilon:.3g} and "
        f"delta {terms.delta:g}{collusion}."
    )
