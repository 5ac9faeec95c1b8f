"""The coordinator's signed registry of models. `Registry` is the whole public surface."""

from fedbold_server.registry._versions import reason_to_hold
from fedbold_server.registry.registry import Registry

__all__ = ["Registry", "reason_to_hold"]
