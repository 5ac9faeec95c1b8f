"""The coordinator's address and its enrolled sites. The SuperLink itself stores nothing."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from filelock import FileLock

from fedbold_common import files
from fedbold_common.errors import FedboldError
from fedbold_common.protocol.enrolment import Address, EnrolmentRequest, split_address
from fedbold_common.protocol.peer import Peer
from fedbold_common.records import Document, Record, now


class Member(Record):
    site: Peer
    flower_key: str
    enrolled_at: datetime
    revoked_at: datetime | None = None


class MemberList(Document):
    address: Address | None = None
    members: tuple[Member, ...] = ()


class Stamp(Document):
    """When the file system last changed the list. A copy or a restore cannot keep that time."""

    changed_ns: int


@dataclass(frozen=True)
class Members:
    """Every question reads the file anew, so that a revocation holds at once."""

    path: Path

    def all(self) -> tuple[Member, ...]:
        """Revoked sites too."""
        return self._load().members

    def enrolled(self) -> dict[str, Member]:
        """Nobody counts as enrolled while a restored list has not been confirmed."""
        return {} if self.restore_notice() else self._listed()

    def node_keys(self) -> dict[Peer, bytes]:
        """The key that each enrolled site connects with."""
        return {each.site: each.flower_key.encode() for each in self.enrolled().values()}

    def restore_notice(self) -> str | None:
        """What to tell the operator if the list is not the very file that was last saved."""
        if self._is_in_place():
            return None
        with self._lock():  # Another command may be between the list and its stamp.
            if self._is_in_place():
                return None
        return (
            f"{self.path} was restored or copied, so it may enrol a site that was since revoked. "
            "No site is admitted until you have checked it with `coordinator restored`."
        )

    def require_current(self) -> None:
        if notice := self.restore_notice():
            raise FedboldError(notice)

    def confirm(self) -> None:
        """Take the operator's word that a restored list is up to date."""
        with self._lock():
            if self.path.exists():
                self._stamp()
            else:
                self._stamp_path.unlink(missing_ok=True)

    def peers(self, names: Sequence[str] | None = None) -> list[Peer]:
        """The sites with these names, or all that are enrolled."""
        self.require_current()
        return self._named(names)

    def known_address(self) -> str | None:
        return self._load().address

    def address(self, given: str | None = None) -> str:
        """The address that sites dial. Once given, it is remembered."""
        self.require_current()
        if given:
            split_address(given)
            with self._lock():
                self._save(address=given)
        if address := self.known_address():
            return address
        raise FedboldError(
            f"{self.path.parent} does not know the address that sites will dial. Give it once, as "
            "--address hub.example.org:9443."
        )

    def admit(self, requests: Sequence[EnrolmentRequest]) -> None:
        """Enrol all of these sites or, if one is refused, none. Asking again is harmless."""
        self.require_current()
        with self._lock():
            members = list(self.all())
            for request in requests:
                _require_genuine(request)
                new = Member(site=request.site, flower_key=request.flower_key, enrolled_at=now())
                keys = (new.site, new.flower_key)
                members = [each for each in members if (each.site, each.flower_key) != keys]
                for other in members:
                    _require_no_clash(new, other)
                members.append(new)
            self._save(members=tuple(members))

    def revoke(self, name: str) -> None:
        with self._lock():
            [site] = self._named([name])
            members = tuple(
                each.model_copy(update={"revoked_at": each.revoked_at or now()})
                if each.site == site
                else each
                for each in self.all()
            )
            self._save(members=members)

    def _listed(self) -> dict[str, Member]:
        return {each.site.name: each for each in self.all() if each.revoked_at is None}

    def _named(self, names: Sequence[str] | None) -> list[Peer]:
        enrolled = self._listed()
        for name in names or ():
            if name not in enrolled:
                raise FedboldError(
                    f"No site called {name!r} is enrolled. Enrolled: "
                    f"{', '.join(enrolled) or 'none yet'}."
                )
        return [enrolled[name].site for name in sorted(set(names or enrolled))]

    @property
    def _stamp_path(self) -> Path:
        return self.path.with_suffix(".stamp")

    def _is_in_place(self) -> bool:
        if not self._stamp_path.exists():  # Nothing has been saved since release 0.2.
            return True
        stamp = Stamp.load(self._stamp_path)
        return self.path.exists() and self.path.stat().st_ctime_ns == stamp.changed_ns

    def _stamp(self) -> None:
        Stamp(changed_ns=self.path.stat().st_ctime_ns).save(self._stamp_path)

    def _load(self) -> MemberList:
        return _parse(self.path.read_bytes(), self.path) if self.path.exists() else MemberList()

    def _save(self, **changes: object) -> None:
        was_in_place = self._is_in_place()
        self._load().model_copy(update=changes).save(self.path)
        if was_in_place:
            self._stamp()

    def _lock(self) -> FileLock:
        return FileLock(self.path.with_suffix(".lock"), mode=files.OWNER_ONLY)


@functools.lru_cache(maxsize=1)
def _parse(content: bytes, path: Path) -> MemberList:
    return MemberList.from_bytes(content, str(path))


def _require_genuine(request: EnrolmentRequest) -> None:
    content = EnrolmentRequest.signed_content(request.site, request.flower_key)
    try:
        key = serialization.load_pem_public_key(request.flower_key.encode())
    except ValueError:
        key = None
    if not (
        request.site.signed(content, bytes.fromhex(request.signature))
        and isinstance(key, ec.EllipticCurvePublicKey)
        and isinstance(key.curve, ec.SECP384R1)
    ):
        raise FedboldError(
            f"The request of {request.site.name} was altered after the site signed it. Ask for "
            "a fresh copy."
        )


def _require_no_clash(new: Member, other: Member) -> None:
    name = other.site.name
    if new.site.name != name and (
        new.flower_key == other.flower_key or new.site.masking == other.site.masking
    ):
        raise FedboldError(f"The request has a key of {name}. Each site needs its own keys.")
    if new.site.name.casefold() == name.casefold() and other.revoked_at is None:
        raise FedboldError(
            f"{name} is already enrolled with other keys. If its operator confirms the change, "
            f"run `coordinator revoke {name}` first."
        )
