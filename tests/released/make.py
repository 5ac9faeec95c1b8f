"""Make `VERSION.tar.xz`: a small example of everything that one release of fedbold stores.

This script runs against a release (0.1.0 is commit ed41252, and 0.2.0 is c566a47), not against
today's code:

    git worktree add ../release ed41252
    R=$(realpath ../release)
    PYTHONPATH=$R/common:$R/server:$R/client:$R/scenarios python tests/released/make.py 0.1.0

The scans are synthetic, and every key is a test key that protects nothing. Keys and privacy noise
are random, so each run gives another archive. A tar file keeps the modes and empty folders that git
would drop.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import nibabel
import numpy as np
from typer.testing import CliRunner

from fedbold_client.cli import app as site_client
from fedbold_common.data.cohort import Atlas
from fedbold_common.errors import FedboldError
from fedbold_common.learning.pretraining import pretraining_task
from fedbold_scenarios.cli import app as scenario
from fedbold_scenarios.deployment import COORDINATOR, LocalDeployment
from fedbold_scenarios.synthetic import SyntheticSite, write_sites
from fedbold_server.cli import app as coordinator
from fedbold_server.federation.launch import carry_out, open_run, replan
from fedbold_server.federation.server_app import Watch

RELEASE = sys.argv[1]
FIRST = RELEASE == "0.1.0"
ARCHIVE = Path(__file__).resolve().with_name(f"{RELEASE}.tar.xz")
PLACEHOLDER = "/UNPACKED"
"""Stands for the archive's own folder wherever the release stored an absolute path."""
PROGRAMS = {"site-client": site_client, "coordinator": coordinator, "scenario": scenario}
ATLAS = Atlas(size=8, name="synthetic")
ON_ATLAS = "--atlas synthetic --regions 8"
LABELS = "--labels scans/phenotypes.csv --label-column DX_GROUP --positive 1"
SITES = "ABC"
YES = "" if FIRST else "--yes"

STUDY = """\
format_version = 1
title = "Stored by the release"
seeds = [0, 1]
tasks = [{ source = "A", target = ["B", "TARGET"] }]
methods = [
    "svm",
    "jda-3wd",
    { name = "open", kind = "source-free", privacy = false },
]

[labels]
column = "DX_GROUP"
positive = 1
"""


