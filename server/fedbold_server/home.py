"""The coordinator's home folder, and what it keeps there."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedbold_common.cli import home_folder
from fedbold_common.protocol.enrolment import EnrolmentRequest
from fedbold_common.protocol.processes import exclusive
from fedbold_common.protocol.roster import Roster
from fedbold_server.federation.members import Members
from fedbold_server.federation.run_store import RunStore
from fedbold_server.federation.tls import CertificateAuthority
from fedbold_server.registry import Registry


@dataclass(frozen=True)
class CoordinatorHome:
    path: Path

    @classmethod
    def open(cls, path: Path | None = None) -> "CoordinatorHome":
        """The home at `path`, or in the default place. It must hold a registry."""
        return cls(Registry(home_folder(path, "coordinator")).home)

    @property
    def registry(self) -> Registry:
        return Registry(self.path)

    @property
    def members(self) -> Members:
        return Members(self.path / "sites.json")

    @property
    def runs(self) -> RunStore:
        return RunStore(self.path / "runs")

    @property
    def authority(self) -> CertificateAuthority:
        return CertificateAuthority(self.path / "tls")

    @property
    def serve_lock(self) -> Path:
        return self.path / "serve.lock"

    @property
    def flower_folder(self) -> Path:
        return self.path / "flower"

    @property
    def roster_path(self) -> Path:
        return self.path / "roster.json"

    def confirm_restore(self) -> None:
        """Take a restored home into use, once its operator has checked the sites and models."""
        self.registry.renew_after_restore()
        self.members.confirm()

    def enrol(self, requests: Sequence[EnrolmentRequest], address: str | None = None) -> Roster:
        """Admit these sites, and return the roster of all that are then enrolled."""
        self.members.address(address)
        self.members.admit(requests)
        return Roster(
            address=self.members.address(),
            ca_certificate=self.authority.certificate().decode(),
            registry_root=self.registry.first_root().decode(),
            sites=tuple(self.members.peers()),
        )

    def renew_tls(self) -> Roster:
        """Replace the certificate authority, and return the roster by which sites learn it."""
        with exclusive(self.serve_lock, "Stop `coordinator serve` first, and start it afterwards."):
            self.members.address()
            self.authority.discard()
            return self.enrol([])
