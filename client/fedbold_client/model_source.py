"""Find the model that an option names."""

from pathlib import Path

from fedbold_client.home import SiteHome
from fedbold_common.cli import tell
from fedbold_common.models.model_file import Model
from fedbold_common.protocol.registry_format import is_model_name


def open_model(name_or_file: str, home: SiteHome) -> Model:
    """The operator's own file, or else a verified model from the registry.

    Either is refused if a withdrawal reaches it.
    """
    if not is_model_name(name_or_file):
        model = Model.load(Path(name_or_file))
        notice = home.registry.require_not_withdrawn(model) if home.registry.is_pinned else None
    else:
        verified = home.registry.fetch(name_or_file)
        model, notice = verified.model, verified.notice
    if notice:
        tell(notice)
    return model
