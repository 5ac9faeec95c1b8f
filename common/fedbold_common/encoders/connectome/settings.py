"""The connectome encoder's settings, which its card records."""

from pydantic import Field

from fedbold_common.encoders.networks import NetworkSettings


class ConnectomeSettings(NetworkSettings):
    """docs/methods.md explains each.

    Shrinkage concentrates the features in the large networks, which helps a head against privacy
    noise. The target adds no noise, so it shrinks less and keeps more detail.
    """

    constants = NetworkSettings.constants | {"rescale_views", "least_eigenvalue"}

    source_shrinkage: float = Field(default=0.93, ge=0.05, le=0.99)
    target_shrinkage: float = Field(default=0.7, ge=0.05, le=0.99)
    rescale_views: bool = False
    """Whether each stretch of a view is z-scored again. It is slow for a large atlas."""
    least_eigenvalue: float = Field(default=0.1, ge=1e-6, le=1)
    """Of the region covariance, whose eigenvalues average one, before it is raised to a power."""
    direction_gain_with_noise: float = Field(default=0.0, ge=0, le=100)
