"""Which version of a name is current: what holds one back, and what brings one back."""

from collections.abc import Callable

from tuf.api.metadata import TargetFile

from fedbold_common.models.card import Figures
from fedbold_common.models.class_names import differ
from fedbold_common.models.model_file import Model
from fedbold_common.protocol.registry_format import MODEL_SUFFIX, Catalogue, Listing
from fedbold_server.registry._metadata import Repository
from fedbold_server.registry._rules import listing_of

_CHANCE = 0.5


def make_current(repository: Repository, name: str, model: Model) -> None:
    """List a version that is in the name's history, with the date that it was published on."""
    catalogue = repository.catalogue
    catalogue.history[name] = versions = tuple(
        each.model_copy(update={"held": None}) if each.sha256 == model.sha256 else each
        for each in catalogue.history[name]
    )
    listing = listing_of(model.card, model.sha256)
    if date := next(each.published_at for each in versions[::-1] if each.sha256 == model.sha256):
        listing = listing.model_copy(update={"published_at": date})
    catalogue.models[name] = listing
    target = TargetFile.from_data(name + MODEL_SUFFIX, model.to_bytes(), ["sha256"])
    repository.targets.targets[target.path] = target


def reason_to_hold(model: Model, current: Model | None) -> str | None:
    """Say why validation speaks against making `model` current in place of `current`.

    The estimate decides, not its interval: noise makes that so wide that it would pass nearly any
    model, and a good one that is held back costs only one command.
    """
    found, before = _validation(model), _validation(current)
    # The same weights give the same answers, and the card that admits to a poor AUC is the better.
    if found is None or (current and current.weights_sha256 == model.weights_sha256):
        return None
    auc = found.auc or 0.0
    if auc < _CHANCE:
        return f"Its validation gave {_in_words(found)}, which is below chance."
    if before and auc < (before.auc or 0.0):
        return f"Its validation gave {_in_words(found)}, and the current one's {_in_words(before)}."
    return None


def version_before(
    catalogue: Catalogue,
    name: str,
    withdrawn: Listing,
    load: Callable[[str, str], Model | None],
) -> Model | None:
    """Return the newest earlier version that may be current, unless it is another sort of model."""
    number = catalogue.version_number(name, withdrawn.sha256) or 1
    for version in reversed(catalogue.history[name][: number - 1]):
        if version.held or version.sha256 in catalogue.withdrawn:
            continue
        if (model := load(name, version.sha256)) is None:
            continue
        card, gone = model.card, load(name, withdrawn.sha256)
        classes = gone.card.classes if gone else None
        same_sort = (card.kind, card.atlas.size) == (withdrawn.kind, withdrawn.regions)
        other_diagnosis = classes and card.classes and differ(classes, card.classes)
        return model if same_sort and not other_diagnosis else None
    return None


def _validation(model: Model | None) -> Figures | None:
    found = model.card.validation if model else None
    return found if found and found.independent and found.auc is not None else None


def _in_words(figures: Figures) -> str:
    interval = figures.auc_interval
    spread = f" (95% interval {interval[0]:.2f} to {interval[1]:.2f})" if interval else ""
    return f"an AUC of {figures.auc:.2f}{spread}"
