"""Check everything that a run needs of a site, and say what to fix."""

import ssl
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from importlib.metadata import requires, version

import httpx

from fedbold_client.federation._flower import knock
from fedbold_client.federation.enrolment import flower_key, load_kit
from fedbold_client.home import SiteHome
from fedbold_common.data.cohort import Cohort
from fedbold_common.errors import FedboldError
from fedbold_common.protocol.enrolment import RELEASE_HEADER, Kit
from fedbold_common.protocol.plan import RELEASE

# What Flower's authentication tolerates, in seconds.
_MAX_AHEAD, _MAX_BEHIND = 5, 300


@dataclass(frozen=True)
class Finding:
    check: str
    ok: bool
    message: str


def examine(home: SiteHome, read: Callable[[], Cohort] | None = None) -> Iterator[Finding]:
    """Every check that can be made. Those that depend on a failed one are left out."""
    yield (keys := _finding("keys", lambda: _keys(home)))
    yield _finding("flower", _flower_version)
    yield _finding("peers", lambda: _peers(home))
    yield (kit := _finding("kit", lambda: f"The coordinator is at {load_kit(home).address}."))
    if keys.ok and kit.ok:
        connection = list(examine_connection(home, load_kit(home)))
        yield from connection
        if all(finding.ok for finding in connection):
            yield _finding("registry", lambda: _registry(home))
    yield _finding("ledger", lambda: _ledger(home))
    if read:
        yield _finding("data", lambda: _data(home, read()))


def examine_connection(home: SiteHome, kit: Kit) -> Iterator[Finding]:
    try:
        response = knock(kit, flower_key(home))
    except httpx.HTTPError as error:
        yield _unreachable(kit, error)
        return
    if RELEASE_HEADER not in response.headers:
        yield Finding("reach", False, f"{kit.address} is no coordinator. Ask for a new kit.")
        return
    yield Finding("reach", True, f"{kit.address} answers.")
    yield Finding("certificate", True, "It is signed by the authority in the kit.")
    yield _finding("versions", lambda: _release(response.headers[RELEASE_HEADER]))
    yield (clock := _finding("clock", lambda: _clock(response.headers["date"])))
    if clock.ok:
        yield _finding("enrolment", lambda: _enrolment(response))


def _finding(check: str, run: Callable[[], str]) -> Finding:
    try:
        return Finding(check, True, run())
    except (FedboldError, OSError) as error:
        return Finding(check, False, str(error))


def _unreachable(kit: Kit, error: BaseException) -> Finding:
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, ssl.SSLCertVerificationError):
        return Finding(
            "certificate",
            False,
            f"The certificate of {kit.address} is not the kit's ({cause.verify_message}). Check "
            "this machine's date, exempt the address from TLS inspection, or ask for a new kit.",
        )
    return Finding(
        "reach",
        False,
        f"{kit.address} does not answer ({error}). Check that `coordinator serve` runs, and that "
        "this site's firewall lets it dial that port.",
    )


def _keys(home: SiteHome) -> str:
    identity = home.keys.require()
    flower_key(home)
    for path in home.keys.folder.iterdir():
        if path.stat().st_mode & 0o077:
            raise FedboldError(f"Other users can read {path}. Run `chmod 600` on it.")
    return f"{identity.name}, fingerprint {identity.fingerprint}."


def _flower_version() -> str:
    pin = next(each for each in requires("fedbold") or [] if each.startswith("flwr"))
    if pin.rpartition("==")[2] != version("flwr"):
        raise FedboldError(f"Flower is {version('flwr')}. Run `pip install '{pin}'`.")
    return f"Flower is {version('flwr')}."


def _peers(home: SiteHome) -> str:
    peers, least = home.peers.all(), home.policy.load().least_pinned_peers
    if len(peers) < least:
        raise FedboldError(
            f"A run needs {least} pinned peers, and this site has {len(peers)}. Give a roster to "
            "`site-client enroll --roster`, or each operator's identity to `site-client pin`."
        )
    return f"Pinned: {', '.join(peers)}."


def _release(theirs: str) -> str:
    if theirs != RELEASE:
        raise FedboldError(
            f"The coordinator runs fedbold {theirs!r} and this site {RELEASE!r}. Install the same "
            "release; keys and enrolment are kept."
        )
    return f"Both run fedbold {RELEASE}."


def _clock(their_date: str) -> str:
    # The header is cut to whole seconds, and is up to a second old.
    ahead = (datetime.now(UTC) - parsedate_to_datetime(their_date)).total_seconds() - 1
    if not -_MAX_BEHIND < ahead < _MAX_AHEAD:
        raise FedboldError(
            f"This machine's clock is {abs(ahead):.0f} s {'ahead of' if ahead > 0 else 'behind'} "
            "the coordinator's, so Flower refuses it. Turn on NTP on both."
        )
    return "It agrees with the coordinator's."


def _enrolment(response: httpx.Response) -> str:
    if response.status_code == httpx.codes.UNAUTHORIZED:
        raise FedboldError(
            "The coordinator refuses this site's key: it is not enrolled, or was revoked. Send "
            "the request that `site-client enroll --name NAME` writes."
        )
    if response.is_server_error:
        raise FedboldError(
            "The coordinator's SuperLink is not up. If that lasts, tell its operator."
        )
    return "The coordinator accepts this site's key."


def _registry(home: SiteHome) -> str:
    overview = home.registry.overview()
    if overview.notice:
        raise FedboldError(overview.notice)
    if overview.relisted:
        raise FedboldError(
            f"The registry lists {', '.join(overview.relisted)}, which it had withdrawn, so the "
            "coordinator may be on an old backup. Ask its operator to withdraw again, and to "
            "check which sites were revoked."
        )
    return f"Verified. Its models: {', '.join(overview.models) or 'none yet'}."


def _ledger(home: SiteHome) -> str:
    notice = home.ledger.check_registry().notice
    if fault := home.ledger.damage():
        raise FedboldError(fault)
    agrees = notice or "It has a debit for each card in the registry that names this site."
    return f"Spent: {home.ledger.statement()}. {agrees}"


def _data(home: SiteHome, cohort: Cohort) -> str:
    home.policy.require_cohort_size(len(cohort))
    found = f"{len(cohort)} usable subjects with {cohort.atlas.size} regions"
    return f"{found}; {len(cohort.exclusions)} left out."
