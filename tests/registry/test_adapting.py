"""What the registry means for `adapt` and `predict`."""

import pytest

from fedbold_client.adapting import adapt_site, predict_site
from fedbold_client.trust import errors
from fedbold_common.data.labels import label_cohort
from fedbold_common.data.options import LabelOptions
from fedbold_common.data.scans import read_cohort
from fedbold_common.learning.training import train


def test_expiry_blocks_nothing_verified_and_a_withdrawal_blocks_everything(
    registry, folder_site, site_folders, tmp_path, monkeypatch
):
    labels = LabelOptions(site_folders / "phenotypes.csv", "DX_GROUP", "1")
    registry.publish(train(label_cohort(read_cohort(site_folders / "A"), labels)), "real")
    for name in ("socket.socket.connect", "socket.socket.connect_ex", "socket.getaddrinfo"):
        monkeypatch.setattr(name, lambda *_: pytest.fail("the network was used"))
    home, scans, run = folder_site.home, site_folders / "B", tmp_path / "run"
    # The shortest path gives `predict` no --home.
    other_home = tmp_path / "default-home"
    assert adapt_site(home, scans, "real", run).summary.model.notice is None

    registry.refresh_timestamp(days=1e-9)
    assert "0 days ago" in adapt_site(home, scans, "real", tmp_path / "late").summary.model.notice
    predicted = predict_site(other_home, scans, run, tmp_path / "new")
    assert "has expired" in predicted.summary.model.notice
    assert "has expired" in (tmp_path / "new/report.html").read_text()

    registry.withdraw("real")
    with pytest.raises(errors.WithdrawnError):
        predict_site(other_home, scans, run, tmp_path / "refused")
    with pytest.raises(errors.WithdrawnError):
        adapt_site(home, scans, "real", tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
