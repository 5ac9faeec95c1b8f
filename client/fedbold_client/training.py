"""Make models at a site, within its policy and its privacy budget."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedbold_client.home import SiteHome
from fedbold_client.home.consent import require_consent, tell_if_withdrawn
from fedbold_client.home.lineage import keep_card
from fedbold_client.home.outbox import Draft
from fedbold_client.model_source import open_model
from fedbold_common.data.cohort import Atlas, Classes, Cohort, LabelledCohort
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.encoder_names import BUILT_IN_ENCODERS
from fedbold_common.errors import FedboldError
from fedbold_common.job import Job, SiteData, run_here, unlabelled
from fedbold_common.learning.guards import require_different_people
from fedbold_common.learning.pretraining import local_pretraining_job
from fedbold_common.learning.starting_point import StartingPoint, choose_encoder
from fedbold_common.learning.tasks import LONE_SITE_EPSILON
from fedbold_common.learning.training import TrainingOptions, train, training_job
from fedbold_common.models.card import Description, purpose_of
from fedbold_common.models.class_names import UNNAMED, are_reversed, in_words_of
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import privacy_terms
from fedbold_common.progress import Progress, silent

_WITH_NO_ENCODER = (
    "Training learns networks from these scans, for 30% of its budget. With an encoder from "
    "`coordinator pretrain` or from public scans, epsilon 4 does as well as 8 does without."
)


def train_at_site(
    home: str | Path,
    labelled: LabelledCohort,
    out: str | Path,
    options: TrainingOptions,
    scans: ScanOptions,
    labels: LabelOptions,
    progress: Progress = silent,
    *,
    class_names: Classes | None = None,
    description: Description | None = None,
    seek_encoder: bool = True,
) -> Model:
    """Train a source model, debit the site's ledger, write the model and log it.

    A call that fails spends nothing. One that is killed and made again pays once.

    Parameters
    ----------
    home : str or Path
        The site's home folder.
    labelled : LabelledCohort
        The scans and diagnoses.
    out : str or Path
        A new file for the model.
    options : TrainingOptions
        The encoder and the privacy terms.
    scans, labels : ScanOptions, LabelOptions
        How `labelled` was read. A private card holds what these state, and nothing from the files.
    class_names : Classes, optional
        Words for the card, in place of the label table's values.
    description : Description, optional
        The intended use and the population, for the card.
    seek_encoder : bool
        With no `options.parent`, a private model starts from the registry's encoder if exactly one
        fits. False leaves the registry alone, as `--from none` does.

    Returns
    -------
    Model
        What was written.

    Examples
    --------
    >>> labelled = label_cohort(read_cohort("NYU"), labels)
    >>> train_at_site("home", labelled, "asd.safetensors", TrainingOptions(), ScanOptions(), labels)
    """
    site = SiteHome(home)
    require_releasable(site, labelled.cohort)
    if class_names and are_reversed(labelled.classes, class_names):
        raise FedboldError(
            f"`positive` is {labels.positive!r}, but `class_names` has {class_names.positive!r} "
            "first. Give the positive class first."
        )
    if seek_encoder and options.private and options.parent is None:
        parent = registry_encoder(site, options, labelled.cohort.atlas).model
        options = replace(options, parent=parent)
    if options.parent:
        site.registry.require_not_withdrawn(options.parent)
        tell_if_withdrawn(site, options.parent)
    classes, stated = labelled.classes, (description or Description()).stated()
    if options.private:
        if options.parent:
            require_unseen(site, options.parent, labelled.cohort)
        # What the files say could come from one subject, so the card has only what was stated.
        classes = Classes(positive=labels.positive, negative=labels.negative or UNNAMED)
        stated |= {"repetition_time": scans.repetition_time, "preprocessing": scans.preprocessing}
    classes = in_words_of(options.parent, classes)
    labelled = replace(labelled, classes=class_names or classes)

    def make() -> tuple[Model, float]:
        contributor = site.keys.contributor()
        if options.private:
            job = training_job([labelled], [contributor] if contributor else [], options)
            model, spent = _run(site, job, labelled, progress)
        else:
            site.ledger.require_room(spent := math.inf)
            model = train(labelled, options, progress, site=contributor)
        return Model(model.card.revised(**stated), model.weights), spent

    choices = replace(options, parent=None, device="auto"), labelled.classes, stated
    purpose = purpose_of(labelled.classes, description or Description())
    return _release(site, Path(out), labelled, choices, make, purpose, options.parent)


def registry_encoder(home: SiteHome, options: TrainingOptions, atlas: Atlas) -> StartingPoint:
    """What a private model starts from when no encoder is named."""
    listed = home.registry.overview().models if home.registry.is_pinned else {}
    wanted = "encoder", options.encoder_name
    sizes = {
        name: each.regions for name, each in listed.items() if (each.kind, each.encoder) == wanted
    }
    epsilon = LONE_SITE_EPSILON if options.epsilon is None else options.epsilon
    terms = privacy_terms(epsilon, options.delta)
    advice = _WITH_NO_ENCODER if options.encoder_name in BUILT_IN_ENCODERS else ""
    with home.plugins():
        return choose_encoder(sizes, lambda name: open_model(name, home), atlas, terms, advice)


def pretrain_at_site(
    home: SiteHome,
    cohort: Cohort,
    out: Path,
    name: str,
    device: str = "auto",
    progress: Progress = silent,
    **choices: Any,
) -> Model:
    """Pretrain an encoder, debit the ledger, write it and log it. `choices` are `pretrain`'s."""
    require_releasable(home, cohort)

    def make() -> tuple[Model, float]:
        job = local_pretraining_job({name: cohort}, device=device, **choices)
        return _run(home, job, cohort, progress)

    return _release(home, out, cohort, (name, choices), make, purpose_of(None, Description()))


