"""The page, made from the plan and from noised results alone."""

import re
from collections.abc import Sequence
from pathlib import Path

from fedbold_common.errors import FedboldError
from fedbold_common.learning.forecast import validated_count
from fedbold_common.models.card import Card, Description, Figures, SiteFigures
from fedbold_common.models.describe import describe_card, figure_cells
from fedbold_common.models.model_file import Model
from fedbold_common.pages import write_page
from fedbold_common.privacy.accounting import epsilon_of
from fedbold_common.protocol.plan import Plan, Stage
from fedbold_server.federation.launch import execution_of
from fedbold_server.federation.run_store import FederatedRun
from fedbold_server.home import CoordinatorHome
from fedbold_server.report.counts import cohort_rows, cohort_table, trained_count
from fedbold_server.report.methods import methods_paragraph
from fedbold_server.report.protocols import Protocols

RESULTS_HEADER = ("Site", "Validated on", "Subjects", "AUC", "Balanced accuracy")
_SUBJECTS = {
    "new": "a site that did not train",
    "held out": "held-out subjects of a training site",
    "training": "TRAINING SUBJECTS: not validation",
}


def result_rows(plan: Plan, results: Sequence[SiteFigures]) -> list[tuple[str, ...]]:
    return [
        (each.site.name, _SUBJECTS[each.subjects], *_cells(plan, each.figures, 1))
        for each in results
    ]


def _cells(plan: Plan, figures: Figures, sites: int) -> tuple[str, ...]:
    terms = plan.stages[-1].task.privacy
    count = validated_count(figures.subjects, sites, terms) if terms else figures.subjects
    return str(count), *figure_cells(figures)


def write_study_report(home: CoordinatorHome, run: FederatedRun, path: Path) -> None:
    if (status := run.status()).state != "finished":
        raise FedboldError(f"Run {run.id} is {status.state}. Only a finished run has a report.")
    if not run.model_path.exists():
        raise FedboldError(
            f"Run {run.id} has no model to report on. Its files are in {run.folder}."
        )
    plan, model, catalogue = run.plan, Model.load(run.model_path), home.registry.catalogue()
    execution = execution_of(home, run)
    results = [each.figures for each in execution.validation()]
    card, dropped = model.card, run.dropped_sites()
    rows, table = result_rows(plan, results), cohort_table(run)
    if results and card.validation and (sites := len(card.validation.by_site)) > 1:
        rows.append(("Together", "", *_cells(plan, card.validation, sites)))
    stated = run.stated_by_sites()
    labelled = filter(plan.needs_labels_of, plan.names)
    protocols = Protocols.of(
        {name: stated.get(name, Description()) for name in labelled}, plan.description
    )
    trained = trained_count(execution, card, table)
    write_page(
        path,
        Path(__file__).with_name("study.html"),
        run=run.id,
        plan=plan,
        started=status.created_at,
        sha256=model.sha256,
        held_back=catalogue.held(plan.publish_as or "", model.sha256),
        model_version=catalogue.version_number(plan.publish_as or "", model.sha256),
        withdrawal=catalogue.withdrawn.get(model.sha256),
        card=card,
        card_rows=_card_rows(card),
        trained=trained,
        cohort=cohort_rows(table) if table else [],
        protocols=protocols,
        verdict=_verdict(card),
        results_header=RESULTS_HEADER,
        results=rows,
        stages=[_stage_row(stage, dropped) for stage in plan.stages],
        sites=[_site_row(run, plan, name) for name in plan.names],
        methods=methods_paragraph(plan, card, protocols, trained, table),
    )


def _card_rows(card: Card) -> list[tuple[str, str]]:
    """Leave out the card's bare counts. The page gives its own, each with an interval."""
    rows = [row for row in describe_card(card) if not re.match(r"about \d+ ?", row[1])]
    return [
        (heading, re.sub(r", on about \d+ subjects( of)?", _at, text)) for heading, text in rows
    ]


def _at(found: re.Match[str]) -> str:
    return " at" if found[1] else ""


def _verdict(card: Card) -> tuple[str, str]:
    found = card.validation
    if found is None or not found.independent:
        return "caution", "Not validated"
    if found.auc_interval is None or found.auc_interval[0] <= 0.5 <= found.auc_interval[1]:
        return "caution", "Validation cannot tell this model from chance"
    if found.auc_interval[1] < 0.5:
        return "bad", "Worse than chance: check that the sites' classes are the right way round"
    return "good", "Better than chance, with head motion removed"


def _stage_row(stage: Stage, dropped: Sequence[str]) -> tuple[str, ...]:
    task, terms = stage.task, stage.task.privacy
    privacy = "no noise, and no guarantee"
    if terms and task.validates:
        privacy = f"epsilon {terms.epsilon:g}, delta {terms.delta:g}; each site adds its own noise"
    elif terms:
        privacy = (
            f"epsilon {terms.epsilon:.3g}{' with what it starts from' if task.trains else ''}, "
            f"delta {terms.delta:g}; holds if at most {terms.colluding_sites} of the sites collude"
        )
    sites = [name for name in stage.sites if not task.validates or name not in dropped]
    return task.title.capitalize(), ", ".join(sites), privacy, stage.publish_as or "this report"


def _site_row(run: FederatedRun, plan: Plan, name: str) -> tuple[str, ...]:
    left_early = name in run.dropped_sites()
    turns = [
        each
        for each in plan.turns_of(name)
        if not (left_early and each.task.validates and not run.site_result(each).load())
    ]
    terms, epsilon = plan.stages[-1].task.privacy, "unbounded"
    if terms:
        costs = {each.index: each.mu_squared * (each in turns) for each in plan.turns_of(name)}
        epsilon = f"{epsilon_of(plan.mu_squared_of(name, costs), terms.delta):.3g}"
    fingerprint = next(peer.fingerprint for peer in plan.participants if peer.name == name)
    stated = run.stated_by_sites().get(name, Description())
    seconds = f"repetition time {stated.repetition_time:g} s" if stated.repetition_time else None
    return (
        name,
        fingerprint[:16],
        ", ".join(each.task.title for each in turns) or "none",
        "; ".join(filter(None, [seconds, stated.preprocessing])) or "not stated",
        epsilon,
    )
