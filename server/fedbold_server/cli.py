"""The `coordinator` program."""

from fedbold_common.cli import program, run
from fedbold_server.commands import federation, registry, sites

app = program(
    "Publish signed models and coordinate federated runs.", registry.app, sites.app, federation.app
)


def main() -> None:
    run(app)
