"""Budget is spent once, and only for a release, wherever a command fails or is killed."""

import errno
import hashlib
import itertools
import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fedbold_client import training
from fedbold_client.home import SiteHome
from fedbold_client.home.ledger import BudgetError
from fedbold_common import cli as common_cli
from fedbold_common import files
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.errors import FedboldError
from fedbold_common.learning.pretraining import pretraining_task
from fedbold_common.learning.training import TrainingOptions
from fedbold_common.protocol.errors import Refusal
from fedbold_scenarios.synthetic import SyntheticSite, simulate

_FINISHED, _STOPPED = 0, 7


@pytest.fixture(scope="module")
def train(small_atlas):
    labelled = simulate(SyntheticSite("site", subjects=12, time_points=45), small_atlas)
    labels = LabelOptions("unread.csv", "dx", "1")

    def run(home, out):
        options = TrainingOptions(epsilon=8, device="cpu")
        return training.train_at_site(home.path, labelled, out, options, ScanOptions(), labels)

    return run


def stopped_at(step, fault, work):
    """Run `work` in a child that is killed, or whose disk is full, from its `step`th write on.

    Returns whether it got that far.
    """

    def child():
        calls = itertools.count()

        def failing(real):
            def call(*arguments, **options):
                if next(calls) >= step:
                    if fault == "kill":
                        os._exit(_STOPPED)
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                return real(*arguments, **options)

            return call

        os.fsync, os.replace = failing(os.fsync), failing(os.replace)
        if fault == "kill":
            os.unlink = failing(os.unlink)
        try:
            work()
        except OSError as error:
            assert error.filename, "a full disk must name its path"
        os._exit(_STOPPED if next(calls) > step else _FINISHED)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode in (_FINISHED, _STOPPED)
    return process.exitcode == _STOPPED


def hashes(*contents):
    return {hashlib.sha256(content).hexdigest() for content in contents}


@pytest.mark.parametrize("fault", ["kill", "full disk"])
def test_train_stopped_at_each_write_pays_once_for_one_model(train, tmp_path, fault):
    train(SiteHome(tmp_path / "warm-up"), tmp_path / "imports.safetensors")
    for step in itertools.count():
        home, out = SiteHome(tmp_path / f"home-{step}"), tmp_path / f"out-{step}" / "model"
        if not stopped_at(step, fault, lambda home=home, out=out: train(home, out)):
            break
        # Drafts count too: whatever lies outside the home could be sent.
        outside = hashes(*filter(None, (path.read_bytes() for path in out.parent.glob("*"))))
        assert outside <= {debit.sha256 for debit in home.ledger.debits()}
        assert out.exists() or not home.log.read().entries

        if home.outbox.waiting() or not out.exists():
            train(home, out)
        (debit,) = home.ledger.debits()
        assert outside | hashes(out.read_bytes()) == {debit.sha256}
        assert home.log.read().releases("noised") == {debit.sha256}
        assert home.ledger.noised_epsilon() == pytest.approx(8)
    assert step > 10


@pytest.mark.parametrize("fault", ["kill", "full disk"])
def test_an_answer_stopped_at_each_write_is_debited_once(
    parties, approved_plan, small_atlas, tmp_path, fault
):
    site, task = parties["A"], pretraining_task("connectome", small_atlas, epsilon=0.5)
    for step in itertools.count():
        plan, sent = approved_plan(task), tmp_path / f"sent-{step}"
        job = plan.stages[0].task.job(plan.contributors, device="cpu")
        request = job.request(job.start(), 0)

        def answer(plan=plan, request=request, sent=sent):
            site.home = SiteHome(site.home.path)  # A lock does not survive a fork.
            site.restart()
            sent.write_bytes(site.ask(plan, 0, request)[1])

        stopped = stopped_at(step, fault, answer)
        left = sent.read_bytes() if sent.exists() else b""
        assert not left or len(site.home.ledger.debits()) == step + 1
        refusal, body = site.ask(plan, 0, request)
        assert refusal is None
        assert left in (b"", body)
        assert len(site.home.ledger.debits()) == step + 1
        if not stopped:
            break
    assert step > 10


