"""The deployment guide's own commands, on a real coordinator and four real sites."""

import getpass
import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, chdir
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest

from fedbold_client.home import SiteHome
from fedbold_common.data.atlases import known_atlas
from fedbold_common.protocol.processes import free_port
from fedbold_scenarios.synthetic import SyntheticSite, write_sites
from fedbold_server.home import CoordinatorHome

GUIDE = (Path(__file__).parents[2] / "docs/deployment.md").read_text().replace("\\\n", " ")
SIZES = {"NYU": 30, "UCLA": 30, "UM": 30, "USM": 60}
SITES = list(SIZES)
MARKUP = "<img src=x onerror=alert(1)> & <script>alert(2)"


def commands(first_heading, next_heading):
    part = GUIDE[GUIDE.index(first_heading) : GUIDE.index(next_heading)]
    return re.findall(r"^(?:ExecStart=\S*/)?((?:coordinator|site-client) .*)$", part, re.MULTILINE)


@pytest.fixture(scope="module")
def consortium(tmp_path_factory, cli):
    """The parties, once they have followed the guide as far as its study."""
    folder, address = tmp_path_factory.mktemp("consortium"), f"127.0.0.1:{free_port()}"
    # The effect is so large that the noise cannot get the model held back.
    sites = [SyntheticSite(name, size, time_points=50, effect=1.5) for name, size in SIZES.items()]
    write_sites(folder / "data", sites, known_atlas("aal"))
    header, *rows = (table := folder / "data/phenotypes.csv").read_text().splitlines()
    rows = [f"{row},{7 + number % 30},{'FMM'[number % 3]}" for number, row in enumerate(rows)]
    table.write_text("\n".join([f"{header},age,sex", *rows]))
    given, services = [], ExitStack()

    def words(line, party):
        line = line.replace("hub.example.org:9443", address).replace(" /data/", " data/")
        if party != "hub":
            line = line.replace("NYU", party).replace("data/scans", f"data/{party}")
        given.append(line)
        return [*shlex.split(line), "--home", party]

    def run(line, party="hub", **options):
        with chdir(folder):
            return cli(*words(line, party), **options)

    def start(line, party="hub"):
        program, *arguments = words(line, party)
        process = subprocess.Popen(
            [Path(sys.executable).with_name(program), *arguments],
            cwd=folder,
            env=os.environ,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        services.enter_context(process)
        services.callback(process.terminate)
        return process

    def hear(process, pattern):
        said = ""
        for line in process.stderr:
            said += line
            if found := re.search(pattern, line):
                return found
        pytest.fail(said)

    def carry_out(line, approval="site-client approve PLAN"):
        process = start(line)
        names, plan = hear(process, r"Each of (.*) approves it: site-client approve (\w+)").groups()
        for _ in names.split(", "):
            hear(process, "Waiting for .* has not approved")
        screens = {
            name: run(approval.replace("PLAN", plan), name, typed="y\n")
            for name in names.split(", ")
        }
        printed, said = process.communicate(timeout=600)
        assert process.returncode == 0, said
        return printed, screens

    with services:
        *setting_up, study, approval = commands("## 2.", "## The forecast")
        for line in setting_up:
            if line.startswith("coordinator serve"):
                hear(start(line), "Serving")
            elif line.startswith("site-client serve"):
                stated = f"{line} --preprocessing {shlex.quote(MARKUP)} --repetition-time"
                for process in [start(f"{stated} {2 + (n == 'USM')}", n) for n in SITES]:
                    hear(process, "Connected")
            else:
                for party in ["hub"] if line.startswith("coordinator") else SITES:
                    run(line, party, typed="y\n" * 4)
        printed, screens = carry_out(study, approval)
        yield SimpleNamespace(
            folder=folder,
            hub=CoordinatorHome.open(folder / "hub"),
            commands=len(given),
            printed=printed,
            screens={name: " ".join(screen.split()) for name, screen in screens.items()},
            run=run,
            carry_out=carry_out,
        )


def test_twenty_commands_give_a_validated_signed_model(consortium):
    assert consortium.commands == 20
    assert "Published asd" in consortium.printed
    assert re.search(r"USM +a site that did not train", consortium.printed)

    consortium.run("site-client adapt data/UM --model asd --out run", "UM")
    card = SiteHome(consortium.folder / "UM").registry.fetch("asd").model.card
    assert [site.name for site in card.sites] == SITES[:3]
    assert [each.site.name for each in card.validation.by_site] == ["USM"]
    assert [(each.kind, each.privacy.epsilon) for each in card.ancestors] == [
        ("encoder", 1),
        ("source", 2),
    ]
    assert card.privacy.epsilon == 2
    assert (card.repetition_time, card.preprocessing) == (2, MARKUP)
    assert card.population == "People aged 7 to 50"
    assert "not for diagnosis" in card.intended_use


def test_each_site_approves_once_and_spends_the_one_epsilon_on_its_screen(consortium):
    for name in SITES:
        home, screen = SiteHome(consortium.folder / name), consortium.screens[name]
        assert [entry.what for entry in home.log.read().entries].count("plan approved") == 1
        epsilon = 2 if name == "USM" else 2.3
        assert f"epsilon {epsilon} in all" in screen
        assert f"if every site has {SIZES[name]} labelled subjects" in screen
        assert ("have an age, from 7 to 36 years" in screen) == (name != "USM")
        assert re.search(r"at most \d by each site .* One a day will end the plan", screen)
        assert f"1 = autism: {SIZES[name] // 2} subjects" in screen
        assert home.ledger.noised_epsilon() == pytest.approx(epsilon, abs=0.005)
        kinds = {debit.what.partition(",")[0] for debit in home.ledger.debits()}
        assert kinds == ({"evaluate"} if name == "USM" else {"cohort", "pretrain", "train"})


def subject_ids(consortium):
    return [scan.name.split("_")[1] for scan in (consortium.folder / "data").glob("*/*.1D")]


def test_the_studys_report(consortium, open_report):
    run = consortium.hub.runs.all()[0]
    consortium.run(f"coordinator report {run.id} --out study.html")
    page = open_report(consortium.folder / "study.html")
    text, methods = page.inner_text("main"), page.inner_text("#methods")
    assert re.search(r"Validation\s+USM\s+epsilon 2", text)
    assert all(words in methods for words in ("3 sites (NYU, UCLA, UM)", "at USM", MARKUP))
    assert "differed between sites: 2 s at NYU, UCLA, UM; 3 s at USM." in methods
    assert "The sites' protocols differ" in text
    assert f"Written by fedbold {version('fedbold')} on" in page.inner_text("footer")
    assert not re.search(r"about \d", text)
    counts = page.locator("#cohort td.number").all_inner_texts()
    assert len(counts) == 3 * 14
    assert all(re.fullmatch(r"\d+ \(\d+ to \d+\)", each) for each in counts)
    assert f"numbered {counts[2]}: {counts[0]} in the class autism" in methods
    # The noise has a deviation of 10.
    assert abs(int(counts[2].split()[0]) - 90) < 50
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    for reference in page.locator("#references li").all_inner_texts():
        assert f"{reference.split()[0]} et al." in methods
    assert page.locator("main img, main script").count() == 0
    assert len(subject_ids(consortium)) == sum(SIZES.values())
    assert not [each for each in subject_ids(consortium) if each in page.content()]


def test_the_privacy_record_says_what_left_and_what_would(consortium, open_report):
    hostile = f"--positive {shlex.quote(MARKUP)} --population {shlex.quote(MARKUP)}"
    line = f"coordinator study --name next --epsilon 20 {hostile} --plan-only"
    offer = consortium.run(line).strip()
    labels = "--labels data/phenotypes.csv --label-column DX_GROUP --positive 1"
    use = f"--intended-use {shlex.quote(MARKUP)}"
    consortium.run(f"site-client train data/UM {labels} {use} --out local.safetensors", "UM")
    consortium.run("coordinator publish local.safetensors --name local")
    leaving = next((consortium.folder / "data/UM").glob("*.1D")).name.partition("_rois")[0]
    consortium.run(f"site-client consent {leaving} data/UM --withdraw", "UM")
    consortium.run(f"site-client record --plan {offer} --out record.html", "UM")
    consortium.run(f"site-client consent {leaving} --undo", "UM")
    page = open_report(consortium.folder / "record.html")

    study, file = (
        dict(zip(*(each.locator(tag).all_inner_texts() for tag in ("dt", "dd")), strict=True))
        for each in page.locator("#releases section").all()
    )
    assert f"Plan {consortium.hub.runs.all()[0].plan.short_hash}" in page.inner_text("#releases")
    assert re.match(
        r"A classifier of 'autism' .* Population: People aged 7 to 50", study["Purpose"]
    )
    assert all(getpass.getuser() in each["Approved by"] for each in (study, file))
    assert "masked sums" in study["What left"]
    assert "coordinator at 127.0.0.1" in study["To whom"]
    assert study["Subjects"] == "The cohort's table: 30\nPretraining: 30\nTraining: 30"
    assert study["Epsilon"] == "2.3"
    assert study["Models"].splitlines() == [
        "asd-encoder@1 (current): made from it",
        "asd@1 (current): made from it",
        "local@1 (current): a descendant",
    ]
    assert "registry at https://127.0.0.1" in study["Published"]
    assert MARKUP in file["Purpose"]
    assert (file["Subjects"], file["Models"]) == ("30", "local@1 (current): made from it")
    assert "The coordinator, who published it" in file["To whom"]
    assert "holds 1 subject whose consent was withdrawn" in file["Consent"]
    assert "epsilons do not add" in page.inner_text("#budget")
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.locator(".tiles strong").all_inner_texts() == ["4.64", "14.62", "16"]
    on_offer = page.inner_text(".offer")
    assert all(words in on_offer for words in ("would refuse", "past its cap", "masks", MARKUP))
    assert page.locator("main img, main script").count() == 0
    assert not [each for each in subject_ids(consortium) if each in page.content()]


def test_one_stage_at_a_time_as_the_first_release_did_it(consortium):
    for line in commands("## One stage at a time", "## Publishing a file"):
        printed, screens = consortium.carry_out(line)
        assert list(screens) == SITES
    assert printed.count("TRAINING SUBJECTS") == 4
    assert consortium.hub.registry.get("asd-validated").card.validation is None
    history = consortium.run("coordinator models asd").splitlines()[1:]
    assert [row.split()[-1] for row in history] == ["replaced", "current"]

    line = "site-client predict data/UM --adapted run --out new --json"
    notice = json.loads(consortium.run(line, "UM"))["model"]["notice"]
    assert "version 1 of 'asd'" in notice
    assert "newer one, version 2" in notice
