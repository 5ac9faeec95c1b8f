"""The studies import `versions` from here, until they take it from `run_folder`."""

from fedbold_client.run_folder import versions

__all__ = ["versions"]
