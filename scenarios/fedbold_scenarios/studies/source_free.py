"""Pretrain, train and adapt for a source-free method, reusing work whose inputs are the same."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedbold_common.arrays import Arrays
from fedbold_common.data.cohort import Cohort, LabelledCohort
from fedbold_common.encoders.lookup import (
    encoder_type,
    make_encoder,
    plugins_named,
    require_offered,
)
from fedbold_common.errors import FedboldError
from fedbold_common.learning.adaptation import AdaptationResult, AdaptOptions, SiteKnowledge, adapt
from fedbold_common.learning.prediction import predict_unadapted
from fedbold_common.learning.pretraining import pretrain, pretraining_task
from fedbold_common.learning.training import TrainingOptions, train, train_together
from fedbold_common.models.card import Contributor, EncoderName, Recipe
from fedbold_common.models.model_file import Model
from fedbold_common.progress import Progress
from fedbold_scenarios.studies.cache import WorkCache, code_digest, digest, target_digest
from fedbold_scenarios.studies.methods import ADAPTATIONS, MOTION, SourceFreeMethod
from fedbold_scenarios.studies.predictors import Plugin
from fedbold_scenarios.studies.sites import StudySite, StudySites
from fedbold_scenarios.studies.tasks import Split, StudyTask


@dataclass(frozen=True, eq=False)
class Trial:
    """A method's source model for one task and seed. Scores and checks both adapt through it."""

    task: StudyTask
    sources: Mapping[StudySite, LabelledCohort]
    model: Model
    options: AdaptOptions
    covariates: dict[str, dict[str, str]]
    scanners: Mapping[str, str]
    progress: Progress

    @property
    def digest(self) -> str:
        options = self.options
        choices = options.method, options.epochs, options.seed, options.adjust
        return digest(self.model.sha256, choices, self.covariates, self.scanners)

    def adapt(
        self,
        cohort: Cohort,
        controls: Collection[str] = (),
        labels: Mapping[str, int] | None = None,
        **changes: Any,
    ) -> AdaptationResult:
        """Adapt as the method does, but for `changes` to its `AdaptOptions`."""
        known = SiteKnowledge(
            # A study's site is one scanner unless the study names a column of scanners.
            scanners={each: self.scanners.get(each, "") for each in cohort.ids},
            covariates=self.covariates,
            controls=controls,
            labels=labels or {},
        )
        options = replace(self.options, **changes)
        return adapt(self.model, cohort, options, self.progress, known=known)


