"""Find the model that an option names."""

from pathlib import Path

from fedbold_client.home import SiteHome
from fedbold_client.origin import Origin
from fedbold_common.cli import tell
from fedbold_common.errors import FedboldError
from fedbold_common.models.model_file import Model
from fedbold_common.protocol.registry_format import is_model_name


def find_model(name_or_file: str | Path, home: SiteHome) -> tuple[Model, Origin]:
    """Return a verified model from the registry, or else an unsigned file's, with its origin.

    Either is refused if a withdrawal reaches it. A file never stands in for a name.
    """
    if isinstance(name_or_file, str) and is_model_name(name_or_file):
        if not home.registry.is_pinned and Path(name_or_file).is_file():
            raise FedboldError(
                f"{name_or_file!r} is taken for a name in a registry, and {home} trusts none. For "
                f"the file of that name, write ./{name_or_file}."
            )
        verified = home.registry.fetch(name_or_file)
        return verified.model, Origin(
            name=verified.name,
            sha256=verified.sha256,
            fingerprint=verified.fingerprint,
            verified_at=verified.verified_at,
            notice=verified.notice,
            card=verified.model.card,
        )
    path = Path(name_or_file)
    if not path.is_file():
        raise FedboldError(
            f"{path} is no file, and cannot name a model in a registry. Give a model's "
            ".safetensors file, or a name from `site-client models`."
        )
    model = Model.load(path)
    notice = home.registry.require_not_withdrawn(model) if home.registry.is_pinned else None
    return model, Origin(name=path.name, sha256=model.sha256, notice=notice, card=model.card)


def open_model(name_or_file: str, home: SiteHome) -> Model:
    """Return the model that `find_model` finds, and tell the operator what it noticed."""
    model, origin = find_model(name_or_file, home)
    for notice in origin.notices:
        tell(notice)
    return model
