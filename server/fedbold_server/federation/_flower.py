"""Every use of Flower's private modules at the coordinator. Read it again when the pin moves.

`coordinator serve` holds a SuperLink in its own process, with its state in memory. It is built
from Flower's fleet API, for sites, and runtime API, for the ServerApp. Flower's control API, which
has no login, is left out, and so is every executor: no app bundle exists.
"""

import asyncio
import logging
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import httpx
from fastapi import FastAPI, HTTPException
from flwr.app import Context, Error, Message, RecordDict
from flwr.app.message import make_message
from flwr.common.constant import (
    HEARTBEAT_PATIENCE,
    NOOP_ACCOUNT_NAME,
    NOOP_FLWR_AID,
    SUPERLINK_NODE_ID,
    ErrorCode,
    Status,
)
from flwr.common.serde_utils import metadata_from_proto
from flwr.proto.fleet_pb2 import ActivateNodeRequest, PushMessagesRequest
from flwr.proto.message_pb2 import Metadata, ObjectTree, PullObjectRequest
from flwr.proto.node_pb2 import NodeInfo
from flwr.proto.runtime_pb2 import PullAppMessagesRequest, SendTaskHeartbeatRequest
from flwr.server.superlink.linkstate import LinkStateFactory
from flwr.supercore.constant import (
    FLEET_HTTP_PUBLIC_KEY_HEADER,
    FLWR_IN_MEMORY_DB_NAME,
    NOOP_FEDERATION_ID,
    NodeStatus,
    TaskType,
)
from flwr.supercore.error import http_error_translator
from flwr.supercore.inflatable.inflatable_protobuf_utils import (
    make_confirm_message_received_fn_protobuf,
    make_pull_object_fn_protobuf,
)
from flwr.supercore.inflatable.inflatable_utils import (
    ObjectPullError,
    pull_and_inflate_object_from_tree,
)
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.logger import FLOWER_LOGGER
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.protobuf.translation import ProtobufTranslationMiddleware
from flwr.supercore.routers.runtime import create_runtime_router
from flwr.supercore.run import Run
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.grid import HttpGrid
from flwr.superlink.routers.fleet.node_auth import NodeAuthMiddleware, authenticate_node
from flwr.superlink.routers.fleet.router import router as fleet_router
from flwr.superlink.servicer.runtime import runtime_handlers
from google.protobuf.message import DecodeError
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request

from fedbold_common.protocol.enrolment import SILENCE_SECONDS
from fedbold_server.federation.link import FlowerRun

KEY_HEADER = FLEET_HTTP_PUBLIC_KEY_HEADER
"""Where a node names its key."""

_TASK_HEARTBEAT_SECONDS = 15


class SuperLink:
    """Use it from one event loop, holding `turn`: Flower takes its locks in more than one order."""

    def __init__(self, log_path: Path) -> None:
        FLOWER_LOGGER.handlers = [logging.FileHandler(log_path, mode="w")]
        FLOWER_LOGGER.setLevel(logging.WARNING)
        factory = LinkStateFactory(
            FLWR_IN_MEMORY_DB_NAME, NoOpFederationManager(), ObjectStoreFactory()
        )
        app = FastAPI(
            openapi_url=None,
            middleware=[
                Middleware(BaseHTTPMiddleware, dispatch=http_error_translator),
                Middleware(ProtobufTranslationMiddleware),
                Middleware(NodeAuthMiddleware),
            ],
        )
        app.state.linkstate_factory = app.state.runtime_state_factory = factory
        app.state.runtime_handlers = runtime_handlers
        app.state.enable_supernode_auth = True
        app.include_router(fleet_router)
        app.include_router(create_runtime_router("SuperLink"))
        self.turn = asyncio.Lock()
        self._state = factory.state()
        self._calls = httpx.AsyncClient(transport=httpx.ASGITransport(app), trust_env=False)

    async def call(self, path: str, headers: Mapping[str, str], body: bytes) -> httpx.Response:
        # One value a name: Flower must see the very key that the gateway admitted.
        kept = {
            name: headers[name]
            for name in headers
            if name.startswith("flwr-") or name in ("content-type", "accept")
        }
        return await self._calls.post(f"http://superlink{path}", headers=kept, content=body)

    def begin_connection(self, key: bytes) -> None:
        """Prepare for `activate-node`. Flower would shut out a node that restarted too soon."""
        if node := self._state.get_node_id_by_public_key(key):
            self._state.deactivate_node(node)
            # Each connection is asked anew, so what the last one left would be answered twice.
            self._state.get_message_ins(node, limit=None)
        else:
            self._state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, 0)

    def heard_from(self, key: bytes) -> None:
        if node := self._state.get_node_id_by_public_key(key):
            self._state.acknowledge_node_heartbeat(node, SILENCE_SECONDS / HEARTBEAT_PATIENCE)

    def connected_keys(self) -> list[str]:
        nodes = self._state.get_node_info(statuses=[NodeStatus.ONLINE])
        return [node.public_key.decode() for node in nodes]

    def is_own_reply(self, key: bytes, body: bytes) -> bool:
        """Flower would also let a node push a request, or a reply in another node's name."""
        try:
            messages = PushMessagesRequest.FromString(body).messages_list
        except DecodeError:
            return False
        node = self._state.get_node_id_by_public_key(key)
        return all(each.metadata.src_node_id == node for each in messages)

    def start_run(self) -> FlowerRun:
        state = self._state
        for ended in state.get_run_info(statuses=[Status.FINISHED]):
            state.cleanup_run(ended.run_id)  # A command that was killed leaves its messages.
        run_id = state.create_run(
            None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
        )
        task_id = state.get_run_info(run_ids=[run_id])[0].primary_task_id or 0
        token = state.claim_task(task_id) or ""
        state.activate_task(task_id)
        return FlowerRun(run_id=run_id, task_id=task_id, token=token)

    def stop_run(self, run_id: int) -> None:
        self._state.stop_run(run_id)


