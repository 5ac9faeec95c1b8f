"""Every use of Flower's private modules at a site. Read it again when the pinned version moves.

The site is a Flower node within its own process: it calls the fleet API itself and hands each
message to the installed ClientApp. Flower's SuperNode program would download the coordinator's
code, open a local port, and drop a reply that it failed to send.
"""

import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Context, Message, RecordDict
from flwr.app.message import remove_content_from_message
from flwr.clientapp import ClientApp
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL
from flwr.common.serde import message_to_proto
from flwr.proto.fleet_pb2 import (
    ActivateNodeRequest,
    DeactivateNodeRequest,
    PullMessagesRequest,
    PushMessagesRequest,
    RegisterNodeFleetRequest,
)
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.message_pb2 import ObjectTree
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_protobuf_utils import (
    make_confirm_message_received_fn_protobuf,
    make_pull_object_fn_protobuf,
    make_push_object_fn_protobuf,
)
from flwr.supercore.inflatable.inflatable_utils import pull_and_inflate_object_from_tree
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from fedbold_client.proxies import proxy_for
from fedbold_common.protocol.enrolment import (
    CALL_TIMEOUT_SECONDS,
    HEARTBEAT_SECONDS,
    VISIT_HEADER,
    Kit,
)


class _FleetClient(FleetHttpClient):
    """Flower's own constructor parses the machine's proxy settings, and fails on some."""

    def __init__(self, kit: Kit, key: ec.EllipticCurvePrivateKey) -> None:
        self.public_key = public_key_to_bytes(key.public_key())
        self._base_url, self._retry_invoker = f"https://{kit.address}", None
        self._interceptors = (NodeAuthHttpInterceptor(key, key.public_key()),)
        self._client = httpx.Client(
            verify=ssl.create_default_context(cadata=kit.ca_certificate),
            timeout=CALL_TIMEOUT_SECONDS,
            proxy=proxy_for(self._base_url),
            trust_env=False,
        )

    def visit(self, on_end: Callable[[], None]) -> None:
        """Ask the coordinator to say when nothing more is to come."""

        def listen(response: httpx.Response) -> None:
            if VISIT_HEADER in response.headers:
                on_end()

        self._client.headers[VISIT_HEADER] = "once"
        self._client.event_hooks = {"response": [listen]}

    def leave(self, node: Node) -> None:
        self._client.timeout = httpx.Timeout(2)
        with suppress(httpx.HTTPError):
            self.DeactivateNode(DeactivateNodeRequest(node_id=node.node_id))


def knock(kit: Kit, key: ec.EllipticCurvePrivateKey) -> httpx.Response:
    """Make a signed request that changes nothing: the SuperLink lets no node register itself."""
    with _FleetClient(kit, key) as client:
        try:
            client.RegisterNode(RegisterNodeFleetRequest(public_key=client.public_key))
        except httpx.HTTPStatusError as error:
            return error.response
    raise httpx.ProtocolError("it lets anyone register, so it is not `coordinator serve`")


class Connection:
    """Nothing is retried. After any error, `begin` again: the coordinator then asks again."""

    def __init__(self, client: _FleetClient) -> None:
        self._client = client
        self.node = Node()
        self.visit_over = threading.Event()

    def begin(self) -> None:
        request = ActivateNodeRequest(
            public_key=self._client.public_key, heartbeat_interval=HEARTBEAT_MIN_INTERVAL
        )
        self.node = Node(node_id=self._client.ActivateNode(request).node_id)

    def answer_next(self, app: ClientApp) -> bool:
        """Answer one message, or return False after a few seconds without one."""
        found = self._client.PullMessages(PullMessagesRequest(node=self.node))
        if found.messages_list:
            run_id = found.messages_list[0].metadata.run_id
            with self._heartbeat():
                message = self._download(run_id, found.message_object_trees[0])
                context = Context(run_id, self.node.node_id, {}, RecordDict(), {})
                self._upload(run_id, app(message, context))
        return bool(found.messages_list)

    def _download(self, run_id: int, tree: ObjectTree) -> Message:
        client = self._client
        message = pull_and_inflate_object_from_tree(
            tree,
            make_pull_object_fn_protobuf(client.PullObject, self.node, run_id),
            make_confirm_message_received_fn_protobuf(
                client.ConfirmMessageReceived, self.node, run_id
            ),
            return_type=Message,
            # A message is announced just before its parts are stored.
            max_concurrent_pulls=1,
            initial_backoff=0.05,
            backoff_cap=1,
            max_time=CALL_TIMEOUT_SECONDS,
        )
        vars(message.metadata)["_message_id"] = tree.object_id
        return message

    def _upload(self, run_id: int, reply: Message) -> None:
        with no_object_id_recompute():
            vars(reply.metadata)["_message_id"] = reply.object_id
            parts, tree = get_all_nested_objects(reply), get_object_tree(reply)
        envelope = message_to_proto(remove_content_from_message(reply))
        wanted = self._client.PushMessages(
            PushMessagesRequest(
                node=self.node, messages_list=[envelope], message_object_trees=[tree]
            )
        )
        push = make_push_object_fn_protobuf(
            self._client.PushObject, self.node, run_id, wanted.session_id
        )
        # The root comes last, and tells the coordinator that the reply is whole.
        for object_id, part in parts.items():
            if object_id in wanted.objects_to_push:
                push(object_id, part.deflate())

    @contextmanager
    def _heartbeat(self) -> Iterator[None]:
        """Beats come from the process that works, so a frozen site falls silent."""
        done = threading.Event()
        beat = SendNodeHeartbeatRequest(node=self.node, heartbeat_interval=HEARTBEAT_MIN_INTERVAL)

        def keep_beating() -> None:
            while not done.wait(HEARTBEAT_SECONDS):
                # A lasting fault shows in the connection's next call.
                with suppress(Exception):
                    self._client.SendNodeHeartbeat(beat)

        threading.Thread(target=keep_beating, daemon=True).start()
        try:
            yield
        finally:
            done.set()


@contextmanager
def connect(kit: Kit, key: ec.EllipticCurvePrivateKey, visit: bool = False) -> Iterator[Connection]:
    with _FleetClient(kit, key) as client:
        connection = Connection(client)
        if visit:
            client.visit(connection.visit_over.set)
        try:
            yield connection
        except KeyboardInterrupt:
            client.leave(connection.node)
            raise
        if visit:
            client.leave(connection.node)
