"""Stage one: learn an encoder from unlabelled scans."""

from collections.abc import Mapping
from typing import Any

from pydantic import JsonValue

from fedbold_common.data.cohort import Atlas, Cohort
from fedbold_common.encoders.lookup import (
    default_encoder,
    encoder_type,
    make_encoder,
    require_offered,
    require_recipe,
)
from fedbold_common.encoders.networks import (
    FOR_COMPONENTS,
    PRIVATE_NETWORKS,
    UNNOISED_ROUNDS,
    NetworkEncoder,
)
from fedbold_common.errors import FedboldError
from fedbold_common.job import Job, run_here
from fedbold_common.learning.guards import require_different_people
from fedbold_common.learning.starting_point import PRETRAINING_EPSILON
from fedbold_common.learning.tasks import PretrainTask
from fedbold_common.models.card import Contributor, EncoderName, Recipe
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import DEFAULT_DELTA, privacy_terms
from fedbold_common.progress import Progress, silent


def pretraining_task(
    encoder: EncoderName | None,
    atlas: Atlas,
    *,
    settings: Mapping[str, JsonValue] | None = None,
    rounds: int | None = None,
    recipe: Recipe = "default",
    seed: int = 0,
    private: bool = True,
    public: bool = False,
    epsilon: float | None = None,
    delta: float = DEFAULT_DELTA,
    colluding_sites: int | None = None,
) -> PretrainTask:
    """Fill in an encoder's defaults.

    `private=False` adds no noise, for consented scans. `public` also says on the card that anyone
    may download them, which lets a private model start from the encoder. The graph encoder learns
    networks too, except with `private=False` or the paper's recipe, which train its layers.
    """
    encoder = encoder or default_encoder(recipe)
    require_recipe(encoder, recipe)
    kind = encoder_type(encoder)
    noised = private and not public
    if epsilon is not None and not noised:
        raise FedboldError("This pretraining adds no noise, so it has no epsilon. Leave that out.")
    epsilon = PRETRAINING_EPSILON if epsilon is None else epsilon
    require_offered(encoder, settings or {})
    chosen = kind.recipe_settings(recipe) | dict(settings or {})
    made = make_encoder(encoder, atlas.size, chosen, "cpu")
    layers = not private or recipe == "paper"
    if isinstance(made, NetworkEncoder) and chosen.get("networks", made.learns_networks(layers)):
        unnoised = made.unnoised_settings | FOR_COMPONENTS
        defaults = {"networks": PRIVATE_NETWORKS} if noised else unnoised
        made = made.revised(**{**defaults, **chosen})
        usual_rounds = 1 if noised else UNNOISED_ROUNDS
    else:
        usual_rounds = made.pretraining_rounds
    return PretrainTask(
        encoder=encoder,
        settings=made.settings.model_dump(mode="json"),
        atlas=atlas,
        rounds=rounds or usual_rounds,
        recipe=recipe,
        seed=seed,
        privacy=privacy_terms(epsilon, delta, colluding_sites) if noised else None,
        public=public,
    )


def pretrain(
    cohorts: Mapping[str, Cohort],
    encoder: EncoderName | None = None,
    *,
    private: bool = True,
    public: bool = False,
    settings: Mapping[str, JsonValue] | None = None,
    rounds: int | None = None,
    recipe: Recipe = "default",
    seed: int = 0,
    epsilon: float | None = None,
    delta: float = DEFAULT_DELTA,
    device: str = "auto",
    progress: Progress = silent,
) -> Model:
    """Pretrain in this process, with the arithmetic of a federation of the named sites.

    Parameters
    ----------
    cohorts : mapping of str to Cohort
        Each site's scans, under the name that the card gives it. Pass one cohort to pool.
    encoder : str, optional
        `connectome`, `graph` or an allowed plug-in. The default is the first, or `graph` for the
        paper's recipe.
    private : bool
        False adds no noise, for consented scans. No private model can start from the result.
    public : bool
        Anyone may have the scans. There is no noise, and the card says why.
    settings : mapping, optional
        The encoder's, where they differ from the defaults.
    rounds : int, optional
        One with noise, and the encoder's own number without.
    recipe : {"default", "paper"}
        `paper` is SCDA's, for the graph encoder without noise.
    seed : int
        Draws the starting weights, and never the noise.
    epsilon, delta : float
        The privacy terms. Unset, `epsilon` is 1.

    Returns
    -------
    Model
        An encoder, for `TrainingOptions.parent`.

    Examples
    --------
    >>> encoder = pretrain({"NYU": nyu, "UM": um, "USM": usm})  # doctest: +SKIP
    """
    job = local_pretraining_job(
        cohorts,
        device,
        encoder,
        settings=settings,
        rounds=rounds,
        recipe=recipe,
        seed=seed,
        private=private,
        public=public,
        epsilon=epsilon,
        delta=delta,
    )
    return run_here(job, list(cohorts.values()), progress)


def local_pretraining_job(
    cohorts: Mapping[str, Cohort], device: str, encoder: EncoderName | None = None, **choices: Any
) -> Job[Model]:
    """The job that `pretrain` runs. `choices` are those of `pretraining_task`."""
    require_different_people(cohorts)
    atlas, colluding = next(iter(cohorts.values())).atlas, 1 if len(cohorts) > 1 else None
    task = pretraining_task(encoder, atlas, colluding_sites=colluding, **choices)
    return task.job([Contributor(name=name) for name in cohorts], None, device)
