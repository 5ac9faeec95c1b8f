"""Which atlas is laid on which images, and what a model's card decides."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

from fedbold_client.cli import app
from fedbold_common.data.atlases import geometry, known_atlas
from fedbold_common.data.atlases.known import known_by_name
from fedbold_common.data.cohort import Atlas
from fedbold_common.data.extraction import FailedRunsError
from fedbold_common.data.preprocessing import Preprocessing, same_preprocessing
from fedbold_common.data.quality.findings import fit_warnings
from fedbold_common.data.scans import read_cohort
from fedbold_common.errors import FedboldError
from fedbold_scenarios.synthetic import SyntheticSite, write_sites

pytestmark = pytest.mark.filterwarnings("ignore:\\sThe following regions")
AAL = known_atlas("aal")


def card(atlas, preprocessing=None):
    return SimpleNamespace(atlas=atlas, preprocessing=preprocessing, repetition_time=None)


def renamed(study, name):
    return shutil.copy(study.atlas, study.root / name)


@pytest.mark.parametrize("space", ["MNIInfant_cohort-2_res-2", "MNIPediatricAsym", "MNI305", "T1w"])
def test_an_adult_atlas_is_not_laid_on_another_template(study, space):
    study.add(space=space)
    template = space.split("_")[0]
    with pytest.raises(FedboldError, match="Name the one that the atlas is in"):
        study.extract()
    adult = renamed(study, "tpl-MNI152NLin6Asym_atlas-toy_dseg.nii.gz")
    for wanted in (None, template):
        with pytest.raises(FedboldError, match=f"{space}. The atlas is in MNI152NLin6Asym"):
            study.extract(atlas_image=adult, space=wanted)
    study.extract(atlas_image=renamed(study, f"tpl-{template}_atlas-toy_dseg.nii.gz"))
    # A model's regions are an adult's, so this atlas must not be mapped onto them.
    assert not list(study.out.glob("atlas-*"))


def test_the_atlass_own_space_is_chosen_and_a_run_without_it_is_named(study):
    for space in ("T1w", "MNI152NLin2009cAsym", "MNI152NLin6Asym_res-2"):
        study.add(space=space)
    study.add(subject="02", space="T1w")
    with pytest.raises(
        FailedRunsError, match="sub-02_task-rest: this run has no image in"
    ) as error:
        study.extract(atlas_image=renamed(study, "tpl-MNI152NLin6Asym_atlas-toy_dseg.nii.gz"))
    assert ["NLin6Asym" in run.file.name for run in error.value.runs] == [True]


@pytest.fixture
def aal_in_nilearns_folder(study):
    """A stand-in with AAL's codes, where nilearn keeps what it has downloaded."""
    rows = known_by_name("aal").rows
    folder = study.root / "nilearn_data/aal_SPM12/aal/atlas"
    study.save(folder / "AAL.nii", study.slabs([int(row["code"]) for row in rows]))
    labels = (f"<label><index>{r['code']}</index><name>{r['name']}</name></label>" for r in rows)
    (folder / "AAL.xml").write_text(f"<atlas><data>{''.join(labels)}</data></atlas>")
    study.regions = 116


def test_aal_comes_through_nilearn(study, aal_in_nilearns_folder):
    study.add()
    study.extract(atlas_image="aal")
    assert read_cohort(study.out).atlas == AAL


@pytest.mark.parametrize(
    ("name", "place"),
    [("aal", "gin.cnrs.fr"), ("schaefer200x7", "ThomasYeoLab"), ("cc200", "CC200.nii.gz")],
)
def test_an_atlas_that_nilearn_cannot_get_is_pointed_to(study, name, place):
    study.add()
    for options in ({"atlas_image": name}, {"atlas_image": None, "card": card(known_atlas(name))}):
        with pytest.raises(FedboldError, match=f"{place}.*give the file with --atlas"):
            study.extract(**options)


@pytest.mark.parametrize("names", [tuple("abcdefgh"), tuple(f"{n}0" for n in range(1, 9)), None])
def test_a_cards_own_image_is_the_atlas(study, names):
    image = geometry.pack_image(study.slabs(np.arange(1, 9)), np.diag([2.0, 2, 2, 1]))
    atlas = Atlas(size=8, name="mine", regions=names, image=image)
    study.add()
    study.extract(atlas_image=None, card=card(atlas), denoise="none")
    cohort = read_cohort(study.out, atlas=atlas)
    assert cohort.mapping is None
    agreement = np.corrcoef(cohort.subjects[0].runs[0].T, study.noise(seed=1).T)[:8, 8:]
    assert np.diag(agreement).min() > 0.999


