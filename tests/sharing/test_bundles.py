import hashlib
import io
from dataclasses import replace

import numpy as np
import pyarrow.parquet
import pytest
from typer.testing import CliRunner

from fedbold_client.cli import app
from fedbold_client.home import SiteHome
from fedbold_client.identity import Identity
from fedbold_client.sharing import bundle as bundle_module
from fedbold_client.sharing.comparison import open_bundle
from fedbold_client.sharing.envelope import BundleError, _signed, seal, unseal
from fedbold_client.sharing.export import prepare_export
from fedbold_common.data.labels import label_cohort
from fedbold_common.data.scans import read_cohort
from fedbold_common.errors import FedboldError
from fedbold_common.sharing.features import pearson_edges


def shared_entries(home):
    return [entry for entry in SiteHome(home).log.read().entries if entry.what == "bundle shared"]


def test_a_bundle_holds_each_row_with_its_label_shuffled_and_nothing_else(peers, site_folders):
    source = label_cohort(read_cohort(site_folders / "A"), peers.labels)
    bundle, sender = open_bundle(SiteHome(peers.homes["B"]), peers.bundle)
    rows = [edges.tobytes() for edges in pearson_edges(source.cohort)]
    order = [rows.index(edges.tobytes()) for edges in bundle.edges]
    assert sender.name == "A"
    assert sorted(order) == list(range(24)) != order
    assert (bundle.labels == source.labels[order]).all()

    parquet, _ = unseal(peers.bundle, peers.identities["B"], SiteHome(peers.homes["B"]).peers.all())
    table = pyarrow.parquet.read_table(io.BytesIO(parquet))
    assert table.column_names == ["label", "edges"]
    for secret in (source.cohort.ids[0].partition("_")[2], str(site_folders)):
        assert secret.encode() not in parquet and secret not in str(table.schema.metadata)
    assert rows[0][:16] not in peers.bundle.read_bytes()


def test_the_log_has_the_bundles_hash_and_the_file_is_private(peers):
    [entry] = shared_entries(peers.homes["A"])
    assert entry.sha256 == hashlib.sha256(peers.bundle.read_bytes()).hexdigest()
    assert peers.identities["B"].fingerprint in entry.detail
    assert peers.bundle.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(("answer", "written"), [("y\n", True), ("n\n", False), ("", False)])
def test_share_says_what_will_leave_and_asks(peers, site_folders, tmp_path, answer, written):
    out = tmp_path / "asked.bundle"
    line = ["share", site_folders / "A", "--to", "C", "--out", out, "--home", peers.homes["A"]]
    line += ["--labels", peers.labels.table, "--label-column", "DX_GROUP", "--positive", "1"]
    done = CliRunner().invoke(app, list(map(str, line)), input=answer)
    for fact in ("24 subjects", "12 positive", "120 Pearson", "only C", "identify a person"):
        assert fact in done.stderr
    assert (done.exit_code == 0) == out.exists() == written
    assert len(shared_entries(peers.homes["A"])) == 1 + written


@pytest.mark.parametrize(
    ("policy", "peer", "out", "message"),
    [
        ("", "B", "new", "does not allow sharing"),
        ("allow_sharing = true", "D", "new", "pinned no site called 'D'"),
        ("allow_sharing = true\nleast_cohort_size = 25", "B", "new", "least_cohort_size"),
        ("allow_sharing = true", "B", "a.bundle", "already exists"),
    ],
)
def test_share_refuses(peers, site_folders, tmp_path, policy, peer, out, message):
    (peers.homes["A"] / "policy.toml").write_text(policy)
    with pytest.raises(FedboldError, match=message):
        prepare_export(
            SiteHome(peers.homes["A"]), site_folders / "A", peers.labels, peer, tmp_path / out
        )


def test_any_changed_byte_or_length_is_refused(peers):
    content = peers.bundle.read_bytes()
    places = [*range(0, 400, 3), *range(400, len(content), 997), len(content) - 1]
    flipped = [content[:n] + bytes([content[n] ^ 1]) + content[n + 1 :] for n in places]
    for altered in (*flipped, content[:-1], content[:350], content + b"\0", b""):
        peers.bundle.write_bytes(altered)
        with pytest.raises(BundleError, match="altered"):
            open_bundle(SiteHome(peers.homes["B"]), peers.bundle)


def test_a_bundle_for_another_site_is_refused_and_cannot_be_decrypted(peers, monkeypatch):
    with pytest.raises(BundleError, match="addressed to another site: B"):
        open_bundle(SiteHome(peers.homes["C"]), peers.bundle)
    # Even a reader that skips the check lacks the key.
    monkeypatch.setattr(Identity, "fingerprint", peers.identities["B"].fingerprint)
    with pytest.raises(BundleError, match="altered"):
        open_bundle(SiteHome(peers.homes["C"]), peers.bundle)


def test_a_sender_that_is_not_pinned_is_refused(peers, tmp_path):
    namesake = tmp_path / "namesake.bundle"
    namesake.write_bytes(seal(b"rows", Identity.generate("A"), peers.identities["B"].public))
    with pytest.raises(BundleError, match="no pinned site has those keys"):
        open_bundle(SiteHome(peers.homes["B"]), namesake)
    SiteHome(peers.homes["B"]).peers.unpin("A")
    with pytest.raises(BundleError, match="no pinned site has those keys"):
        open_bundle(SiteHome(peers.homes["B"]), peers.bundle)


def test_a_peer_cannot_pass_anothers_bundle_off_as_its_own(peers):
    one, other = peers.identities["A"], peers.identities["C"]
    magic, header, rest = peers.bundle.read_bytes()[:-64].split(b"\n", 2)
    header = header.replace(b'"A"', b'"C"')
    header = header.replace(one.fingerprint.encode(), other.fingerprint.encode())
    preamble = b"\n".join([magic, header, b""])
    peers.bundle.write_bytes(preamble + rest + other.signing_key.sign(_signed(preamble, rest)))
    with pytest.raises(BundleError, match="altered"):
        open_bundle(SiteHome(peers.homes["B"]), peers.bundle)


def test_a_newer_bundle_is_refused(peers):
    content = peers.bundle.read_bytes().replace(b'"format_version":1', b'"format_version":2')
    peers.bundle.write_bytes(content)
    with pytest.raises(BundleError, match="newer fedbold"):
        open_bundle(SiteHome(peers.homes["B"]), peers.bundle)


def test_signed_nonsense_is_refused(peers):
    sound, _ = open_bundle(SiteHome(peers.homes["B"]), peers.bundle)
    faults = [
        {"edges": sound.edges * np.nan},
        {"edges": sound.edges * 9},
        {"labels": sound.labels * 0},
    ]
    for content in (b"not parquet", *(replace(sound, **each).to_parquet() for each in faults)):
        peers.bundle.write_bytes(seal(content, peers.identities["A"], peers.identities["B"].public))
        with pytest.raises(BundleError, match="no valid features"):
            open_bundle(SiteHome(peers.homes["B"]), peers.bundle)


def test_too_many_rows_are_refused_before_they_are_read(peers, monkeypatch):
    monkeypatch.setattr(bundle_module, "_MAX_VALUES", 1200)
    with pytest.raises(BundleError, match="too many for a bundle, which holds 10"):
        open_bundle(SiteHome(peers.homes["B"]), peers.bundle)
