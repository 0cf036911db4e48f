"""Embeds one cell's images in this process, for the `embed` command. No head is trained."""

import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from trainables.data.noise.label_files import labels_identity
from trainables.head import FeaturesConfig
from trainables.runtime.compute import settings_for

from ..errors import StudyError
from ..planning.jobs import RunJob
from ..planning.machine import usable_cpus
from ..planning.plan import CellPlan, Plan
from ..planning.resources import Capacity, allocate
from ..store.features import FrozenEncoder, StoredFeatures
from ..store.history import record_embedding
from ..store.records import JobKind, Status
from .inline import device_of
from .setbacks import SetbackError
from .study_files import source_of
from .worker import work


def reader_for(cells: list[CellPlan]) -> tuple[RunJob, CellPlan]:
    """Returns a run on the plain features of these cells. Refuses cells that differ in features or labels."""
    readers: dict[object, tuple[RunJob, CellPlan]] = {}
    for planned in cells:
        assert planned.data
        config = planned.cell.configure(planned.chosen)
        if config.on_vectors and not config.features:
            raise StudyError("this study's data are vectors already, so there is nothing to embed")
        if planned.cell.encoder_space and len(planned.searches) < 2 and not planned.finals:
            raise StudyError("a search has yet to choose this study's encoder; run the study first")
        job = RunJob.of(config.model_copy(update={"features": FeaturesConfig()}), planned.data, seed=0)
        noise = config.noise
        labels = labels_identity(noise.path, noise.key) if noise.kind == "file" and noise.path else None
        readers.setdefault(
            (job.features, planned.data.fingerprint, config.data.limit, labels), (job, planned)
        )
    if len(readers) > 1:
        titles = "".join(f"\n  {planned.cell.title}" for _, planned in list(readers.values())[:20])
        raise StudyError(
            f"the cells differ in their encoder, images or labels; name one with --cell:{titles}"
        )
    return next(iter(readers.values()))


def embed_here(plan: Plan, job: RunJob, planned: CellPlan, console: Console) -> list[np.ndarray]:
    """Returns the features that `job` reads. What the store lacks is pretrained and embedded on all cores."""
    assert job.features and planned.data
    record_embedding(plan.store, source_of(plan.study, plan.store))
    allocations, cpus = allocate(plan.study, Capacity.of_this_machine(), inline=True), int(usable_cpus())
    if job.encoder:
        encoder, allocation = job.encoder_job(), allocations[JobKind.ENCODER]
        if encoder.key not in plan.results:
            console.print(f"Pretraining {job.config.network.name} for {encoder.epochs} epoch(s)")
            try:
                work(encoder, plan.store, allocation, device_of(allocation))
            except SetbackError as error:
                raise StudyError(error.setback.message) from None
        result = encoder.folder(plan.store).result()
        if result and result.status != Status.DONE:
            raise StudyError(f"the encoder {encoder.key} {result.status}: {result.error}")
    allocation = allocations[JobKind.RUN]
    frozen = FrozenEncoder(plan.store, job.features, job.config, planned.data.info.shape, job.encoder)
    features = StoredFeatures(frozen, planned.data, device_of(allocation))
    with settings_for(cpus):
        if shards := plan.shards.demand_of(job, planned.data).shards:
            missing = np.concatenate([shard.addresses for shard in shards])
            with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as bar:
                task = bar.add_task("Embedding", total=len(missing))
                features.embed(
                    missing, allocation.checkpoint_seconds, lambda done: bar.update(task, completed=done)
                )
        return features.arrays()
