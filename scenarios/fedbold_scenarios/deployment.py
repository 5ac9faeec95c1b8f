"""A real coordinator and real site processes on loopback, for benchmarks and tests."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from fedbold_client.federation.approvals import approve
from fedbold_client.federation.enrolment import request_enrolment
from fedbold_client.federation.roster import accept_roster
from fedbold_client.home import SiteHome
from fedbold_common.data.cohort import Atlas
from fedbold_common.errors import FedboldError
from fedbold_common.protocol.plan import Plan
from fedbold_common.protocol.processes import LOOPBACK, free_port
from fedbold_scenarios.synthetic import PATIENT, SyntheticSite, write_sites
from fedbold_server.federation.status import overview
from fedbold_server.home import CoordinatorHome
from fedbold_server.registry import Registry

COORDINATOR = "coordinator"
_PATIENCE_SECONDS = 300


class LocalDeployment:
    """Each party's home is `folder / name`, and its output `folder / name.out`.

    `sites` gives each site's arguments to `site-client serve`. Each site dials the coordinator
    through a relay of its own. Leaving the `with` block stops every process.
    """

    def __init__(self, folder: Path, sites: Mapping[str, Sequence[str]]) -> None:
        self.folder = folder
        self.sites = dict(sites)
        port = free_port()
        self.address = f"{LOOPBACK}:{port}"
        self.relays = {name: Relay(port) for name in sites}
        self.home = CoordinatorHome(folder / COORDINATOR)
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._groups: list[int] = []

    def site(self, name: str) -> SiteHome:
        return SiteHome(self.folder / name)

    def enrol_all(self) -> None:
        """Do what the operators would: enrol every site, and accept the roster."""
        Registry.create(self.home.path)
        requests = [request_enrolment(self.site(name), name) for name in self.sites]
        roster = self.home.enrol(requests, self.address)
        for name, relay in self.relays.items():
            relayed = roster.model_copy(update={"address": relay.address})
            accept_roster(self.site(name), relayed, relayed.fingerprint, self.sites)

    def start(self, *names: str, settings: Mapping[str, str] | None = None) -> None:
        """`settings` are added to the environment."""
        for name in names:
            self.spawn(name, name, ["serve", *self.sites.get(name, ())], settings)

    def spawn(
        self, name: str, party: str, words: Sequence[str], settings: Mapping[str, str] | None = None
    ) -> None:
        """Start a command in the home of `party`, as the process called `name`."""
        program = COORDINATOR if party == COORDINATOR else "site-client"
        line = [Path(sys.executable).with_name(program), *words, "--home", self.folder / party]
        with (self.folder / f"{name}.out").open("ab") as output:
            self.processes[name] = subprocess.Popen(
                list(map(str, line)),
                stdout=output,
                stderr=output,
                env={**os.environ, **(settings or {})},
                process_group=0,
            )
        self._groups.append(self.processes[name].pid)

    def processes_left(self) -> list[int]:
        """Of all that were ever started, those that still live or have a living child."""
        left = []
        for group in self._groups:
            with suppress(ProcessLookupError):
                os.killpg(group, 0)
                left.append(group)
        return left

    def stop(self, *names: str) -> None:
        for name in names:
            self.processes[name].terminate()
            self.thaw(name)
        for name in names:
            self.processes.pop(name).wait()

    def kill(self, name: str) -> None:
        self.processes[name].kill()
        self.processes.pop(name).wait()

    def freeze(self, name: str) -> None:
        self.processes[name].send_signal(signal.SIGSTOP)

    def thaw(self, name: str) -> None:
        self.processes[name].send_signal(signal.SIGCONT)

    def approve(self, plan: Plan) -> None:
        for name in plan.names:
            approve(self.site(name), plan)

    def connected(self) -> set[str]:
        sites = overview(self.home)["sites"]
        return {site["name"] for site in sites if site["state"] == "connected"}

    def bytes_passed(self) -> int:
        """Between all the sites and the coordinator, both ways, with TLS and polls."""
        return sum(relay.bytes_passed for relay in self.relays.values())

    def wait_until(self, condition: Callable[[], object], pause: float = 0.1) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            ended = [name for name, each in self.processes.items() if each.poll() is not None]
            if ended or time.monotonic() > deadline:
                said = [
                    (self.folder / f"{name}.out").read_text() for name in ended or self.processes
                ]
                raise FedboldError("The local deployment is stuck. It said:\n" + "\n".join(said))
            time.sleep(pause)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(*self.processes)
        for relay in self.relays.values():
            relay.close()


@contextmanager
def synthetic_deployment(sites: Sequence[SyntheticSite], atlas: Atlas) -> Iterator[LocalDeployment]:
    """Enrolled and connected sites that serve synthetic scans and labels."""
    with tempfile.TemporaryDirectory(prefix="fedbold-") as temporary:
        scans = Path(temporary) / "scans"
        write_sites(scans, sites, atlas)
        labels = ["--labels", str(scans / "phenotypes.csv"), "--label-column", "DX_GROUP"]
        labels += ["--positive", str(PATIENT)]
        arguments = {site.name: [str(scans / site.name), *labels] for site in sites}
        with LocalDeployment(scans.parent, arguments) as live:
            live.enrol_all()
            live.start(COORDINATOR, *arguments)
            live.wait_until(lambda: live.connected() == set(arguments), pause=0.5)
            yield live


class Relay:
    """The network between one site and the coordinator. It counts bytes, and breaks on request."""

    def __init__(self, target_port: int) -> None:
        self._listener = socket.create_server((LOOPBACK, 0))
        self.address = f"{LOOPBACK}:{self._listener.getsockname()[1]}"
        self.bytes_passed = 0
        self.drops = 0
        self._target_port = target_port
        self._open: set[socket.socket] = set()
        self._swallowed: set[socket.socket] = set()
        self._refusing = self._swallowing = False
        self._drop_at: int | None = None
        self._counting = threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        """Reset every connection, and each new one until `mend`."""
        self._refusing = True
        for end in list(self._open):
            _shut(end)

    def swallow(self) -> None:
        """Lose all traffic without a sign. Connections that lost some stay dead after `mend`."""
        self._swallowing = True

    def drop_after(self, size: int) -> None:
        """Reset the one connection that carries the byte `size` bytes from now."""
        self._drop_at = self.bytes_passed + size

    def mend(self) -> None:
        self._refusing = self._swallowing = False
        self._drop_at = None

    def close(self) -> None:
        self.cut()
        _shut(self._listener)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._connect, args=(near,), daemon=True).start()

    def _connect(self, near: socket.socket) -> None:
        with (
            near,
            suppress(OSError),
            socket.create_connection((LOOPBACK, self._target_port)) as far,
        ):
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._open.add(near)
            back = threading.Thread(target=self._pump, args=(far, near), daemon=True)
            back.start()
            self._pump(near, far)
            back.join()
            self._open.discard(near)
            self._swallowed -= {near, far}

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while (chunk := source.recv(2**16)) and not self._refusing:
                if self._swallowing or source in self._swallowed:
                    self._swallowed |= {source, sink}
                elif self._passes(len(chunk)):
                    sink.sendall(chunk)
                else:
                    break
        if source not in self._swallowed:
            _shut(sink)
        _shut(source)

    def _passes(self, size: int) -> bool:
        with self._counting:
            if self._drop_at is not None and self.bytes_passed + size > self._drop_at:
                self._drop_at, self.drops = None, self.drops + 1
                return False
            self.bytes_passed += size
            return True


def _shut(end: socket.socket) -> None:
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
