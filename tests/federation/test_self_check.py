"""A broken site hears so on the approval screen, before anything is spent or sent."""

import csv
import shutil

import numpy as np
import pytest

from fedbold_client.federation.plan_data import source_on_disk
from fedbold_client.site_files import SiteFiles
from fedbold_common.data.atlases import known_atlas
from fedbold_common.data.cohort import Atlas, Classes
from fedbold_common.data.labels import label_cohort
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.data.scans import read_cohort
from fedbold_common.errors import FedboldError
from fedbold_common.learning.pretraining import pretraining_task
from fedbold_common.learning.tasks import EvaluateTask, ModelReference, TrainTask
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_common.models.card import Description
from fedbold_common.privacy.accounting import privacy_terms
from fedbold_common.protocol.errors import Refusal
from fedbold_common.protocol.plan import new_plan
from fedbold_scenarios.synthetic import SyntheticSite, simulate

TERMS = privacy_terms(2, 1e-5)
AUTISM = Classes(positive="autism", negative="control")


@pytest.fixture
def own(parties, site_folders, tmp_path, site, small_atlas, monkeypatch):
    """Site A, which serves files by relative paths and approves from another folder."""
    party = parties["A"]
    party.scans = shutil.copytree(site_folders / "A", tmp_path / "scans")
    party.table = shutil.copy(site_folders / "phenotypes.csv", tmp_path / "labels.csv")

    def serve(positive="1", column="DX_GROUP", site_files=None, **options):
        monkeypatch.chdir(tmp_path)
        labels = positive and LabelOptions("labels.csv", column, positive)
        scans = ScanOptions(**options)
        party.source = source_on_disk("scans", scans, labels, lambda _: None, None, site_files)
        party.restart()

    def screen(task=None, approves=True, **more):
        task = task or training(small_atlas)
        names = "A" if task.validates else "ABC"
        party.plan = new_plan(task, [parties[name].peer for name in names], **more)
        party.plan.save(file := tmp_path / f"{party.plan.run}.json")
        with monkeypatch.context() as elsewhere:
            elsewhere.chdir(site_folders)
            shown = site("A", "approve", file, typed="yn"[not approves], fails=not approves)
        return " ".join(shown.split())

    def relabel(change):
        with party.table.open() as file:
            header, *rows = csv.reader(file)
        with party.table.open("w", newline="") as file:
            csv.writer(file).writerows([header, *([*row[:2], change(row)] for row in rows)])

    party.serve, party.screen, party.relabel = serve, screen, relabel
    return party


def training(atlas, classes=AUTISM):
    return TrainTask(encoder="connectome", atlas=atlas, classes=classes, privacy=TERMS)


def validation(hub, model):
    hub.home.registry.publish(model, "asd", allow_non_private=True)
    parent = ModelReference(name="asd", sha256=model.sha256)
    return EvaluateTask(atlas=model.card.atlas, parent=parent, privacy=TERMS)


@pytest.fixture(scope="module")
def model(site_folders):
    labels = LabelOptions(site_folders / "phenotypes.csv", "DX_GROUP", "1")
    return train(
        label_cohort(read_cohort(site_folders / "B"), labels), TrainingOptions(private=False)
    )


def test_a_sound_site_is_not_warned_and_pays_nothing(own, direct_hub, model):
    own.serve()
    assert "Checked: Scans: nothing is amiss" in own.screen()
    shown = own.screen(validation(direct_hub, model))
    assert "WARNING" not in shown and "the same way round as when plan" in shown
    assert "the plan's model has an AUC of" in shown
    assert own.home.ledger.noised_epsilon() == 0
    assert not [each for each in own.home.log.read().entries if "sent" in each.what]


def test_a_site_of_white_noise_is_warned_before_approval(own, small_atlas):
    own.serve()
    random = np.random.default_rng(0)
    for scan in own.scans.iterdir():
        header = scan.read_text().splitlines()[0]
        np.savetxt(scan, random.normal(size=(100, 16)), "%.4g", "\t", header=header, comments="")
    shown = own.screen(pretraining_task("connectome", small_atlas, epsilon=1), approves=False)
    assert shown.index("WARNING: Files:") < shown.index("white noise") < shown.index("approve this")
    assert not own.home.plans.is_approved(own.plan)
    with pytest.raises(FedboldError, match="white noise"):
        own.serve()


@pytest.mark.parametrize("where", ["--positive", "the table"])
def test_swapped_classes_are_set_against_the_last_approval(own, where):
    own.serve()
    own.screen()
    first = own.plan
    if where == "the table":
        own.relabel(lambda row: 3 - int(row[2]))
    own.serve("2" if where == "--positive" else "1")
    shown = own.screen(approves=False)
    assert "WARNING: Classes: they look swapped. 24 of 24 subjects" in shown
    assert f"plan {first.short_hash} was approved, with DX_GROUP = 1 for autism" in shown


def test_another_question_is_no_swap(own, small_atlas):
    own.serve()
    own.screen()
    turned = training(small_atlas, Classes(positive="control", negative="autism"))
    assert "they look swapped" in own.screen(turned, approves=False)
    own.serve("2")
    assert "WARNING" not in own.screen(turned)
    own.relabel(lambda row: 1 + int(row[0]) % 2)
    own.serve()
    assert "WARNING" not in own.screen(training(small_atlas, Classes(positive="F", negative="M")))
    assert "WARNING: Classes:" in own.screen()


def test_swapped_classes_are_set_against_the_parents_scores(own, direct_hub, model):
    own.serve("2")
    shown = own.screen(validation(direct_hub, model))
    assert "WARNING: Labels:" in shown and "ranks the controls above the patients" in shown
    # The finding answers the coordinator's model, so it must not show in any reply.
    assert own.ask(own.plan)[0] is None


def test_a_site_of_one_class_is_told_so(own):
    own.relabel(lambda row: 2 if row[1] == "A" else row[2])
    own.serve()
    assert "WARNING: Classes: 24 of the 24 labelled subjects are negative" in own.screen()


def test_another_protocol_is_named(own):
    own.serve(repetition_time=3.0)
    shown = own.screen(description=Description(repetition_time=2.0))
    assert "WARNING: Protocol: The repetition time is 3 s here and 2 s" in shown


def test_the_plans_atlas_and_model_warn_but_decide_no_reply(own, direct_hub):
    atlas = Atlas(size=116)
    parent = train(simulate(SyntheticSite("B", 20), atlas), TrainingOptions(private=False))
    as_text = np.argsort([str(each) for each in range(1, 117)])
    for scan, subject in zip(
        sorted(own.scans.iterdir()),
        simulate(SyntheticSite("A", 24), atlas).cohort.subjects,
        strict=True,
    ):
        scan.unlink()
        np.save(own.scans / f"{subject.id}.npy", subject.runs[0][:, as_text])
    own.serve()
    shown = own.screen(validation(direct_hub, parent))
    assert "WARNING: Scans:" in shown and "sorted as text" in shown
    assert own.ask(own.plan)[0] is None
    assert "WARNING: Files:" in own.screen(training(known_atlas("cc200")))
    assert own.ask(own.plan)[0] == Refusal.DATA


def test_serve_refuses_labels_that_the_scanner_gives_away(own):
    with pytest.raises(FedboldError, match="come from different scanners"):
        own.serve(site_files=SiteFiles(scanner_column="DX_GROUP"))
