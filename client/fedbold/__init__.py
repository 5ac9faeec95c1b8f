"""fedbold's Python API. docs/python-api.md is its guide.

>>> import fedbold
>>> model = fedbold.SourceFreeClassifier(epsilon=4)
>>> model.fit(X, y).adapt(X_target, prevalence=0.5).predict_proba(X_target)  # doctest: +SKIP

Each name is imported when it is first used, so `import fedbold` itself loads no library.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_MODULES = {
    "fedbold._classifier": ["SourceFreeClassifier"],
    "fedbold._data": ["SiteScans", "connectivity", "read_site"],
    "fedbold._stages": ["audit", "pretrain"],
    "fedbold_common.decisions": ["Costs"],
    "fedbold_common.encoders.interface": ["Encoder"],
    "fedbold_common.encoders.settings": ["EncoderSettings"],
    "fedbold_common.errors": ["FedboldError"],
    "fedbold_common.job": ["Job"],
    "fedbold_common.learning.adaptation.step": ["Step"],
    "fedbold_common.models.model_file": ["Model"],
    "fedbold_common.privacy.mechanism": ["Sum"],
    "fedbold_common.sharing.baselines": ["SourceForest", "SourceSVM"],
    "fedbold_common.sharing.jda": ["JDA", "TCA"],
    "fedbold_common.sharing.propagation": ["DALSC"],
    "fedbold_common.sharing.three_way": ["ThreeWayJDA"],
}
__all__ = [
    "DALSC",
    "JDA",
    "TCA",
    "Costs",
    "Encoder",
    "EncoderSettings",
    "FedboldError",
    "Job",
    "Model",
    "SiteScans",
    "SourceForest",
    "SourceFreeClassifier",
    "SourceSVM",
    "Step",
    "Sum",
    "ThreeWayJDA",
    "audit",
    "connectivity",
    "pretrain",
    "read_site",
]

if TYPE_CHECKING:
    from fedbold._classifier import SourceFreeClassifier
    from fedbold._data import SiteScans, connectivity, read_site
    from fedbold._stages import audit, pretrain
    from fedbold_common.decisions import Costs
    from fedbold_common.encoders.interface import Encoder
    from fedbold_common.encoders.settings import EncoderSettings
    from fedbold_common.errors import FedboldError
    from fedbold_common.job import Job
    from fedbold_common.learning.adaptation.step import Step
    from fedbold_common.models.model_file import Model
    from fedbold_common.privacy.mechanism import Sum
    from fedbold_common.sharing.baselines import SourceForest, SourceSVM
    from fedbold_common.sharing.jda import JDA, TCA
    from fedbold_common.sharing.propagation import DALSC
    from fedbold_common.sharing.three_way import ThreeWayJDA
else:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'fedbold' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
