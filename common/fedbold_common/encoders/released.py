"""What a setting means when a card lacks it: the value that release 0.1 had in its code.

New cards state every setting, so changing a default never changes a stored model's answers. Never
edit a value here. Add each new setting, with the value that keeps the earlier behaviour.
"""

from pydantic import JsonValue

_SHARED: dict[str, JsonValue] = {
    "window": 0,
    "networks": 0,
    "components": 0,
    "weakest_network_weight": 1.6,
    "filter_half_noise": 0.003,
    "most_excess_variance": 2.0,
    "full_site": 150,
    "largest_gain_step": 0.05,
    "gain_decay": 0.02,
    "smoothing": 1.5,
    "smoothing_with_noise": 8.0,
    "smoothing_half_noise": 0.006,
    "smoothing_whitening": 0.3,
    "most_neighbours": 256,
    "separation": 0.78,
    "separation_half_noise": 0.008,
}

RELEASED_SETTINGS: dict[str, dict[str, JsonValue]] = {
    "connectome": {
        **_SHARED,
        "steps": ["centre", "filter", "mfe", "smooth"],
        "filter_power": 0.0,
        "filter_power_with_noise": 0.9,
        "direction_gain": 0.0,
        "direction_gain_with_noise": 0.0,
        "least_eigenvalue": 0.1,
        "rescale_views": True,
        "mfe_epochs": 30,
        "mfe_rate": 2.0,
        "ridge_penalty": 1.5,
        "source_shrinkage": 0.93,
        "target_shrinkage": 0.7,
    },
    "graph": {
        **_SHARED,
        "steps": ["batch_norm", "filter", "mfe"],
        "filter_power": 0.25,
        "filter_power_with_noise": 0.5,
        "direction_gain": 1.0,
        "direction_gain_with_noise": 4.0,
        "mfe_epochs": 3,
        "mfe_rate": 3e-4,
        "mfe_batch_size": 16,
        "mfe_full_steps": 24,
        "ridge_penalty": 3.0,
        "whitening": 0.35,
        "edges": "positive",
        "layers": "side_by_side",
        "readout": "regions",
        "spatial_attention": True,
        "temporal_attention": True,
        "views": ["warping", "receptive_field", "slicing"],
        "start_branch": None,
    },
}