def proves_key(request: Request, key: bytes) -> bool:
    """Whether the headers hold a fresh signature by `key`. The body is not read."""
    request.state.protobuf_request = ActivateNodeRequest(public_key=key)
    try:
        authenticate_node(request)
    except HTTPException:
        return False
    return True


class _RuntimeClient(RuntimeHttpClient):
    """Flower's own constructor parses the machine's proxy settings, and fails on some."""

    def __init__(self, client: httpx.Client, token: str) -> None:
        self._client, self._base_url = client, str(client.base_url).rstrip("/")
        self._interceptors, self._retry_invoker = (RuntimeTokenHttpInterceptor(token),), None


class LinkGrid(HttpGrid):
    """A grid that never retries, and never waits for a reply that is still being uploaded."""

    def __init__(self, client: httpx.Client, run: FlowerRun) -> None:
        super().__init__(token=run.token)
        self._client = _RuntimeClient(client, run.token)
        self._arriving: dict[str, tuple[Metadata, ObjectTree]] = {}
        self._last_heartbeat = time.monotonic()
        self.set_run(Run.create_empty(run.run_id))
        self.context = Context(run.run_id, SUPERLINK_NODE_ID, {}, RecordDict(), {})
        TaskIdentity.task_id, TaskIdentity.run_id = run.task_id, run.run_id
        TaskIdentity.node_id = SUPERLINK_NODE_ID

    def get_nodes(self) -> Iterable[NodeInfo]:
        if time.monotonic() - self._last_heartbeat > _TASK_HEARTBEAT_SECONDS:
            self._runtime_client.SendTaskHeartbeat(SendTaskHeartbeatRequest())
            self._last_heartbeat = time.monotonic()
        return super().get_nodes()

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        wanted = set(message_ids)
        found = self._runtime_client.PullMessages(
            PullAppMessagesRequest(message_ids=wanted - self._arriving.keys())
        )
        for message, tree in zip(found.messages_list, found.message_object_trees, strict=True):
            self._arriving[message.metadata.reply_to_message_id] = (message.metadata, tree)
        whole = [each for each in wanted & self._arriving.keys() if not self._is_uploading(each)]
        return [self._download(*self._arriving.pop(each)) for each in whole]

    def _is_uploading(self, request_id: str) -> bool:
        """A site uploads the root of a reply last."""
        _, tree = self._arriving[request_id]
        request = PullObjectRequest(node=self.node, object_id=tree.object_id)
        root = self._runtime_client.PullObject(request)
        return root.object_found and not root.object_available

    def _download(self, metadata: Metadata, tree: ObjectTree) -> Message:
        """A reply that was given up or cannot be parsed becomes an error, like a lost one."""
        client, run_id = self._runtime_client, self.run.run_id
        pull = make_pull_object_fn_protobuf(client.PullObject, self.node, run_id)
        confirm = make_confirm_message_received_fn_protobuf(
            client.ConfirmMessageReceived, self.node, run_id
        )
        # The envelope's metadata was checked by the SuperLink. The copy inside was not.
        checked = metadata_from_proto(metadata)
        with suppress(ObjectPullError, DecodeError, LookupError, TypeError, ValueError):
            reply = pull_and_inflate_object_from_tree(
                tree, pull, confirm, return_type=Message, max_tries_per_object=1
            )
            if reply.has_content():
                return make_message(checked, reply.content)
        return make_message(checked, error=Error(ErrorCode.MESSAGE_UNAVAILABLE))
