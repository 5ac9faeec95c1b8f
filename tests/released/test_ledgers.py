"""The ledgers of each release agree with its registry, and a lost one is noticed."""

from pathlib import Path

import pytest

from fedbold_client.home import SiteHome


@pytest.mark.parametrize("name", "AB")
def test_a_stored_ledger_has_a_debit_for_each_card(run, printed, name):
    fingerprint = printed["fingerprint"]
    run(f"site-client trust coordinator/registry --fingerprint {fingerprint} --home {name}")
    check = SiteHome(name).ledger.check_registry()
    assert (check.missing, check.notice) == ([], None)
    Path(name, "ledger.json").unlink()
    tasks = {each.task for each in SiteHome(name).ledger.check_registry().missing}
    assert tasks == {"pretrain", "train", "evaluate"}
