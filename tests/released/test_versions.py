"""Versions that a release published can be named, and come back after a withdrawal."""

import json

from fedbold_common.models.model_file import Model


def test_a_site_of_an_earlier_release_follows_a_rollback(run, stored):
    def fetched(name):
        return json.loads(run(f"site-client models {name} --json --home TARGET"))

    name = "connectome-open"
    before = fetched(name)
    model = Model.load(stored / f"TARGET/trust/models/{before['sha256']}.safetensors")
    Model(model.card, {key: -each for key, each in model.weights.items()}).save(stored / "new")
    run(f"coordinator publish new --name {name} --allow-non-private --home coordinator")
    assert fetched(f"{name}@{before['version']}") == before != fetched(name)

    said = run(f"coordinator withdraw {name}@{before['version'] + 1} --home coordinator")
    assert f"{name}@{before['version']} is current again" in said
    assert fetched(name) == before
