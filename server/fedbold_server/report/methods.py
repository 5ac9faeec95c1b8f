"""A run's methods in a paragraph, with references, to paste into a paper."""

from dataclasses import dataclass

from fedbold_common.data.atlases import describe as describe_atlas
from fedbold_common.models.card import Card, Validation
from fedbold_common.models.describe import figure_cells
from fedbold_common.protocol.plan import HELD_OUT_ONE_IN, Plan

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


def methods_paragraph(plan: Plan, card: Card) -> Methods:
    scans = [describe_atlas(card.atlas)]
    scans += [f"repetition time {card.repetition_time:g} s"] if card.repetition_time else []
    scans += [f"preprocessing: {card.preprocessing}"] if card.preprocessing else []
    sentences = [
        f"Resting-state fMRI was analysed with fedbold {plan.release} on Flower (Beutel et al., "
        "2020), and no scan left its site.",
        f"The input was regional time series ({'; '.join(scans)}).",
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
        noise = f"epsilon {terms.epsilon:g}" if terms else "no noise"
        where = f"at {len(stage.sites)} sites ({', '.join(stage.sites)}), with {noise}"
        sentences.append(stage.task.method(card, where))
    if masked:
        sentences.append(
            "Sites sent only sums over their subjects, under pairwise masks that cancel in the "
            "total (after Bonawitz et al., 2017)."
        )
    if plan.stages[-1].task.validates and card.validation and card.validation.by_site:
        sentences += _validation(card.validation)
    sentences.append(_privacy(card))
    paragraph = " ".join(sentences)
    return Methods(paragraph, [text for key, text in _REFERENCES.items() if key in paragraph])


def _validation(found: Validation) -> list[str]:
    new, held_out = (
        ", ".join(each.site.name for each in found.by_site if each.subjects == subjects)
        for subjects in ("new", "held out")
    )
    places = [f"at {new}, which did not train it"] if new else []
    places += [f"on one in {HELD_OUT_ONE_IN} subjects held out at {held_out}"] if held_out else []
    auc, balanced_accuracy = figure_cells(found)
    return [
        f"The classifier was validated {' and '.join(places)}.",
        "Each site centred the scores, regressed out log mean framewise displacement (estimated "
        "from the series where it was not measured) and released a noised histogram for each class "
        f"(epsilon {found.privacy.epsilon:g}); the model was not otherwise adapted.",
        f"On about {found.subjects} subjects, the AUC was {auc} and the balanced accuracy "
        f"{balanced_accuracy}; the 95% intervals cover both sampling and the privacy noise.",
    ]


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
