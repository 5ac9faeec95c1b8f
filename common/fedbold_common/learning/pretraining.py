"""Stage one: learn an encoder from unlabelled scans."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import JsonValue

from fedbold_common.arrays import Arrays, Layout, layout_of
from fedbold_common.data.cohort import Atlas, Cohort, Subject
from fedbold_common.encoders.interface import Encoder
from fedbold_common.encoders.lookup import encoder_type, make_encoder, require_recipe
from fedbold_common.encoders.networks import PRIVATE_NETWORKS, NetworkEncoder
from fedbold_common.encoders.schedule import Schedule
from fedbold_common.errors import FedboldError
from fedbold_common.learning.guards import require_different_people
from fedbold_common.learning.job import Job, SiteData, run_here, unlabelled
from fedbold_common.learning.networks_job import FOR_COMPONENTS, UNNOISED_ROUNDS, NetworksJob
from fedbold_common.learning.tasks import PRETRAINING_EPSILON, PretrainTask
from fedbold_common.models.card import DEFAULT_ENCODER, Contributor, EncoderName, Recipe
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import mu_squared_of, privacy_terms
from fedbold_common.privacy.mechanism import Sum, shrink_noise
from fedbold_common.privacy.terms import DEFAULT_DELTA
from fedbold_common.progress import Progress, silent

_COHORT_SIZE = "cohort_size"


def pretraining_task(
    encoder: EncoderName,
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
    require_recipe(encoder, recipe)
    kind = encoder_type(encoder)
    noised = private and not public
    if epsilon is not None and not noised:
        raise FedboldError("This pretraining adds no noise, so it has no epsilon. Leave that out.")
    epsilon = PRETRAINING_EPSILON if epsilon is None else epsilon
    chosen = kind.recipe_settings(recipe) | dict(settings or {})
    made = make_encoder(encoder, atlas.size, chosen, "cpu")
    layers = not private or recipe == "paper"
    if isinstance(made, NetworkEncoder) and chosen.get("networks", made.learns_networks(layers)):
        unnoised = made.unnoised_settings | FOR_COMPONENTS
        defaults = {"networks": PRIVATE_NETWORKS} if noised else unnoised
        made = made.revised(**{**defaults, **chosen})
        usual_rounds = 1 if noised else UNNOISED_ROUNDS
    else:
        usual_rounds = made.pretrainer().default_rounds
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


def pretraining_job(task: PretrainTask, sites: Sequence[Contributor], device: str = "auto") -> Job:
    encoder = make_encoder(task.encoder, task.atlas.size, task.settings, device)
    if isinstance(encoder, NetworkEncoder) and encoder.settings.networks:
        return NetworksJob(task, sites, encoder)
    return PretrainJob(task, sites, encoder)


class PretrainJob(Job):
    """An encoder's own pretraining, such as SCDA's gradient descent."""

    title = "Pretraining"
    needs_labels = False

    def __init__(self, task: PretrainTask, sites: Sequence[Contributor], encoder: Encoder):
        super().__init__(sites, task.privacy, mu_squared_of(task.privacy) if task.privacy else 0.0)
        self.task = task
        self.rounds = task.rounds
        self.encoder, self.pretrainer = encoder, encoder.pretrainer()
        self._start = self.pretrainer.start(encoder.initial_weights(task.seed))
        self._sums = {
            name: replace(each, share=each.share / self.rounds)
            for name, each in self.pretrainer.sums().items()
        }
        if self.noised:
            _ = self.budget  # A plug-in's sums may not fit it. Say so before a plan is offered.

    def start(self) -> Arrays:
        return dict(self._start)

    def takes(self, round_index: int) -> Layout:
        return layout_of(self._start)

    def gives(self, round_index: int) -> dict[str, Sum]:
        return self._sums

    def term(
        self, request: Arrays, round_index: int, subject: Subject, label: int | None
    ) -> Arrays:
        return self._contribution(request, round_index, [subject])

    def cohort_sums(self, request: Arrays, round_index: int, data: SiteData) -> Arrays:
        return self._contribution(request, round_index, unlabelled(data).subjects)

    def _contribution(
        self, request: Arrays, round_index: int, subjects: Sequence[Subject]
    ) -> Arrays:
        state = {name: array.copy() for name, array in request.items()}
        schedule = Schedule(self.task.recipe, seed=self.task.seed)
        pretrainer = self.encoder.fresh().pretrainer()
        return pretrainer.contribution(state, subjects, round_index, self.rounds, schedule)

    def update(self, state: Arrays, total: Arrays, round_index: int) -> Arrays:
        if self.noised:
            total = {
                name: shrink_noise(total[name], self.total_noise(declared))
                for name, declared in self._sums.items()
            }
        updated = self.pretrainer.update(_of_encoder(state), total, round_index, self.rounds)
        return {**updated, _COHORT_SIZE: total["count"].reshape(1)}

    def result(self, state: Arrays) -> Model:
        subjects = max(round(state[_COHORT_SIZE].item()), 0)
        card = self.task.card(self.encoder.settings, self.sites, subjects)
        weights = self.pretrainer.finish(_of_encoder(state), self.task.seed)
        return Model(card, weights)


def _of_encoder(state: Arrays) -> Arrays:
    return {name: array for name, array in state.items() if name != _COHORT_SIZE}


def pretrain(
    cohorts: Mapping[str, Cohort],
    encoder: EncoderName = DEFAULT_ENCODER,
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
    encoder : str
        `connectome`, `graph` or an allowed plug-in.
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
        encoder,
        device,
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
    cohorts: Mapping[str, Cohort], encoder: EncoderName, device: str, **choices: Any
) -> Job:
    """The job that `pretrain` runs. `choices` are those of `pretraining_task`."""
    require_different_people(cohorts)
    atlas, colluding = next(iter(cohorts.values())).atlas, 1 if len(cohorts) > 1 else None
    task = pretraining_task(encoder, atlas, colluding_sites=colluding, **choices)
    return pretraining_job(task, [Contributor(name=name) for name in cohorts], device)
