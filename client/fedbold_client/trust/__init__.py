"""The site's trust in one registry. `TrustedRegistry` fetches; `errors` names each refusal."""

from fedbold_client.trust._cards import SignedCard
from fedbold_client.trust.errors import TrustError
from fedbold_client.trust.trusted_registry import TrustedRegistry, VerifiedModel

__all__ = ["SignedCard", "TrustError", "TrustedRegistry", "VerifiedModel"]
