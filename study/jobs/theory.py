"""The job that measures the spectra of the network which a cell's runs start from."""

from dataclasses import replace
from typing import Self

from trainables.baseline import departures
from trainables.data.examples import Examples
from trainables.run_config import RunConfig
from trainables.theory.config import TheoryConfig
from trainables.theory.measure import VERSION, measure

from ..config.loading import Study
from ..config.spec import ResourcesSpec
from ..store.facts import Status
from ..store.job_files import write_result
from ..store.keys import data_identity, digest
from ..store.records import JobKind
from .base import Job, Workplace
from .embedding import features_key
from .encoder import FromEncoder, encoder_identity, encoder_settings
from .resources import Allocation, Capacity


class TheoryJob(FromEncoder, frozen=True):
    kind = JobKind.THEORY
    files = (r"measures\.json",)

    theory: TheoryConfig

    @classmethod
    def is_wanted(cls, study: Study) -> bool:
        return study.spec.theory is not None

    @classmethod
    def for_cell(cls, run: Job, data: Examples | None, study: Study) -> Self:
        theory = study.spec.theory
        assert theory
        key = theory_key(run.config, data, theory)
        return cls(
            key=key, config=run.config, seed=0, encoder=run.encoder, features=run.features, theory=theory
        )

    @classmethod
    def allocation(cls, asked: ResourcesSpec, capacity: Capacity, inline: bool) -> Allocation:
        """In float32, because rounding would bury the small singular values."""
        return replace(super().allocation(asked, capacity, inline), precision="float32")

    def key_for(self, data: Examples) -> str:
        return theory_key(self.config, data, self.theory)

    def work(self, place: Workplace) -> None:
        about = {"encoder": self.encoder, "theory": self.theory.model_dump(), **encoder_settings(self.config)}
        place.folder.write_json("config.json", about)
        data = self.examples()
        measures = measure(self.config, self.theory, data, place.device, *self.start(place, data))
        place.folder.write_json("measures.json", measures, indent=None)
        write_result(place.folder, Status.DONE)


def theory_key(config: RunConfig, data: Examples | None, theory: TheoryConfig) -> str:
    """Returns the key of the measures of one encoder."""
    asked = departures(theory)
    (asked.get("jacobian") or {}).pop("memory", None)
    if config.features:
        asked["features"] = features_key(config, data)
    return digest("theory", VERSION, encoder_identity(config, data), data_identity(config, data), asked)
