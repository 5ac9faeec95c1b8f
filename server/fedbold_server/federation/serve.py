"""Keep the coordinator up: its two ports, the SuperLink behind them and a fresh timestamp."""

import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import NoReturn

import uvicorn

from fedbold_common import files
from fedbold_common.errors import FedboldError
from fedbold_common.protocol.enrolment import RELEASE_HEADER, split_address
from fedbold_common.protocol.plan import RELEASE
from fedbold_common.protocol.processes import LOOPBACK, exclusive
from fedbold_common.records import now
from fedbold_server.federation.gateway import Gateway
from fedbold_server.federation.link import LinkAddress, address_path
from fedbold_server.federation.unattended import keep_runs_going
from fedbold_server.home import CoordinatorHome
from fedbold_server.registry import Registry

_REFRESH_EVERY = timedelta(hours=12)
_RETRY_AFTER = timedelta(minutes=10)
_WARN_BEFORE = timedelta(days=30)


def serve(
    home: CoordinatorHome,
    tell: Callable[[str], None],
    address: str | None = None,
    listen: str | None = None,
    public_registry: bool = False,
) -> NoReturn:
    """Serve until interrupted. `listen` is the HOST:PORT to bind, if not that of `address`."""
    with exclusive(home.serve_lock, f"`coordinator serve` is already running for {home.path}."):
        files.private_folder(home.flower_folder)
        address_path(home).unlink(missing_ok=True)
        address = home.members.address(address)
        ports = [_bind(address, listen), socket.create_server((LOOPBACK, 0))]
        link = LinkAddress(port=ports[1].getsockname()[1], secret=secrets.token_hex(32))
        gateway = Gateway(home, link, public_registry)
        refresh_at = _refresh(home.registry, tell)
        with _listening(gateway, home.authority.issue(split_address(address)[0]), ports) as thread:
            link.save(address_path(home))
            readers = "anyone" if public_registry else "enrolled sites"
            tell(f"Serving at {address}. The registry there is open to {readers}.")
            carrying = (home, lambda: gateway.last_connection, tell)
            threading.Thread(target=keep_runs_going, args=carrying, daemon=True).start()
            while thread.is_alive():
                if now() >= refresh_at:
                    refresh_at = _refresh(home.registry, tell)
                time.sleep(0.5)
    raise FedboldError("The public port has closed. Start `serve` again.")


def _refresh(registry: Registry, tell: Callable[[str], None]) -> datetime:
    """Renew the timestamp, and return when to do so next."""
    try:
        registry.refresh_timestamp()
        expiry = registry.expiry()
    except (FedboldError, OSError) as error:
        tell(f"Warning: the registry's timestamp was not renewed. {error}")
        return now() + _RETRY_AFTER
    for role, command in (("targets", "refresh"), ("root", "rotate")):
        if expiry[role] - now() < _WARN_BEFORE:
            tell(
                f"Warning: the registry's {role} metadata expires on {expiry[role]:%Y-%m-%d}. Run "
                f"`coordinator {command}` with the {role} key."
            )
    return now() + min(_REFRESH_EVERY, (expiry["timestamp"] - now()) / 3)


def _bind(address: str, listen: str | None) -> socket.socket:
    host, port = split_address(listen or address)
    if listen is None and host not in ("localhost", LOOPBACK, "::1"):
        host = "::" if ":" in host else "0.0.0.0"
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise FedboldError(
            f"Cannot listen on {host} port {port} ({error.strerror}). Free the port, or give "
            "another --address or --listen."
        ) from error


@contextmanager
def _listening(
    gateway: Gateway, certificate_and_key: tuple[Path, Path], ports: list[socket.socket]
) -> Iterator[threading.Thread]:
    certificate, key = certificate_and_key
    server = uvicorn.Server(
        uvicorn.Config(
            gateway,
            ssl_certfile=certificate,
            ssl_keyfile=key,
            headers=[(RELEASE_HEADER, RELEASE)],
            server_header=False,
            proxy_headers=False,
            ws="none",
            lifespan="off",
            log_level="error",
            timeout_keep_alive=30,
            timeout_graceful_shutdown=0,
        )
    )
    thread = threading.Thread(target=server.run, args=(ports,), daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        # Each poll that is being held would be logged as a cancelled task, with a traceback.
        logging.getLogger("uvicorn.error").disabled = True
        server.should_exit = server.force_exit = True
        thread.join()
