import logging

import pytest
import torch

from fedbold_common import resources
from fedbold_common.data.cohort import Subject
from fedbold_common.encoders import devices
from fedbold_common.encoders.connectome.edges import edge_features
from fedbold_common.errors import FedboldError

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040)."
OLD_CARD = "CUDA error: no kernel image is available for execution on the device\nMore advice."


@pytest.fixture
def cuda(monkeypatch, caplog):
    """A build of torch with CUDA, whose first kernel raises the given error, if any."""
    caplog.set_level(logging.INFO, "fedbold")
    devices._automatic_choice.cache_clear()
    ones = torch.ones

    def install(error):
        def first_kernel(*shape, device):
            if error:
                raise RuntimeError(error)
            return ones(*shape)

        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Some Card")
        monkeypatch.setattr(torch, "ones", first_kernel)

    yield install
    devices._automatic_choice.cache_clear()


@pytest.mark.parametrize("error", [OLD_DRIVER, OLD_CARD])
def test_a_gpu_that_cannot_run_a_kernel_is_passed_over_aloud(cuda, caplog, error):
    cuda(error)
    assert [devices.pick_device(), devices.pick_device()] == ["cpu", "cpu"]
    [message] = caplog.messages
    assert message.startswith("Computing on the CPU")
    assert error.splitlines()[0] in message
    with pytest.raises(FedboldError, match=error[:20]):
        devices.pick_device("cuda")


def test_a_working_gpu_is_chosen_only_where_it_helps(cuda, caplog):
    cuda(None)
    assert devices.pick_device() == "cuda"
    assert "Some Card" in caplog.text
    assert devices.pick_device(prefers_gpu=False) == "cpu"
    assert devices.pick_device("cuda:0", prefers_gpu=False) == "cuda:0"


@pytest.mark.parametrize("name", ["gpu", "meta", "cuda:", "cuda:x", "cuda:-1", ""])
def test_an_unknown_device_is_refused(name):
    with pytest.raises(FedboldError, match="a device is auto"):
        devices.pick_device(name)


def test_a_cohort_that_cannot_fit_is_refused_with_its_need(monkeypatch, tmp_path):
    (tmp_path / "limit").write_text(f"{8 * 10**9}\n")
    monkeypatch.setattr(resources, "_CONTAINER_LIMIT", tmp_path / "limit")
    subjects = [Subject("", (torch.zeros(10, 1000).numpy(),))] * 2000
    with pytest.raises(
        FedboldError, match=r"2,000 subjects.* 12\.0 GB of memory, and [0-7]\.\d GB"
    ):
        edge_features(subjects, 0.7)