def test_a_reply_that_cannot_be_saved_is_never_debited(parties, approved_plan, small_atlas):
    site, plan = parties["A"], approved_plan(pretraining_task("connectome", small_atlas))
    job = plan.stages[0].task.job(plan.contributors, device="cpu")
    real = files.write_bytes

    def full_for_replies(path, *arguments, **options):
        if path.suffix == ".reply":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
        real(path, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "write_bytes", full_for_replies)
        for _ in range(3):
            assert site.ask(plan, 0, job.request(job.start(), 0)) == (Refusal.FAILED, b"")
    assert not site.home.ledger.debits()
    assert "round-0001.reply" in site.told[-1]


def test_a_train_that_fails_spends_nothing(train, tmp_path, monkeypatch):
    home = SiteHome(tmp_path / "home")
    with pytest.raises(OSError, match="too long"):
        train(home, tmp_path / ("m" * 250))  # The name fits, and that of its draft does not.

    def out_of_memory(*_):
        raise MemoryError

    monkeypatch.setattr("fedbold_common.job.Job.contribute", out_of_memory)
    with pytest.raises(MemoryError):
        train(home, tmp_path / "model")
    assert (home.ledger.debits(), home.log.read().entries, home.outbox.waiting()) == ((), [], [])


def test_of_two_trains_with_one_out_only_one_pays(train, tmp_path, monkeypatch):
    both_computed, real = multiprocessing.Barrier(2), training.run_here

    def train_in_step(*arguments, **options):
        model = real(*arguments, **options)
        both_computed.wait(60)
        return model

    monkeypatch.setattr(training, "run_here", train_in_step)
    home, out = SiteHome(tmp_path / "home"), tmp_path / "model"
    with ThreadPoolExecutor(2) as pool:
        errors = [each.exception() for each in [pool.submit(train, home, out) for _ in range(2)]]
    assert sorted("already exists" in str(error) for error in errors) == [False, True]
    assert {debit.sha256 for debit in home.ledger.debits()} == hashes(out.read_bytes())


def test_a_second_model_is_a_second_release(train, tmp_path):
    home = SiteHome(tmp_path / "home")
    assert train(home, tmp_path / "first").sha256 != train(home, tmp_path / "second").sha256
    assert len(home.ledger.debits()) == 2
    with pytest.raises(FedboldError, match="already exists"):
        train(home, tmp_path / "first")


def test_a_missing_or_older_ledger_stops_further_releases(train, tmp_path, cli):
    home = SiteHome(tmp_path / "home")
    train(home, tmp_path / "first")
    older = home.ledger.path.read_bytes()
    train(home, tmp_path / "second")
    home.ledger.path.write_bytes(older)
    with pytest.raises(BudgetError, match="lacks some of the releases"):
        train(home, tmp_path / "third")
    home.ledger.path.unlink()
    with pytest.raises(BudgetError, match=r"ledger\.json is missing"):
        train(home, tmp_path / "third")
    assert "is missing" in cli("site-client", "log", "--home", home.path, fails=True)
    assert not (tmp_path / "third").exists()


@pytest.mark.parametrize("in_folder", [False, True])
def test_a_full_disk_names_its_path(tmp_path, monkeypatch, in_folder):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def write():
        if not in_folder:
            files.write_bytes(tmp_path / "out", b"content")
        with files.new_folder(tmp_path / "out") as draft:
            files.write_bytes(draft / "part", b"content")

    app = common_cli.program("A program.")
    app.command()(write)
    monkeypatch.setattr(os, "fsync", full)
    monkeypatch.setattr(sys, "argv", ["program", "write"])
    with pytest.raises(SystemExit, match=f"{tmp_path / 'out'}: No space left.*Free some"):
        common_cli.run(app)
    assert not list(tmp_path.iterdir())
