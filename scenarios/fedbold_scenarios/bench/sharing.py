"""The time and memory of `jda-3wd`, from loaded scans and a sealed bundle to an answer."""

import resource
import time
from collections.abc import Iterator
from pathlib import Path

from fedbold_client.identity import Identity
from fedbold_client.sharing.bundle import Bundle
from fedbold_client.sharing.envelope import seal, unseal
from fedbold_client.sharing.fitting import fit_scanner
from fedbold_common.data.cohort import Atlas
from fedbold_common.sharing.methods import THREE_WAY, make_estimator
from fedbold_scenarios.bench import BenchOptions, Figure, gigabytes
from fedbold_scenarios.synthetic import SyntheticSite, simulate


def time_sharing(options: BenchOptions, folder: Path) -> Iterator[Figure]:
    """Time one task, by default of the size of NYU to UM. The peak is this whole process's."""
    atlas, path = Atlas(size=options.regions or 90), folder / "bundle"
    source, target = (
        simulate(SyntheticSite(name, options.subjects or size, time_points=200, effect=0.05), atlas)
        for name, size in (("source", 175), ("target", 140))
    )
    sender, recipient = Identity.generate("source"), Identity.generate("target")
    estimator, peers = make_estimator(THREE_WAY), {sender.name: sender.public}
    start = time.perf_counter()
    path.write_bytes(seal(Bundle.of(source).to_parquet(), sender, recipient.public))
    bundle = Bundle.from_parquet(unseal(path, recipient, peers)[0], str(path))
    fit_scanner({THREE_WAY: estimator}, bundle, target.cohort)
    yield Figure(
        f"{THREE_WAY}, {len(source.labels):,} and {len(target.labels):,} subjects",
        time.perf_counter() - start,
        "s",
        peak_gb=gigabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss),
        note=f"{atlas.size} regions, {len(estimator.history_)} rounds",
    )
