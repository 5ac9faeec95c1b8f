"""Carry runs on inside `coordinator serve` while no command does, whenever a site connects.

The service has no key to publish with, so a run's last step is left to a command.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

from filelock import Timeout

from fedbold_common.encoders.lookup import allow_plugins
from fedbold_common.errors import FedboldError
from fedbold_common.protocol.peer import Peer
from fedbold_common.protocol.processes import is_held
from fedbold_server.federation import launch
from fedbold_server.federation.exchange import HeldUpError
from fedbold_server.federation.link import NotServingError
from fedbold_server.federation.run_store import FederatedRun
from fedbold_server.federation.server_app import Watch, server_app
from fedbold_server.home import CoordinatorHome

_TICK_SECONDS = 0.2


class _TakenOverError(Exception):
    """A command has the run."""


def keep_runs_going(
    home: CoordinatorHome, last_connection: Callable[[], object], tell: Callable[[str], None]
) -> NoReturn:
    """`last_connection` returns a value that changes whenever a site connects."""
    tried: dict[Path, object] = {}
    while True:
        for folder, opened in home.runs.open_runs().items():
            occasion = (opened, last_connection())
            try:
                if tried.get(folder) != occasion and _advance(home, folder, opened.plugins, tell):
                    tried[folder] = occasion
            except Exception as error:  # One run's damaged files must not stop the others.
                tried[folder] = occasion
                tell(f"Run {folder.name} cannot go on: {error}")
        time.sleep(_TICK_SECONDS)


def _advance(
    home: CoordinatorHome, folder: Path, plugins: tuple[str, ...], tell: Callable[[str], None]
) -> bool:
    """Go as far as the connected sites allow. Return False if a command has the run."""
    if is_held(folder / FederatedRun.LOCK):
        return False
    run = FederatedRun(folder)
    try:
        with run.carrier_lock().acquire(timeout=0), allow_plugins(*plugins):
            if run.is_open:
                _take_turns(home, run, lambda message: tell(f"Run {run.id}: {message}"))
    except (_TakenOverError, Timeout):
        return False
    return True


def _take_turns(home: CoordinatorHome, run: FederatedRun, tell: Callable[[str], None]) -> None:
    watch = Watch(tell, patience=0)
    try:
        launch.require_own_release(run)
        app = server_app(launch.execution_of(home, run), watch, partial(_node_keys, home, run))
        launch.run_on_sites(home, app, watch)
        note = f"Every round is done. `coordinator resume {run.id}` ends the run and publishes."
    except (HeldUpError, NotServingError):  # The latter, as the service shuts down.
        return
    except (FedboldError, OSError) as error:
        note = str(error)
    run.mark("stopped", note)
    tell(note)


def _node_keys(home: CoordinatorHome, run: FederatedRun) -> dict[Peer, bytes]:
    """An exchange calls this several times a second, so it is where the service gives way."""
    if is_held(run.lock_path):
        raise _TakenOverError
    return launch.enrolled_keys(home, run)