def test_an_atlas_that_the_model_cannot_use_is_refused_before_any_run(study):
    study.add()
    with pytest.raises(FedboldError, match="has no image of them"):
        study.extract(atlas_image=None, card=card(Atlas(size=16, name="theirs")))
    for needed in (AAL, Atlas(size=16, name="theirs")):
        with pytest.raises(FedboldError, match="8 regions of atlas toy"):
            study.extract(card=card(needed))
    assert not study.out.exists()


@pytest.mark.parametrize(
    ("stated", "options"),
    [
        ("no global signal regression", {}),
        ("dparsf filt_global", {"global_signal": True, "high_pass": 0.01, "low_pass": 0.1}),
        ("cpac nofilt_noglobal", {}),
        (
            "XCP-D, GSR, 0.01 to 0.08 Hz",
            {"global_signal": True, "high_pass": 0.01, "low_pass": 0.08},
        ),
        (
            "no global signal regression, low-pass 0.1 Hz, compcor confounds, FD 0.3 mm",
            {"low_pass": 0.1, "denoise": "compcor", "fd_threshold": 0.3},
        ),
        ("global signal regression; global signal regression, no filter", {"global_signal": True}),
    ],
)
def test_a_card_gives_the_denoising(study, stated, options):
    study.add(moved=[70])
    model = card(Atlas(size=8, name="toy"), stated)
    study.extract(card=model)
    assert fit_warnings(read_cohort(study.out), model) == []
    np.testing.assert_array_equal(study.series(card=model), study.series(**options))


def test_an_option_outranks_the_card_and_adapt_then_warns(study):
    study.add()
    model = card(Atlas(size=8, name="toy"), "global signal regression, band-pass 0.01-0.1 Hz")
    for name, value in {"global_signal": False, "low_pass": 0}.items():
        study.extract(study.root / name, card=model, **{name: value})
        assert "The preprocessing is" in fit_warnings(read_cohort(study.root / name), model)[0]


def test_images_that_are_already_denoised_take_only_the_atlas(study):
    study.save(study.images / "sub-01_space-template_bold.nii", study.slabs(study.noise()))
    image = geometry.pack_image(study.slabs(np.arange(1, 9)), np.diag([2.0, 2, 2, 1]))
    options = {"atlas_image": None, "card": card(Atlas(size=8, image=image), "dparsf filt_global")}
    with pytest.raises(FedboldError, match="The atlas is in MNI152"):
        study.extract(**options)
    with pytest.raises(FedboldError, match="give --denoise none"):
        study.extract(space="template", **options)
    series = study.series(space="template", denoise="none", **options)
    np.testing.assert_allclose(series, study.noise(), atol=1e-6)


def test_a_card_that_does_not_say_is_not_taken_to_agree(study, caplog):
    study.add()
    for stated in ("our own pipeline", "global signal regression; no global signal regression"):
        model = card(Atlas(size=8, name="toy"), stated)
        study.extract(card=model)
        assert fit_warnings(read_cohort(study.out), model)
    assert caplog.text.count("give --global-signal or --no-global-signal") == 2
    assert not same_preprocessing("dparsf filt_global", "cpac filt_global")


@pytest.mark.parametrize("band", [(0, 0), (0.008, 0), (0, 0.1), (1 / 128, 0.09)])
def test_the_words_give_back_their_facts_and_fit_an_option(band):
    facts = Preprocessing(False, band, "scrubbing", 0.25)
    assert Preprocessing.parse(str(facts)) == facts and len(str(facts)) <= 100


def test_two_commands_lead_from_fmriprep_and_a_model_to_a_report(
    study, aal_in_nilearns_folder, monkeypatch
):
    def run(line):
        done = CliRunner().invoke(app, line, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.output

    monkeypatch.chdir(study.root)
    write_sites(study.root, [SyntheticSite(name, 20, time_points=150) for name in "AB"], AAL)
    run(
        "train A --labels phenotypes.csv --label-column DX_GROUP --positive 1 --out m.safetensors "
        "--preprocessing 'global signal regression, band-pass 0.01-0.1 Hz' --repetition-time 2"
    )
    for number, path in enumerate(sorted((study.root / "B").iterdir())[:12], 1):
        series = np.loadtxt(path)
        study.add((series - series.mean(0)) / series.std(0), f"{number:02}", flagged=1)
    study.add(space="T1w", flagged=1)
    study.save(study.images / "sub-01/anat/sub-01_desc-preproc_T1w.nii.gz", np.ones((2, 2, 2)))
    study.save(study.images / "sub-01/func/sub-01_task-rest_boldref.nii.gz", np.ones((2, 2, 2)))
    (study.images / "sub-01.html").write_text("")

    said = run("extract fmriprep series participant --model m.safetensors")
    said += run("adapt series --model m.safetensors --out run")
    report = (study.root / "run/report.html").read_text()
    for mismatch in (
        "The preprocessing is",
        "The repetition time is",
        "were mapped",
        "Passed over",
    ):
        assert mismatch not in said + report
    assert "sub-12" in report