def require_releasable(home: SiteHome, cohort: Cohort) -> None:
    """Refuse a cohort that is too small, is nonsense, counts people twice or lacks consent."""
    require_different_people({"The scans": cohort})
    require_consent(home, cohort)
    home.policy.require_cohort_size(len(cohort))


def require_unseen(home: SiteHome, parent: Model, cohort: Cohort) -> None:
    """Refuse a parent that holds a "public" model which this home made from these scans."""
    if not home.ledger.unnoised_releases():
        # Else a card that called a private release public would ask who was in that release.
        return
    for each in parent.ancestry:
        if not each.public_data:
            continue
        noun, command = ("encoder", "pretrain") if each.kind == "encoder" else ("model", "train")
        subject = f"This {noun}" if each.sha256 == parent.sha256 else f"The {noun} in `parent`"
        weights = each.weights_sha256
        keys = [weights] if weights else []
        if home.keys.contributor() in each.sites:
            keys += [plan.sha256 for plan in home.plans.known() if not plan.noised]
        if seen := int(home.scan_marks.among(keys, cohort).sum()):
            raise FedboldError(
                f"{subject} was made here, without noise, from {seen} of these {len(cohort)} "
                "subjects, so no epsilon would be true of a model that holds it. Give another "
                "`parent` or `seek_encoder=False` or, if these scans are public, `private=False`."
            )
        written_here = home.log.read().releases("unnoised", "unnoised, with no debit")
        if each.sha256 in written_here and not (weights and home.scan_marks.has(weights)):
            raise FedboldError(
                f"{subject} was made here without noise, and the home does not know from which "
                f"scans. Make it again with `site-client {command} --public`."
            )


def require_held_out(home: SiteHome, options: TrainingOptions, cohort: Cohort) -> None:
    """Refuse to cross-validate from a model that this home trained on these subjects."""
    if options.parent and options.continues and trained_here(home, options.parent, cohort).any():
        raise FedboldError(
            "`parent` was trained here on some of these subjects, so no fold would be held out "
            "from it. Leave out `cross_validation`, or those subjects."
        )


def trained_here(home: SiteHome, model: Model, cohort: Cohort) -> np.ndarray:
    """Return for each subject whether this home trained the model, in any step, on them."""
    steps = {each.weights_sha256 for each in model.ancestry if each.kind == "source"}
    if marked := [each for each in steps if each and home.scan_marks.has(each)]:
        return home.scan_marks.among(marked, cohort)
    copies = {model.sha256} | {
        each.sha256 for each in model.card.ancestors if each.kind == "source"
    }
    # Version 1 kept no marks, so anyone here may have.
    written = home.log.read().releases("noised", "unnoised", "unnoised, with no debit")
    return np.full(len(cohort), bool(copies & written))


def _run(
    home: SiteHome, job: Job[Model], data: SiteData, progress: Progress
) -> tuple[Model, float]:
    """A job's model and the mu squared spent. A job past the cap is refused before it runs."""
    home.ledger.require_room(job.mu_squared)
    return run_here(job, [data], progress), job.mu_squared


def _release(
    home: SiteHome,
    out: Path,
    data: SiteData,
    choices: object,
    make: Callable[[], tuple[Model, float]],
    purpose: str,
    parent: Model | None = None,
) -> Model:
    def draft() -> Draft:
        with home.plugins():
            model, spent = make()
        # The log knows a model by its file, and its copies by their weights.
        for name in (model.sha256, model.weights_sha256):
            home.scan_marks.record(name, unlabelled(data))
        keep_card(home, model)
        terms = model.card.privacy
        guarantee = f"epsilon {terms.epsilon:g}" if terms else "no privacy guarantee"
        return Draft(model.to_bytes(), f"{model.card.kind}, {guarantee}", spent)

    key = hashlib.sha256(repr((data.sha256, parent and parent.sha256, choices)).encode())
    content = home.outbox.deliver(out, key.hexdigest(), draft, "model written", purpose)
    return Model.from_bytes(content, str(out))
