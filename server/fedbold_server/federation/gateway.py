"""Who may ask what of `coordinator serve`.

On the public port, enrolled sites get Flower's fleet API and the registry's files. On the loopback
port, the holder of the home's secret runs a ServerApp.
"""

import asyncio
import base64
import hmac
from contextlib import suppress
from datetime import UTC, datetime

import httpx
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from fedbold_common.protocol.enrolment import (
    FLEET_PATH,
    HEARTBEAT_SECONDS,
    REGISTRY_PATH,
    VISIT_HEADER,
    MembershipProof,
)
from fedbold_common.protocol.processes import LOOPBACK
from fedbold_server.federation._flower import KEY_HEADER, SuperLink, proves_key
from fedbold_server.federation.link import NODES_PATH, RUNS_PATH, SECRET_HEADER, LinkAddress
from fedbold_server.federation.waiting import may_ask_soon
from fedbold_server.home import CoordinatorHome

MAX_BODY_BYTES = 128 * 2**20
_VISITOR_POLL_SECONDS = 0.2
_SIGNS_OF_LIFE = frozenset(
    {
        "activate-node",
        "send-node-heartbeat",
        "pull-messages",
        "push-messages",
        "pull-object",
        "push-object",
        "confirm-message-received",
    }
)
# Registering is always refused; `site-client doctor` tests its key on it.
_FLEET_CALLS = _SIGNS_OF_LIFE | {"register-node", "deactivate-node"}


class Gateway:
    """The ASGI app behind both ports."""

    def __init__(self, home: CoordinatorHome, link: LinkAddress, public_registry: bool) -> None:
        self._members, self._runs = home.members, home.runs
        self._connected_at: dict[bytes, datetime] = {}
        self.last_connection: datetime | None = None
        self._authority = home.authority.certificate().decode()
        self._link = link
        self._superlink = SuperLink(home.flower_folder / "superlink.log")
        self._pushed = asyncio.Event()
        self._files = StaticFiles(directory=home.registry.folder)
        self._public = Starlette(
            routes=[
                Route(f"{FLEET_PATH}/{{call}}", self._fleet, methods=["POST"]),
                Mount(REGISTRY_PATH, self._files if public_registry else self._members_files),
            ]
        )
        self._private = Starlette(
            routes=[
                Route(NODES_PATH, self._nodes),
                Route(RUNS_PATH, self._start_run, methods=["POST"]),
                Route(f"{RUNS_PATH}/{{run:int}}", self._stop_run, methods=["DELETE"]),
                Route("/v1/runtime/{call}", self._runtime, methods=["POST"]),
            ]
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect):
            if scope["server"] != (LOOPBACK, self._link.port):
                await self._public(scope, receive, send)
                return
            given = Request(scope).headers.get(SECRET_HEADER, "")
            if hmac.compare_digest(given.encode(), self._link.secret.encode()):
                await self._private(scope, receive, send)
            else:
                await Response(status_code=httpx.codes.UNAUTHORIZED)(scope, receive, send)

    async def _members_files(self, scope: Scope, receive: Receive, send: Send) -> None:
        proof = MembershipProof.from_headers(Request(scope).headers)
        member = proof and self._members.enrolled().get(proof.name)
        if proof and member and proof.holds(member.site, self._authority):
            await self._files(scope, receive, send)
        else:
            await Response(status_code=httpx.codes.UNAUTHORIZED)(scope, receive, send)

    async def _fleet(self, request: Request) -> Response:
        call, superlink, pushed = request.path_params["call"], self._superlink, self._pushed
        if call not in _FLEET_CALLS:
            return Response(status_code=httpx.codes.NOT_FOUND)
        if (key := self._enrolled_key(request)) is None:
            return Response(status_code=httpx.codes.UNAUTHORIZED)
        if (body := await _limited_body(request)) is None:
            return Response(status_code=httpx.codes.REQUEST_ENTITY_TOO_LARGE)
        async with superlink.turn:
            if call == "push-messages" and not superlink.is_own_reply(key, body):
                return Response(status_code=httpx.codes.FORBIDDEN)
            if call == "activate-node":
                superlink.begin_connection(key)
                self._connected_at[key] = self.last_connection = datetime.now(UTC)
            answer = await superlink.call(f"{FLEET_PATH}/{call}", request.headers, body)
            if answer.is_success and call in _SIGNS_OF_LIFE:
                superlink.heard_from(key)
        if call == "pull-messages" and answer.is_success and not answer.content:
            return await self._no_message(
                _relay(answer), key, VISIT_HEADER in request.headers, pushed
            )
        return _relay(answer)

    async def _no_message(
        self, answer: Response, key: bytes, visiting: bool, pushed: asyncio.Event
    ) -> Response:
        if visiting and not self._may_ask_soon(key):
            answer.headers[VISIT_HEADER] = "over"
            return answer
        # The site polls without a pause. Holding an empty answer makes that cheap, and releasing
        # it when a request is pushed makes a round start at once.
        with suppress(TimeoutError):
            seconds = _VISITOR_POLL_SECONDS if visiting else HEARTBEAT_SECONDS
            await asyncio.wait_for(pushed.wait(), seconds)
        return answer

    def _may_ask_soon(self, key: bytes) -> bool:
        names = {peer.name for peer, each in self._members.node_keys().items() if each == key}
        return any(
            may_ask_soon(folder, name, self._connected_at[key])
            for folder, run in self._runs.open_runs().items()
            for name in names.intersection(run.sites)
        )

    def _enrolled_key(self, request: Request) -> bytes | None:
        named = request.headers.get(KEY_HEADER)
        for key in self._members.node_keys().values():
            if base64.b64encode(key).decode() == named and proves_key(request, key):
                return key
        return None

    async def _runtime(self, request: Request) -> Response:
        body = await request.body()
        async with self._superlink.turn:
            answer = await self._superlink.call(request.url.path, request.headers, body)
        if request.path_params["call"] == "push-messages":
            self._pushed.set()
            self._pushed = asyncio.Event()
        return _relay(answer)

    async def _nodes(self, _: Request) -> Response:
        async with self._superlink.turn:
            return JSONResponse(self._superlink.connected_keys())

    async def _start_run(self, _: Request) -> Response:
        async with self._superlink.turn:
            return JSONResponse(self._superlink.start_run().model_dump())

    async def _stop_run(self, request: Request) -> Response:
        async with self._superlink.turn:
            self._superlink.stop_run(request.path_params["run"])
        return Response()


async def _limited_body(request: Request) -> bytes | None:
    """The request's body, or None as soon as it is too large."""
    received = bytearray()
    async for chunk in request.stream():
        received += chunk
        if len(received) > MAX_BODY_BYTES:
            return None
    return bytes(received)


def _relay(answer: httpx.Response) -> Response:
    kind = answer.headers.get("content-type")
    return Response(answer.content, answer.status_code, media_type=kind)
