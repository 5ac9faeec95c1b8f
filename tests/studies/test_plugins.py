"""A package from outside, installed by pip into a folder of its own, runs in a study."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from fedbold_common.errors import FedboldError
from fedbold_common.models.model_file import Model
from fedbold_scenarios.studies.cache import code_digest
from fedbold_scenarios.studies.methods import installed_methods

A_TO_B = 'tasks = [{ source = "A", target = "B" }]\n'
METADATA = {
    "METADATA": "Metadata-Version: 2.1\nName: outside\nVersion: 1.0\n",
    "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "RECORD": "",
    "entry_points.txt": """
[fedbold.methods]
centred-ridge = outside.methods:CentredRidge
tangent-svm = outside.methods:Guess

[fedbold.encoders]
powered = outside.encoders:PoweredEdges
""",
}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    wheel = folder / "outside-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("outside/__init__.py", "")
        for path in Path(__file__).with_name("outside").glob("*.py"):
            archive.write(path, f"outside/{path.name}")
        for name, text in METADATA.items():
            archive.writestr(f"outside-1.0.dist-info/{name}", text)
    offline = ["--no-index", "--no-deps", "--disable-pip-version-check", "--quiet"]
    line = [sys.executable, "-m", "pip", "install", *offline, "--target", folder / "lib", wheel]
    subprocess.run(line, check=True, capture_output=True)
    return folder / "lib"


def start_afresh():
    """Forget what a new process would not know."""
    installed_methods.cache_clear()
    code_digest.cache_clear()
    for name in [name for name in sys.modules if name.partition(".")[0] == "outside"]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def package(installed, tmp_path, monkeypatch):
    library = shutil.copytree(installed, tmp_path / "lib")
    monkeypatch.syspath_prepend(library)
    start_afresh()
    yield library / "outside"
    start_afresh()


def aucs(run):
    return [float(row["auc"]) for row in run.results]


def test_a_method_runs_by_entry_point_or_by_class_with_its_own_settings(study):
    run = study(f"""{A_TO_B}methods = [
        "centred-ridge",
        {{ name = "flipped", kind = "outside.methods:CentredRidge", settings = {{ flip = true }} }},
    ]""")
    plain, flipped = aucs(run)
    assert plain > 0.8 and flipped == pytest.approx(1 - plain)


@pytest.mark.parametrize("name", ["powered", "outside.encoders:PoweredEdges"])
def test_an_encoder_trains_and_adapts_with_its_own_settings(study, name):
    run = study(f"""{A_TO_B}methods = [
        {{ name = "open", privacy = false }},
        {{ name = "cubed", privacy = false, settings = {{ power = 3 }} }},
        {{ name = "private" }},
    ]
    defaults = {{ encoder = "{name}" }}""")
    plain, cubed, _ = (
        [row["probability"] for row in run.predictions[n : n + 24]] for n in (0, 24, 48)
    )
    assert aucs(run)[0] > 0.8 and plain != cubed
    cards = [Model.load(path).card for path in run.folder.glob("work/model-*")]
    assert {(card.encoder, card.settings["power"], bool(card.privacy)) for card in cards} == {
        (name, 1, False),
        (name, 3, False),
        (name, 1, True),
    }


def test_an_encoder_pretrains_in_flower(study):
    run = study(f"""{A_TO_B}methods = [{{ name = "mine", pretraining = "flower" }}]
    defaults = {{ encoder = "outside.encoders:Pretrainable" }}""")
    cards = [Model.load(path).card for path in run.folder.glob("work/model-*")]
    assert {card.kind for card in cards} == {"encoder", "source"}
    assert {card.encoder for card in cards} == {"outside.encoders:Pretrainable"}


def test_a_method_gets_the_seed_and_cannot_harm_or_replace_another(study):
    alone = study(A_TO_B + 'methods = ["tangent-svm"]', "alone")
    run = study(A_TO_B + 'seeds = [0, 1]\nmethods = ["outside.methods:Guess", "tangent-svm"]')
    first, second, *tangent = aucs(run)
    assert first != second and tangent == aucs(alone) * 2 and min(tangent) > 0.75
    assert len(run.work) == 3


def test_an_adaptation_gets_the_studys_source_model(study):
    run = study(f"""{A_TO_B}[[methods]]
    name = "mine"
    kind = "source-free"
    epsilon = 4
    adaptation = "outside.methods:ReadsTheCard"
    """)
    assert {row["probability"] for row in run.predictions} == {"0.25"}


def test_a_step_of_adaptation_runs_and_an_edit_to_it_is_noticed(study, package):
    step = "import fedbold\nclass Scale(fedbold.Step):\n    def fit(self, target): ...\n"
    step += "    def transform(self, batch): batch.add({} * batch.logits)\n"
    text = f"""{A_TO_B}methods = [{{ name = "mine", privacy = false }}]
    defaults = {{ settings = {{ steps = ["centre", "outside.steps:Scale"] }} }}"""
    (package / "steps.py").write_text(step.format(1))
    [before] = aucs(study(text))
    (package / "steps.py").write_text(step.format(-2))
    start_afresh()
    assert before > 0.8 and aucs(study(text)) == [pytest.approx(1 - before)]


def test_an_edit_to_the_package_is_never_served_stale_answers(study, package):
    text = A_TO_B + 'methods = ["centred-ridge"]'
    [before] = aucs(study(text))
    source = package / "methods.py"
    source.write_text(source.read_text().replace("return self.ridge_", "return -self.ridge_"))
    start_afresh()
    assert aucs(study(text)) == [pytest.approx(1 - before)]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('kind = "absent.methods:Any"', "No module named 'absent'.* install its package"),
        ('kind = "outside.methods:Any"', "has no attribute 'Any'"),
        ('kind = "outside.methods:edges"', "must be a class with the method fit"),
        ('kind = "outside.methods:ReadsTheCard"', "must be a class with the method fit"),
        ('kind = "source-free", adaptation = "centred-ridge"', "with the method adapt"),
        ('kind = "source-free", encoder = "absent"', "cannot be loaded"),
        ('kind = "source-free", encoder = "powered", settings = { power = 0 }', "'power'"),
        ('kind = "centred-ridge", settings = { alfa = 2 }', "'alfa'. It has alpha, flip"),
        ('kind = "outside.methods:Guess", settings = { scale = 9 }', "no usable answer"),
    ],
)
def test_a_mistake_about_a_plugin_is_named(study, keys, message):
    with pytest.raises(FedboldError, match=message):
        study(f'{A_TO_B}methods = [{{ name = "mine", {keys} }}]')
