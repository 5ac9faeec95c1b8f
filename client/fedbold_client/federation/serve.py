"""Dial the coordinator and answer it: for one visit, or until stopped and through any fault."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import httpx

from fedbold_client.federation._flower import Connection, connect
from fedbold_client.federation.doctor import examine_connection
from fedbold_client.federation.enrolment import flower_key, load_kit
from fedbold_client.federation.plan_data import DataSource
from fedbold_client.federation.site import Site, client_app
from fedbold_client.home import SiteHome
from fedbold_common.encoders.devices import require_device
from fedbold_common.errors import FedboldError
from fedbold_common.protocol.enrolment import Kit
from fedbold_common.protocol.errors import Refusal
from fedbold_common.protocol.processes import exclusive

_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 5
_VISIT_ATTEMPTS = 4
_MAX_IDLE_SECONDS = 30
"""How long a visit waits for other sites' work on a round."""


def serve(
    home: SiteHome, source: DataSource, tell: Callable[[str], None], device: str = "auto"
) -> NoReturn:
    """Answer approved plans until interrupted."""
    with _serving(home, source, tell, device) as site:
        while True:
            kit = _wait_until_admitted(home, tell)
            tell(f"Connected to {kit.address}. Waiting for plans.")
            try:
                with connect(kit, flower_key(home)) as connection:
                    _answer(connection, site, home)
            except Exception as error:
                # Only the operator hears the cause. The coordinator asks a new connection again.
                tell(f"The connection ended: {_cause(error)}.")
            time.sleep(_SHORTEST_PAUSE_SECONDS)


def serve_once(
    home: SiteHome, source: DataSource, tell: Callable[[str], None], device: str = "auto"
) -> None:
    """Answer what is waiting, and whatever can follow at once. Fail if a scheduler should know."""
    with _serving(home, source, tell, device) as site:
        for attempt in range(1, _VISIT_ATTEMPTS + 1):
            kit = load_kit(home)
            if fault := next((each for each in examine_connection(home, kit) if not each.ok), None):
                cause = fault.message
            else:
                try:
                    with connect(kit, flower_key(home), visit=True) as connection:
                        declined = _visit(connection, site, tell)
                    break
                except Exception as error:
                    cause = f"The connection ended: {_cause(error)}."
            if attempt == _VISIT_ATTEMPTS:
                raise FedboldError(f"{cause} Nothing is lost: the next visit goes on from here.")
            time.sleep(_SHORTEST_PAUSE_SECONDS * 2**attempt)
    if declined:
        raise FedboldError(f"This site declined a request, which stops its run. {declined}")


@contextmanager
def _serving(
    home: SiteHome, source: DataSource, tell: Callable[[str], None], device: str
) -> Iterator[Site]:
    load_kit(home)
    home.policy.load()
    require_device(device)
    with exclusive(home.path / "serve.lock", f"`site-client serve` is already running for {home}."):
        site = Site(home, source, tell, device)
        site.survey()  # Faults show now, and not when the first plan arrives.
        yield site


def _visit(connection: Connection, site: Site, tell: Callable[[str], None]) -> Exception | None:
    """Return why a request was declined, unless it was only for want of an approval."""
    app, last_work, declined = client_app(lambda _: site), time.monotonic(), None
    connection.begin()
    while not connection.visit_over.is_set():
        site.last_failure = None
        if connection.answer_next(app):
            last_work = time.monotonic()
        elif time.monotonic() - last_work > _MAX_IDLE_SECONDS:
            tell("The coordinator is busy with other sites. The next visit goes on from here.")
            return declined
        if getattr(site.last_failure, "code", None) != Refusal.NOT_APPROVED:
            declined = site.last_failure or declined
    tell("Nothing more is waiting for this site.")
    return declined


def _answer(connection: Connection, site: Site, home: SiteHome) -> NoReturn:
    app, approvals_when_declining = client_app(lambda _: site), None
    connection.begin()
    while True:
        approvals = home.plans.approval_times()
        if approvals_when_declining not in (None, approvals):
            # Beginning anew makes the coordinator ask again, now that the operator has approved.
            connection.begin()
            approvals_when_declining = None
        site.last_failure = None
        connection.answer_next(app)
        if getattr(site.last_failure, "code", None) == Refusal.NOT_APPROVED:
            approvals_when_declining = approvals
            with suppress(FedboldError):  # An approved plan will name the fault.
                site.survey()


def _cause(error: Exception) -> str:
    if not isinstance(error, httpx.HTTPStatusError):
        return f"{type(error).__name__} ({error})"
    if error.response.status_code == httpx.codes.FORBIDDEN:
        return "the run had stopped"
    return f"the coordinator answered {error.response.status_code} {error.response.reason_phrase}"


def _wait_until_admitted(home: SiteHome, tell: Callable[[str], None]) -> Kit:
    """Retry with growing pauses, naming each cause once. A new kit is used as soon as it is in."""
    told, pause = "", _SHORTEST_PAUSE_SECONDS
    while True:
        kit = load_kit(home)
        fault = next((each for each in examine_connection(home, kit) if not each.ok), None)
        if fault is None:
            return kit
        if fault.check != told:
            tell(f"{fault.message} Trying again until it works.")
            told = fault.check
        time.sleep(pause)
        pause = min(pause * 1.3, _LONGEST_PAUSE_SECONDS)
