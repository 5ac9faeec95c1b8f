"""The one object that stands for a site's home folder."""

from contextlib import AbstractContextManager
from pathlib import Path

from fedbold_client.home.class_marks import ClassMarks
from fedbold_client.home.ledger import Ledger
from fedbold_client.home.log import SiteLog
from fedbold_client.home.outbox import Outbox
from fedbold_client.home.peers import Peers
from fedbold_client.home.plans import Plans
from fedbold_client.home.policy import PolicyFile
from fedbold_client.home.scan_marks import ScanMarks
from fedbold_client.identity import KeyStore
from fedbold_client.trust import TrustedRegistry
from fedbold_common.encoders.lookup import allow_plugins


class SiteHome:
    """Each part reads its files when it is asked, so a long-lived object is never out of date."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.keys = KeyStore(self.path / "keys")
        self.policy = PolicyFile(self.path / "policy.toml")
        self.log = SiteLog(self.path / "log.jsonl")
        self.registry = TrustedRegistry(self.path)
        self.ledger = Ledger(
            self.path / "ledger.json", self.log, self.policy, self.keys, self.registry
        )
        self.outbox = Outbox(self.path / "outbox", self.ledger, self.log)
        self.peers = Peers(self.path / "peers.json", self.keys, self.log)
        self.plans = Plans(self.path / "plans", self.log)
        self.scan_marks = ScanMarks(self.path / "scan-marks")
        self.class_marks = ClassMarks(self.path / "class-marks")

    def plugins(self) -> AbstractContextManager[None]:
        """Within the block, the plug-in encoders that the policy names may run, and no others."""
        return allow_plugins(*self.policy.load().plugins)

    def __str__(self) -> str:
        return str(self.path)