class SourceFreePredictor:
    def __init__(
        self, sites: StudySites, cache: WorkCache, device: str, progress: Progress
    ) -> None:
        self.sites, self.cache, self.device, self.progress = sites, cache, device, progress

    def preflight(self, method: SourceFreeMethod, task: StudyTask) -> list[StudySite]:
        """Refuse settings that cannot work. Returns the sites that the method will pretrain on."""
        encoder = self._training_options(method).encoder_name
        regions = self.sites.cohort(task.target).atlas.size
        changes = {} if self._plugin(method, 0) else method.adaptation_settings
        require_offered(encoder, changes)
        make_encoder(encoder, regions, method.settings | changes, self.device)
        self._covariates(method, task)
        if method.parent and not task.public:
            raise FedboldError(
                "The method's `parent` needs sites. Name them in the task's `public`."
            )
        return self._pretraining_sites(method, task)

    def answer(self, method: SourceFreeMethod, task: StudyTask, split: Split, seed: int) -> Arrays:
        trial, target = self.trial(method, task, split, seed), split.target
        inputs = self._code(method), method.adaptation, trial.digest, target_digest(target)
        if plugin := self._plugin(method, seed):
            key = digest(inputs, plugin.digest)
            return self.cache.arrays(key, lambda: plugin.adapt_and_answer(trial.model, target))
        # Metrics need calls, so a method that is not told the prevalence takes one half.
        prevalence = (task.prevalence if method.knows_prevalence else None) or 0.5

        def compute() -> Arrays:
            if method.adaptation == "none":
                answers = predict_unadapted(trial.model, target, self.device)
            else:
                answers = trial.adapt(target, prevalence=prevalence).predictions
            assert answers.probability is not None and answers.prediction is not None
            predictions = answers.prediction.astype(np.int64)
            return {"probabilities": answers.probability.astype(float), "predictions": predictions}

        return self.cache.arrays(digest(inputs, prevalence), compute)

    def trial(self, method: SourceFreeMethod, task: StudyTask, split: Split, seed: int) -> Trial:
        """Train the source model, or find it in the cache."""
        model = self._source_model(method, task, split, seed)
        if method.adaptation in ADAPTATIONS and method.adaptation_settings:
            settings = model.card.settings | method.adaptation_settings
            model = Model(model.card.revised(settings=settings), model.weights)
        options = AdaptOptions(
            epochs=method.adaptation_epochs,
            seed=seed,
            device=self.device,
            method="shot" if method.adaptation == "shot" else "mfe",
            adjust=method.adjust,
        )
        covariates, scanners = self._covariates(method, task), self.sites.scanners(task.target)
        return Trial(task, split.sources, model, options, covariates, scanners, self.progress)

    def training_options_at(
        self, method: SourceFreeMethod, site: StudySite, seed: int
    ) -> TrainingOptions:
        """Return how the method would train at `site`, from an encoder that has not seen it."""
        return self._with_encoder(method, StudyTask((site,), site, str(site)), seed)

    def _with_encoder(
        self, method: SourceFreeMethod, task: StudyTask, seed: int
    ) -> TrainingOptions:
        sites = self._pretraining_sites(method, task)
        parent = self._encoder(method, sites, seed) if sites else self._public_parent(method, task)
        return replace(self._training_options(method), parent=parent, seed=seed)

    def _public_parent(self, method: SourceFreeMethod, task: StudyTask) -> Model | None:
        if not (method.parent and task.public):
            return None
        if method.parent == "public-encoder":
            public = method.model_copy(update={"pretraining_public": True})
            return self._encoder(public, list(task.public), 0)
        sources = {str(site): self.sites.labelled(site) for site in task.public}
        options = TrainingOptions(method.encoder, method.settings, device=self.device, public=True)
        scans = [labelled.sha256 for labelled in sources.values()]
        key = digest(self._code(method), "public", scans, options.encoder_name, method.settings)
        return self.cache.model(key, lambda: train_together(sources, options, self.progress))

    def _covariates(self, method: SourceFreeMethod, task: StudyTask) -> dict[str, dict[str, str]]:
        columns = [name for name in method.adjust if name != MOTION]
        return {column: self.sites.cells(task.target, column) for column in columns}

    def _plugin(self, method: SourceFreeMethod, seed: int) -> Plugin | None:
        if method.adaptation in ADAPTATIONS:
            return None
        settings = method.adaptation_settings
        return Plugin.load(method.adaptation, "adapt", settings, seed, self.device)

    def _code(self, method: SourceFreeMethod) -> str:
        encoder = encoder_type(self._training_options(method).encoder_name)
        steps = (name.partition(":")[0] for name in plugins_named(None, method.settings))
        return code_digest(encoder.__module__, *steps)

    def _pretraining_sites(self, method: SourceFreeMethod, task: StudyTask) -> list[StudySite]:
        """The named sites, less the target's people and any second copy of a site."""
        if method.pretraining == "none":
            return []
        atlas = self.sites.cohort(task.target).atlas
        named = self.sites.find(method.pretraining_sites)
        fitting = [site for site in named if self.sites.cohort(site).atlas == atlas]
        if not fitting:
            # As at a site that finds no encoder in its atlas, training learns its own networks.
            return []
        left_out = [task.target, *(() if method.pretrain_on_source else task.sources)]
        chosen: list[StudySite] = []
        for site in fitting:
            if not any(self.sites.same_people(site, other) for other in (*left_out, *chosen)):
                chosen.append(site)
        if not chosen:
            raise FedboldError(
                f"No site is left to pretrain on for the target {task.target}. Name others in "
                "`pretraining_sites`."
            )
        return chosen

    def _training_options(self, method: SourceFreeMethod) -> TrainingOptions:
        return TrainingOptions(
            encoder=method.encoder,
            settings=method.settings,
            private=method.privacy,
            epsilon=method.epsilon,
            recipe=method.recipe,
            epochs=method.training_epochs,
            device=self.device,
        )

    def _source_model(
        self, method: SourceFreeMethod, task: StudyTask, split: Split, seed: int
    ) -> Model:
        options = self._with_encoder(method, task, seed)
        if options.parent and not method.training:
            return options.parent
        sources = {str(site): labelled for site, labelled in split.sources.items()}

        def compute() -> Model:
            if len(sources) > 1:
                return train_together(sources, options, self.progress)
            [labelled] = sources.values()
            return train(labelled, options, self.progress, site=_contributor(task.sources[0]))

        choices = method.model_dump(include={"recipe", "privacy", "epsilon", "training_epochs"})
        scans = [labelled.sha256 for labelled in sources.values()]
        parent = options.parent and options.parent.sha256
        inputs = options.encoder_name, method.settings, choices, parent, seed
        return self.cache.model(digest(self._code(method), "source", scans, inputs), compute)

    def _encoder(self, method: SourceFreeMethod, sites: list[StudySite], seed: int) -> Model:
        cohorts = {site.name: self.sites.cohort(site) for site in sites}
        encoder = self._training_options(method).encoder_name
        recipe = method.pretraining_recipe or method.recipe

        def compute() -> Model:
            model = self._pretrain(method, cohorts, encoder, recipe)
            card = model.card.revised(sites=tuple(map(_contributor, sites)))
            return Model(card, model.weights)

        keys = {"pretraining", "pretraining_rounds", "pretraining_seed", "settings"}
        choices = method.model_dump(include=keys | {"pretraining_public", "pretraining_epsilon"})
        # Each seed is a fresh draw of all the privacy noise.
        noised = method.pretrains_privately and not method.pretraining_public
        choices |= {"private": method.pretrains_privately, "draw": seed if noised else None}
        scans = [(name, cohort.sha256) for name, cohort in cohorts.items()]
        return self.cache.model(
            digest(self._code(method), encoder, recipe, choices, scans), compute
        )

    def _pretrain(
        self,
        method: SourceFreeMethod,
        cohorts: dict[str, Cohort],
        encoder: EncoderName,
        recipe: Recipe,
    ) -> Model:
        atlas = next(iter(cohorts.values())).atlas
        choices: dict[str, Any] = {
            "settings": method.settings,
            "rounds": method.pretraining_rounds,
            "recipe": recipe,
            "seed": method.pretraining_seed,
            "epsilon": method.pretraining_epsilon,
            "private": method.pretrains_privately,
            "public": method.pretraining_public,
        }
        where: dict[str, Any] = {"device": self.device, "progress": self.progress}
        if method.pretraining == "flower":
            # Imported on demand: Flower takes seconds to load.
            from fedbold_scenarios.simulation import simulate

            task = pretraining_task(encoder, atlas, **choices)
            return simulate(task, cohorts, **where)
        if method.pretraining == "pooled":
            everyone = tuple(
                replace(each, id=f"{each.id} of {name}")
                for name, cohort in cohorts.items()
                for each in cohort.subjects
            )
            cohorts = {"pooled": Cohort(everyone, atlas)}
        return pretrain(cohorts, encoder, **choices, **where)


def _contributor(site: StudySite) -> Contributor:
    """A made-up identity, since a study's sites are not enrolled."""
    return Contributor(name=site.name, fingerprint=digest(site.name.casefold()))
