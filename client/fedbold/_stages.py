"""Pretraining, and the audit of what a model reveals."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from fedbold._classifier import Epsilon, SourceFreeClassifier
from fedbold._data import Scans, as_cohort
from fedbold._library import Plugin, RandomState, budget_of, library_call, name_of, seed_of
from fedbold_common.data.cohort import Atlas
from fedbold_common.errors import FedboldError
from fedbold_common.learning import pretraining
from fedbold_common.learning.privacy.audit import Audit, audit_training
from fedbold_common.models.model_file import Model


def pretrain(
    X: Scans | Mapping[str, Scans],
    encoder: Plugin | None = None,
    *,
    epsilon: Epsilon = "auto",
    public: bool = False,
    atlas: Atlas | str | None = None,
    random_state: RandomState = 0,
    **options: Any,
) -> Model:
    """Learn an encoder from unlabelled scans, with differential privacy unless they are public.

    Parameters
    ----------
    X : list of arrays of shape (time points, regions), SiteScans, or a dict of those
        One site or, by name, several. Several sites compute what a federation of them would.
    encoder : str or type, optional
        "connectome", "graph", or a plug-in. The default is the first, or "graph" for the paper's
        recipe.
    epsilon : float, "auto" or None
        The privacy budget; "auto" is 1. None adds no noise, for consented scans, and then no
        private model can start from the encoder.
    public : bool
        State that anyone may download these scans. No noise is added, and the card says so.
    atlas : str, optional
        What the columns of plain arrays stand for, such as "aal".
    random_state : int, RandomState or None
        Seeds everything but the privacy noise.
    **options
        `settings`, `rounds`, `recipe`, `delta` and `device`.

    Returns
    -------
    Model
        For `SourceFreeClassifier(pretrained=...)`, or to `save` and publish.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> X = random.normal(size=(20, 100, 16)) @ random.normal(size=(16, 16))
    >>> pretrain(X, epsilon=1).card.privacy.epsilon
    1.0
    """
    sites = X if isinstance(X, Mapping) else {"one site": X}
    cohorts = {name: as_cohort(scans, atlas) for name, scans in sites.items()}
    with library_call(encoder):
        return pretraining.pretrain(
            cohorts,
            name_of(encoder),
            **budget_of(epsilon),
            public=public,
            seed=seed_of(random_state),
            **options,
        )


def audit(estimator: SourceFreeClassifier, X: Scans, y: ArrayLike, *, repeats: int = 16) -> Audit:
    """Measure how well an attacker can tell who was in a model's training set.

    The estimator is trained on random halves of the subjects, and each model is attacked.
    An audit can find a leak. It cannot show that there is none.

    Parameters
    ----------
    estimator : SourceFreeClassifier
        Only its parameters are used. It need not be fitted, and is not changed.
    X : list of arrays of shape (time points, regions), or SiteScans
    y : array of shape (subjects,)
    repeats : int
        How many models to train.

    Returns
    -------
    Audit
        `attacks` maps each attack to its `auc` and `true_positive_rate`, and `strongest` names
        the best. `guarantee` is the most that epsilon allows, and `exceeds_guarantee` says whether
        some attack passed it.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> X = random.normal(size=(40, 100, 16)) @ random.normal(size=(16, 16))
    >>> found = audit(SourceFreeClassifier(epsilon=None), X, [0, 1] * 20, repeats=4)
    >>> found.attacks[found.strongest].auc > 0.9
    True
    """
    if repeats < 1:
        raise FedboldError(f"`repeats` is {repeats}. Give 1 or more.")
    with library_call(estimator.encoder):
        return audit_training(*estimator._training_inputs(X, y), repeats)