def run(line):
    program, *words = line.split()
    done = CliRunner().invoke(PROGRAMS[program], words, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout.strip()


def roster_fingerprint():
    from fedbold_common.protocol.roster import Roster

    return Roster.load(Path("roster.json")).fingerprint.replace(" ", "")


def enrol_sites(address):
    run("coordinator init --days 3650 --home coordinator")
    for name in SITES:
        request = run(f"site-client enroll --name {name} --home {name}")
        kit = run(f"coordinator enroll {request} --address {address} --home coordinator")
        run(f"site-client enroll --kit {kit} --home {name}")
    lines = " ".join(run(f"site-client fingerprint --home {name}") for name in SITES)
    for name in SITES:
        run(f"site-client pin {lines} --home {name}")
    if not FIRST:
        run("coordinator roster --out roster.json --home coordinator")
        agreed = f"--fingerprint {roster_fingerprint()} --confirmed-by A,B"
        run(f"site-client enroll --roster roster.json {agreed} --home C")
    policy = Path("A/policy.toml")
    policy.write_text(policy.read_text().replace("allow_sharing = false", "allow_sharing = true"))
    request = run("site-client enroll --name GONE --home GONE")
    run(f"coordinator enroll {request} --home coordinator")
    run("coordinator revoke GONE --home coordinator")


def make_models():
    train = f"train scans/A {LABELS} --repetition-time 2"
    graph = f"{train} --encoder graph"
    lines = {
        "connectome-encoder": "pretrain scans/B --home B",
        "connectome-public-encoder": "pretrain scans/C --public --home maker",
        "graph-encoder": "pretrain scans/C --encoder graph --rounds 1 --home maker",
        "connectome-private": f"{train} --home A",
        "connectome-open": f"{train} --no-privacy --home maker",
        "connectome-child": f"{train} --from models/connectome-encoder.safetensors --home maker",
        "graph-private": f"{graph} --home maker",
        "graph-open": f"{graph} --no-privacy --home maker",
        "graph-paper": f"{graph} --no-privacy --recipe paper --epochs 2 --home maker",
        "withdrawn": f"{train} --epsilon 1 --home maker",
    }
    for name, line in lines.items():
        path = f"models/{name}.safetensors"
        run(f"site-client {line} --out {path} {YES}")
        run(f"coordinator publish {path} --name {name} --allow-non-private --home coordinator")
    run("coordinator withdraw withdrawn --reason superseded --home coordinator")
    run("coordinator rotate --home coordinator")


def federate(live):
    home = Path(COORDINATOR) if FIRST else live.home

    def finish(line):
        line = f"coordinator {line} --home coordinator"
        plan = run(f"{line} --plan-only")
        for name in SITES:
            run(f"site-client approve {plan} --yes --home {name}")
        run(line)

    def stopped(opened, when=lambda stage, done: done == 1):
        def stop(stage, done, total):
            if when(stage, done):
                raise FedboldError("Stopped on purpose.")

        live.approve(opened.plan)
        with suppress(FedboldError):
            carry_out(home, opened, Watch(progress=stop))
        return opened

    live.start(COORDINATOR, *SITES)
    live.wait_until(lambda: live.connected() == set(SITES))
    finish(f"pretrain --name federated-encoder {ON_ATLAS}")
    classes = "--positive autism" + " --negative control" * (not FIRST)
    finish(f"train --name federated {classes} --from federated-encoder")
    finish("evaluate connectome-private --name validated --sites A,B,C")
    stopped(open_run(home, pretraining_task("connectome", ATLAS, rounds=2, epsilon=1)))
    for policy in Path().glob(f"[{SITES}]/policy.toml"):
        policy.write_text(policy.read_text().replace('scans = "private"', 'scans = "consented"'))
    unnoised = pretraining_task("connectome", ATLAS, rounds=2, private=False)
    replan(home, stopped(open_run(home, unnoised)))
    if FIRST:
        from fedbold_server.federation.roster import load_roster

        from fedbold_common.protocol.plan import new_plan

        live.approve(new_plan(pretraining_task("graph", ATLAS), load_roster(live.home).peers()))
        return
    finish(f"study --name study {classes} {ON_ATLAS} --intended-use Testing")
    run(f"coordinator study --name half-done {classes} {ON_ATLAS} --plan-only --home coordinator")
    half_done = next(each for each in home.runs.all() if each.plan.publish_as == "half-done")
    stopped(half_done, lambda stage, done: half_done.position().step > 0)


def make_runs(fingerprint):
    run(f"site-client trust coordinator/registry --fingerprint {fingerprint} --home TARGET")
    lines = dict.fromkeys(["connectome-private", "connectome-open", "connectome-child"], "")
    lines |= {"federated": "", "validated": "", "graph-private": "", "graph-open": ""}
    lines |= {"graph-paper": "--epochs 2"}
    for name, options in lines.items():
        site = "--device cpu --home TARGET"
        run(f"site-client adapt scans/TARGET --model {name} --out adapt/{name} {options} {site}")
        run(f"site-client predict scans/LATER --adapted adapt/{name} --out predict/{name} {site}")
    for name in ("connectome-private", "graph-open"):
        run(f"site-client evaluate adapt/{name} {LABELS}")
    run(f"site-client share scans/A {LABELS} --to B --out a.bundle --yes --home A")
    run(f"site-client compare scans/TARGET --bundle a.bundle {LABELS} --out compared --home B")
    Path("study.toml").write_text(STUDY)
    run("scenario run study.toml --data scans --out study")


def make_runs_with_knowledge():
    """Since 0.2.0, `adapt` is told what a site knows, and keeps scanners apart."""
    for name, scanner in [("C", "site1"), ("TARGET", "site2")]:
        shutil.copytree(f"scans/{name}", f"scans/BOTH/{scanner}")
    _, *subjects = [row.split(",") for row in Path("scans/phenotypes.csv").read_text().split()]
    random = np.random.default_rng(0)
    table = [f"{id_},{random.uniform(8, 40):.1f},{random.uniform():.3f}\n" for id_, *_ in subjects]
    Path("covariates.csv").write_text("SUB_ID,age,fd\n" + "".join(table))
    controls = [id_ for id_, site, label in subjects if (site, label) == ("TARGET", "2")]
    Path("controls.txt").write_text("\n".join(controls))
    table = "--table covariates.csv --motion-table covariates.csv --motion-column fd"
    lines = {
        "prevalence": "TARGET --prevalence 0.3 --defer-cost 0.3",
        "controls": "TARGET --controls controls.txt --false-positive-rate 0.2",
        "labels": f"TARGET {LABELS}",
        "covariates": f"TARGET --prevalence 0.5 --adjust age {table}",
        "scanners": "BOTH --prevalence 0.5",
    }
    runs = {f"connectome-{name}": ("study", line) for name, line in lines.items()}
    runs["graph-scanners"] = ("graph-private", f"BOTH --prevalence 0.4 --adjust age {table}")
    runs["graph-controls"] = ("graph-private", f"{lines['controls']} {LABELS}")
    commands = {}
    for name, (model, line) in runs.items():
        later = table if table in line else ""
        commands[f"adapt/{name}"] = f"adapt scans/{line} --model {model}"
        commands[f"predict/{name}"] = f"predict scans/LATER --adapted adapt/{name} {later}"
    for out, line in commands.items():
        run(f"site-client {line} --out {out} --device cpu --home TARGET")
    run(f"site-client evaluate adapt/connectome-scanners {LABELS} --covariates SITE_ID")
    Path("commands.json").write_text(json.dumps(commands, indent=2))


def crash_after_paying():
    """A model stays in the outbox from its debit until its file is written."""
    with (
        patch("fedbold_client.home.log.SiteLog.record", side_effect=KeyboardInterrupt),
        suppress(AssertionError),
    ):
        run(f"site-client train scans/A {LABELS} --out lost.safetensors --yes --home CRASHED")


def save_estimators():
    import fedbold

    source = fedbold.read_site(
        "scans/A", labels="scans/phenotypes.csv", label_column="DX_GROUP", positive=1
    )
    target, later = fedbold.read_site("scans/TARGET"), fedbold.read_site("scans/LATER")
    Path("python").mkdir()
    model = fedbold.SourceFreeClassifier(epsilon=4, positive="ill")
    model.fit(source.X, np.where(source.y, "ill", "well")).save("python/source.safetensors")
    answers = {"source": model.predict_proba(later.X).tolist()}
    model.adapt(target.X, prevalence=0.4).save("python/adapted.safetensors", adapted=True)
    answers["adapted"] = model.predict_proba(later.X).tolist()
    model.report(out="python/run")
    Path("python/answers.json").write_text(json.dumps(answers))


def extract_series():
    def save(voxels, path):
        Path(path).parent.mkdir(exist_ok=True)
        nibabel.Nifti1Image(voxels.astype(np.float32), np.eye(4)).to_filename(path)

    save(np.arange(1, 9).reshape(2, 2, 2), "images/atlas-cube_dseg.nii.gz")
    for number, path in enumerate(sorted(Path("scans/LATER").iterdir()), 1):
        voxels = 100 + np.loadtxt(path).T.reshape(2, 2, 2, -1)
        save(voxels, f"images/sub-0{number}_task-rest_bold.nii.gz")
    atlas = "--atlas images/atlas-cube_dseg.nii.gz --repetition-time 2"
    run(f"site-client extract images {atlas} --out extracted")


def record_what_it_printed():
    printed = {
        "fingerprint": run("coordinator fingerprint --home coordinator"),
        "status": json.loads(run("coordinator status --json --home coordinator")),
        "identities": {name: run(f"site-client fingerprint --home {name}") for name in SITES},
        "logs": {name: json.loads(run(f"site-client log --json --home {name}")) for name in SITES},
        "budgets": {name: run(f"site-client log --home {name}").splitlines()[-1] for name in SITES},
    }
    if not FIRST:
        printed["roster"] = roster_fingerprint()
    Path("printed.json").write_text(json.dumps(printed, indent=2))


def pack(folder):
    def anonymous(entry):
        entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
        return entry

    for flower_logs in folder.glob("*/flower"):
        shutil.rmtree(flower_logs)
    for output in folder.glob("*.out"):
        output.unlink()
    Path("TEST-KEYS-ONLY.txt").write_text("Every key here is a published test key. Use none.\n")
    for path in folder.rglob("*"):
        if path.is_file() and os.fsencode(folder) in path.read_bytes():
            path.write_text(path.read_text().replace(str(folder), PLACEHOLDER))
    with tarfile.open(ARCHIVE, "w:xz", preset=9) as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name, filter=anonymous)


def main(folder):
    os.chdir(folder)
    sizes = {"A": 20, "B": 12, "C": 12, "TARGET": 16 if FIRST else 20, "LATER": 3}
    sites = [SyntheticSite(name, size, time_points=60, effect=0.8) for name, size in sizes.items()]
    write_sites(Path("scans"), sites, ATLAS)
    with LocalDeployment(
        folder, {name: f"scans/{name} {LABELS}".split() for name in SITES}
    ) as live:
        enrol_sites(live.address)
        make_models()
        federate(live)
    make_runs(run("coordinator fingerprint --home coordinator"))
    if not FIRST:
        make_runs_with_knowledge()
        crash_after_paying()
        save_estimators()
        extract_series()
    record_what_it_printed()
    pack(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary).resolve())
