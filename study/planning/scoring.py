"""Finds the finished runs that lack a measure, which their kept weights can still give."""

from ..store.columns import column_of
from ..store.folders import Store
from ..store.manifest import TableLayout
from ..store.records import Result, Status
from ..store.scores import reported, scoring_key
from .class_facts import measure_facts
from .jobs import RunJob, ScoreJob


def scoring_job(store: Store, job: RunJob, result: Result, layout: TableLayout) -> ScoreJob | None:
    """Returns the job that scores a final run again, if it lacks the table's measure or a plug-in's.

    That is so for a run that did not record it, as after a plug-in measure was added or edited.
    """
    if result.status != Status.DONE or (layout.measure == "accuracy" and not job.config.measures):
        return None
    measures = measure_facts(job.config)
    columns = reported(store, job.key, result, job.config.ensemble, measures).columns
    wanted = [column_of("selected", name) for name in measures]
    if columns.get(column_of(layout.metric, "accuracy")) is not None:  # else the run has no such prediction
        wanted.append(column_of(layout.metric, layout.measure))
    if all(columns.get(column) is not None for column in wanted):
        return None
    return ScoreJob(
        key=scoring_key(job.key, result, measures),
        config=job.config,
        seed=job.seed,
        encoder=job.encoder if job.features else None,  # else the kept weights hold the encoder
        features=job.features,
        versions=[each.version for each in measures.values()],
    )
