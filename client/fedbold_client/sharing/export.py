"""`share`, the only export of per-subject data: prepare it, show it to the operator, write it."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path

from fedbold_client.home import SiteHome
from fedbold_client.home.consent import require_consent
from fedbold_client.home.outbox import Draft
from fedbold_client.identity import Identity
from fedbold_client.sharing.bundle import Bundle
from fedbold_client.sharing.envelope import seal
from fedbold_common.data.atlases import describe
from fedbold_common.data.cohort import LabelledCohort
from fedbold_common.data.labels import label_cohort
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.data.scans import read_cohort
from fedbold_common.errors import FedboldError
from fedbold_common.progress import Progress, silent
from fedbold_common.protocol.peer import Peer
from fedbold_common.sharing.base import MIN_PER_CLASS
from fedbold_common.sharing.features import edge_count, regions_used


@dataclass(frozen=True, eq=False)
class Export:
    """A bundle that the policy allows. Nothing is written or logged until `write`."""

    home: SiteHome
    out: Path
    sender: Identity
    recipient: Peer
    labelled: LabelledCohort

    def statement(self) -> str:
        """Exactly what will leave."""
        atlas, classes = self.labelled.cohort.atlas, self.labelled.classes
        size, positives = len(self.labelled.labels), int(self.labelled.labels.sum())
        return (
            f"This will leave {self.sender.name}, in a file that only {self.recipient.name} can "
            f"open (fingerprint {self.recipient.fingerprint}):\n"
            f"  - one row for each of {size:,} subjects, in random order\n"
            f"  - in each row, the subject's diagnosis: {positives:,} positive ({classes.positive})"
            f" and {size - positives:,} negative ({classes.negative})\n"
            f"  - in each row, the {edge_count(atlas):,} Pearson correlations between "
            f"{regions_used(atlas)} regions\n"
            f"  - the names of those two classes, and of the {describe(atlas)}\n"
            "Anyone who sees the file can read both sites' names and fingerprints, and tell the "
            "number of subjects from its size.\n"
            "It holds no subject id, path, time series or other column of the table.\n"
            "Connectivity can still identify a person: whoever has another scan of someone can "
            "find their row and read the diagnosis. No noise is added, no epsilon covers it, and "
            "it cannot be taken back."
        )

    def write(self, purpose: str | None = None) -> None:
        detail = (
            f"labels and Pearson edges of {len(self.labelled.labels)} subjects, for "
            f"{self.recipient.name}, fingerprint {self.recipient.fingerprint}"
        )

        def draft() -> Draft:
            content = seal(Bundle.of(self.labelled).to_parquet(), self.sender, self.recipient)
            self.home.scan_marks.record(hashlib.sha256(content).hexdigest(), self.labelled.cohort)
            return Draft(content, detail, math.inf)

        key = hashlib.sha256(f"{self.labelled.sha256} {detail}".encode()).hexdigest()
        purpose = purpose or f"Not stated. It lets {self.recipient.name} fit its own classifiers."
        self.home.outbox.deliver(self.out, key, draft, "bundle shared", purpose)


def prepare_export(
    home: SiteHome,
    data: Path,
    labels: LabelOptions,
    peer: str,
    out: Path,
    scans: ScanOptions | None = None,
    progress: Progress = silent,
) -> Export:
    policy = home.policy.load()
    if not policy.allow_sharing:
        raise FedboldError(
            "This site's policy does not allow sharing, which exports every subject's features and "
            f"diagnosis. Where that is approved, set `allow_sharing = true` in {home.policy.path}."
        )
    sender, recipient = home.keys.require(), home.peers.require(peer)
    if out.is_dir():
        raise FedboldError(f"{out} is a folder. Give --out the name of a new file.")
    home.outbox.require_free(out)
    labelled = label_cohort(read_cohort(data, scans or ScanOptions(), progress=progress), labels)
    size, positives = len(labelled.labels), int(labelled.labels.sum())
    require_consent(home, labelled.cohort)
    home.policy.require_cohort_size(size)
    if min(positives, size - positives) < MIN_PER_CLASS:
        raise FedboldError(
            f"{labels.table} gives {positives} positive and {size - positives} negative subjects, "
            f"and a bundle needs {MIN_PER_CLASS} of each. Check --label-column and --positive."
        )
    return Export(home, out, sender, recipient, labelled)
