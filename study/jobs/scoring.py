"""The job that gives a finished run a measure that it lacks, from its kept weights."""

from typing import Self

from trainables.data.examples import Examples
from trainables.measures.examiner import restored
from trainables.run_config import RunConfig
from trainables.runtime.seeding import seeded
from trainables.training.finetune import finetuning
from trainables.training.loop import State

from ..config.loading import Study
from ..errors import StudyError
from ..store.facts import MeasureFacts, Status, TableLayout, column_of
from ..store.folders import Store
from ..store.job_files import load_tensors, write_result
from ..store.records import JobKind, Result, weights_file
from ..store.scores import LAST, SCORES_FILE, reported, scoring_key
from .base import RUN_PRIORITY, Workplace
from .encoder import FromEncoder
from .run import RunJob, run_key, save_evidence


class ScoreJob(FromEncoder, frozen=True):
    """Its key starts with the run's. It changes no file of the run's."""

    kind = JobKind.SCORES
    files = (r"(scores|confusion|parts)\.json",)
    priority = RUN_PRIORITY

    versions: list[str]  # of its plug-in measures

    @classmethod
    def is_wanted(cls, study: Study) -> bool:
        return study.layout.measure != "accuracy" or any(cell.config.measures for cell in study.cells)

    @classmethod
    def of(cls, store: Store, run: RunJob, result: Result, layout: TableLayout) -> Self | None:
        """Returns the job that scores a final run again, if it lacks the table's measure or a plug-in's.

        That is so for a run that did not record it, as after a plug-in measure was added or edited.
        """
        if result.status != Status.DONE or (layout.measure == "accuracy" and not run.config.measures):
            return None
        measures = measure_facts(run.config)
        columns = reported(store, run.key, result, run.config.ensemble, measures).columns
        wanted = [column_of("selected", name) for name in measures]
        if columns.get(column_of(layout.metric, "accuracy")) is not None:  # else it has no such prediction
            wanted.append(column_of(layout.metric, layout.measure))
        if all(columns.get(column) is not None for column in wanted):
            return None
        return cls(
            key=scoring_key(run.key, result, measures),
            config=run.config,
            seed=run.seed,
            encoder=run.encoder if run.features else None,  # else the kept weights hold the encoder
            features=run.features,
            versions=[each.version for each in measures.values()],
        )

    @property
    def run_key(self) -> str:
        return self.key.partition("/")[0]

    def key_for(self, data: Examples) -> str:
        is_unedited = self.versions == [each.version for each in self.config.measures]
        return self.key if is_unedited and run_key(self.config, data, self.seed) == self.run_key else ""

    def work(self, place: Workplace) -> None:
        """Takes every measure at each epoch whose weights the run kept."""
        run, data, device = place.store.folder(RunJob.kind, self.run_key), self.examples(), place.device
        result, curves = run.result(), run.curves()
        assembly = finetuning(self.config, data, self.seed, device, *self.start(place, data))
        assert result
        epochs = {"": result.selected_epoch, "ensemble": result.ensemble and result.ensemble.selected_epoch}
        states: dict[int, State] = {}
        for name, epoch in (epochs | {LAST: len(curves)}).items():
            if epoch and epoch not in states and (state := load_tensors(run, weights_file(name), device)):
                states[epoch] = state
        if result.selected_epoch not in states:
            raise StudyError(
                f"{run.path} has lost its {weights_file()}; delete that folder to train the run again"
            )
        rows = []
        for epoch, state in states.items():
            with seeded(device, self.seed, "score", epoch):
                method = restored(assembly.loop.method, state)
                rows.append({"epoch": epoch, **assembly.examiner.kept_measures(method, curves[epoch - 1])})
        chosen = {name: epoch for name, epoch in epochs.items() if epoch in states}
        save_evidence(place.folder, assembly, states, chosen, curves)
        place.folder.write_json(SCORES_FILE, rows, indent=None)
        write_result(place.folder, Status.DONE)

    def title(self, cell: str) -> str:
        return f"{cell}, scoring seed {self.seed}"


def measure_facts(config: RunConfig) -> dict[str, MeasureFacts]:
    """Returns a run's plug-in measures, by their names."""
    return {
        each.called: MeasureFacts(version=each.version, lower_is_better=each.lower_is_better)
        for each in config.measures
    }
