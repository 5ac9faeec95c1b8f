"""python-tuf's client workflow, with each failure turned into its own `TrustError`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path

from tuf.api import exceptions as tuf_errors
from tuf.api.metadata import Metadata, Root, Targets
from tuf.ngclient import Updater, UpdaterConfig

from fedbold_client.trust import errors
from fedbold_client.trust._source import Source
from fedbold_common.models.model_file import MAX_MODEL_BYTES
from fedbold_common.protocol.registry_format import (
    FIRST_ROOT,
    MODEL_SUFFIX,
    Catalogue,
    read_signed,
    sha256_of,
    stage_file,
)

_LIMITS = UpdaterConfig()
_FRESH_COPY = "Get a fresh copy of the registry from the coordinator."


class _Updater(Updater):
    def _update_root_symlink(self) -> None:
        """Make no link, which some disks cannot hold. Every look starts from the pinned root."""


class Verifier:
    """One look at a registry. `folder` keeps the newest metadata seen, against rollback."""

    def __init__(self, source: Source, folder: Path) -> None:
        self._source = source
        self._folder = folder
        self._registry = f"The registry at {source.location}"

    def first_root(self, fingerprint: str, content: bytes | None = None) -> bytes:
        """The first root, from `content` or else the registry, if it has this fingerprint."""
        with self._explained():
            content = content or self._source.download_bytes(FIRST_ROOT, _LIMITS.root_max_length)
        # The fingerprint found is left out, so that nobody pastes it in unchecked.
        if sha256_of(content) != fingerprint:
            raise errors.WrongSignerError(
                f"{self._registry} does not have the fingerprint {fingerprint}: it is from "
                "another signer, or the fingerprint is mistyped. Check both with the coordinator."
            )
        return content

    def refresh(self, first_root: bytes) -> Catalogue:
        with self._explained():
            self._updater = _Updater(
                str(self._folder), "metadata", None, "targets", self._source, bootstrap=first_root
            )
            self._updater.refresh()
        return Catalogue.of(Metadata[Targets].from_file(str(self._folder / "targets.json")).signed)

    def expired_catalogue(self) -> Catalogue:
        """What an expired registry lists, if rightly signed. Good for its withdrawals alone."""
        with suppress(tuf_errors.RepositoryError, tuf_errors.DownloadError):
            _, targets = read_signed(
                self._roots()[-1],
                lambda name: self._source.download_bytes(name, _LIMITS.targets_max_length),
            )
            return Catalogue.of(targets)
        return Catalogue()

    def download(self, name: str, path: Path) -> None:
        """After `refresh`, save a listed model's verified bytes."""
        with self._explained():
            target = self._updater.get_targetinfo(name + MODEL_SUFFIX)
            if target is None or target.length > MAX_MODEL_BYTES:
                raise errors.TrustError(
                    f"{self._registry} has no file of a model's size for {name!r}. "
                    "Ask the coordinator to publish it again."
                )
            self._updater.download_target(target, str(path))

    def version(self, name: str, sha256: str) -> bytes:
        """The bytes of any version in the signed history, which vouches for them by their hash."""
        return self._with_hash(f"targets/{sha256}.{name}{MODEL_SUFFIX}", sha256)

    def stage_result(self, sha256: str) -> bytes:
        return self._with_hash(stage_file(sha256), sha256)

    def _with_hash(self, path: str, sha256: str) -> bytes:
        with self._explained():
            content = self._source.download_bytes(path, MAX_MODEL_BYTES)
        if sha256_of(content) != sha256:
            raise self._altered()
        return content

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except tuf_errors.ExpiredMetadataError as error:
            raise errors.ExpiredError(
                f"{self._registry} has expired.",
                "Ask the coordinator to run `coordinator refresh`, and check this machine's clock.",
            ) from error
        except tuf_errors.BadVersionNumberError as error:
            raise errors.RollbackError(
                f"{self._registry} is older than one that this site has already seen, and such a "
                f"rollback could hide a withdrawal. {_FRESH_COPY} If its home was restored from a "
                "backup, it has to run `coordinator restored`."
            ) from error
        except tuf_errors.UnsignedMetadataError as error:
            raise self._bad_signature() from error
        except (tuf_errors.RepositoryError, tuf_errors.DownloadLengthMismatchError) as error:
            raise self._altered() from error
        except tuf_errors.DownloadError as error:
            if getattr(error, "status_code", None) == HTTPStatus.UNAUTHORIZED:
                raise errors.UnreachableError(
                    f"{self._registry} is open only to enrolled sites, and refuses this one.",
                    "Enrol with `site-client enroll`, check this machine's clock, or ask the "
                    "coordinator for a copy of the registry.",
                ) from error
            raise errors.UnreachableError(
                f"{self._registry} cannot be read ({error}).",
                "Connect its disk or network, or give its present place to `site-client trust`.",
            ) from error

    def _bad_signature(self) -> errors.TrustError:
        """Tell the three causes apart by the keys that the refused file claims."""
        claimed = Metadata.from_bytes(self._source.last_metadata).signatures.keys()
        *earlier, current = self._roots()
        if claimed & current.keys.keys():
            return self._altered()
        if any(claimed & root.keys.keys() for root in earlier):
            return errors.RetiredKeyError(
                f"{self._registry} is signed with a key that the coordinator has rotated out: it "
                f"dates from before the rotation, or the old key was stolen. {_FRESH_COPY}"
            )
        return errors.WrongSignerError(
            f"{self._registry} is from another signer: {self._source.last_name} has no signature "
            f"by a key that the pinned fingerprint vouches for. {_FRESH_COPY}"
        )

    def _altered(self) -> errors.AlteredError:
        return errors.AlteredError(
            f"{self._registry} has been altered or damaged: {self._source.last_name} does not "
            f"match its signed hash or signature. {_FRESH_COPY}"
        )

    def _roots(self) -> list[Root]:
        """The roots that the updater has verified, oldest first."""
        paths = (self._folder / "root_history").glob("*.root.json")
        roots = [Metadata[Root].from_file(str(path)).signed for path in paths]
        return sorted(roots, key=lambda root: root.version)
