"""The coordinator's registry, sites and runs, failed ones too, as plain values."""

from contextlib import suppress
from typing import Any

import httpx

from fedbold_common.records import now
from fedbold_server.federation import link
from fedbold_server.federation.members import Member
from fedbold_server.federation.run_store import FederatedRun
from fedbold_server.federation.waiting import current_waits
from fedbold_server.home import CoordinatorHome


def overview(home: CoordinatorHome) -> dict[str, Any]:
    connected, expiry = None, home.registry.first_expiry()
    with suppress(link.NotServingError, httpx.HTTPError):
        connected = link.connected_keys(home)

    def state(member: Member) -> str:
        if member.revoked_at:
            return "revoked"
        return "connected" if member.flower_key in (connected or ()) else "not connected"

    return {
        "address": home.members.known_address(),
        "serving": connected is not None,
        "restored": home.members.restore_notice(),
        "registry": {
            "expires_at": expiry.date.isoformat(),
            "expired": expiry.date <= now(),
            "note": str(expiry),
        },
        "sites": [
            {"name": each.site.name, "state": state(each), "fingerprint": each.site.fingerprint}
            for each in home.members.all()
        ],
        "runs": [_about(run) for run in home.runs.all()],
    }


def _about(run: FederatedRun) -> dict[str, Any]:
    status = run.status()
    going_on = status.state in ("running", "waiting")
    waits = [each for each in current_waits(run.folder) if going_on and each.is_notable()]
    return {
        "run": run.id,
        "plan": run.plan.sha256,
        "task": run.plan.kind,
        "sites": run.plan.names,
        **status.model_dump(mode="json", exclude={"format_version"}),
        "waiting": [wait.model_dump(mode="json") | {"note": str(wait)} for wait in waits],
    }
