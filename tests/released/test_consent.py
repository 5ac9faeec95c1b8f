"""A home from each release says what it knows of a subject, and admits what it does not."""

import json
import re
from pathlib import Path

import pytest

LABELS = "--labels scans/phenotypes.csv --label-column DX_GROUP --positive 1"


@pytest.fixture
def ask(run, printed):
    run(f"site-client trust coordinator/registry --fingerprint {printed['fingerprint']} --home A")

    def ask(site, scans=True):
        subject = min(Path("scans", site).iterdir()).name.split("_")[1]
        data = f"scans/{site}" if scans else ""
        return json.loads(run(f"site-client consent {subject} {data} --json --home A"))["releases"]

    return ask


def test_it_never_says_no_of_a_release_that_kept_no_ids(ask, run, release):
    ours, strangers = ask("A"), ask("TARGET")
    first = release == "0.1.0"
    file, *plans, bundle = (row["holds"] for row in ours)
    assert (file, {*plans}, bundle) == (
        ("unknown", {"unknown"}, "unknown") if first else ("yes", {"probably"}, "unknown")
    )
    assert {row["holds"] for row in strangers[:-1]} == {"unknown" if first else "probably not"}
    assert {row["holds"] for row in ask("A", scans=False)} == {"unknown"}
    assert [{each["model"] for each in row["models"]} for row in ours[:4]] == [
        {"connectome-private@1", "validated@1"},
        {"federated-encoder@1", "federated@1"},
        {"federated@1"},
        # Since 0.2.0, figures from training subjects stay off the card.
        {"validated@1"} if first else set(),
    ]

    run(f"site-client share scans/A {LABELS} --to B --out new.bundle --yes --home A")
    assert [ask(site)[-1]["holds"] for site in ("A", "TARGET")] == ["yes", "no"]


def test_its_record_names_the_published_model_and_invents_no_approver(ask, run, release):
    run("site-client record --out record.html --home A")
    words = " ".join(re.sub(r"<[^>]*>", " ", Path("record.html").read_text()).split())
    file = words[words.index("Model file") : words.index("Plan ", words.index("Model file"))]
    assert "The coordinator, who published it" in file
    assert "connectome-private@1 (current): made from it" in file
    assert "Approved by An operator (not recorded)" in file
    assert ("Subjects Not recorded" if release == "0.1.0" else "Subjects Up to 20") in file
    assert "Not in this home" not in words
