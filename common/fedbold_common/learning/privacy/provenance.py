"""What an encoder has already revealed about the subjects who are about to train on it."""

from fedbold_common.errors import FedboldError
from fedbold_common.models.card import Card
from fedbold_common.privacy.accounting import fewest_colluders, mu_squared_of
from fedbold_common.privacy.terms import PrivacyTerms


def training_budget(terms: PrivacyTerms, encoder: Card | None) -> tuple[float, PrivacyTerms]:
    """The mu squared that training may spend, and the terms that then hold for encoder and head.

    Nothing shows that two cohorts share no subject: a site can enrol again under other keys, and
    a person can be scanned at two. So an encoder always counts as having seen these subjects,
    unless it is public. One whose card is both public and noised counts as noised.
    """
    whole = mu_squared_of(terms)
    if encoder is None or (encoder.public_data and encoder.privacy is None):
        return whole, terms
    if encoder.privacy is None:
        raise FedboldError(
            "This encoder was made without noise from scans that are not public, so no epsilon "
            "would be true of a model that holds it. Start from an encoder that has an epsilon, "
            "or from none. If these scans are consented too, give `private=False`."
        )
    left = whole - mu_squared_of(encoder.privacy)
    if left < 0.01 * whole:
        raise FedboldError(
            f"The encoder has spent epsilon {encoder.privacy.epsilon:g}, which leaves nothing of "
            f"epsilon {terms.epsilon:g}. Raise `epsilon`, or leave out `parent`."
        )
    return left, terms.model_copy(
        update={"colluding_sites": fewest_colluders(terms, encoder.privacy)}
    )
