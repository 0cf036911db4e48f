"""Remembers a study's earlier plans of seeds. A plan that was changed after its verdicts promises nothing."""

from typing import Self

from pydantic import BaseModel

from .folders import Store
from .manifest import CellEntry, Manifest, RunEntry, result_of

PLANS_FILE = "plans.json"


class SeedPlan(BaseModel):
    """What must be fixed before the runs, if the chance of a false verdict is to be as stated."""

    seeds: list[int]  # all that a cell can get
    looks: list[int]  # a list of seeds has one
    margin: float | None
    family: bool
    metric: str
    measure: str

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        looks, layout = manifest.cells[0].looks, manifest.layout
        seeds = range(looks.counts[-1]) if looks else [run.seed for run in _finals(manifest.cells[0])]
        return cls(
            seeds=sorted(seeds),
            looks=looks.counts if looks else [len(seeds)],
            margin=looks and looks.margin,
            family=layout.family or bool(looks and looks.contrasts > 1),
            metric=layout.metric,
            measure=layout.measure,
        )

    def changes_from(self, first: "SeedPlan") -> list[str]:
        """Returns each change in words. To take up `family` only makes a verdict harder, so that is none."""
        found = []
        if (self.seeds, self.looks) != (first.seeds, first.looks):
            now = "other seeds" if self.looks == first.looks else self._seeds_in_words()
            found.append(f"from {first._seeds_in_words()} to {now}")
        if self.margin != first.margin:
            found.append(f"the margin from {first.margin or 'none'} to {self.margin or 'none'}")
        for name in ("metric", "measure"):
            if getattr(self, name) != getattr(first, name):
                found.append(f"the {name} from {getattr(first, name)} to {getattr(self, name)}")
        if first.family and not self.family:
            found.append("no allowance for the number of contrasts")
        return found

    def _seeds_in_words(self) -> str:
        return f"looks at {self.looks}" if len(self.looks) > 1 else f"{len(self.seeds)} seeds"


class PastPlan(BaseModel):
    """An entry of plans.json."""

    plan: SeedPlan
    runs: list[str]  # the keys of the final runs whose verdicts could be read under it


def remember_plan(store: Store, stored: Manifest, successor: Manifest) -> None:
    """Records the plan of the study's stored manifest, which `successor` is about to replace."""
    folder, plan = store.folder("studies", successor.name), SeedPlan.of(stored)
    if plan == SeedPlan.of(successor) and _keys(*stored.cells) <= _keys(*successor.cells):
        return
    ended = store.read_each(lambda cell: _ended(store, cell), stored.cells)
    runs = sorted({key for keys in ended if len(keys) > 1 for key in keys})  # one seed gives no verdict
    past, latest = folder.load(PLANS_FILE, list[PastPlan]) or [], PastPlan(plan=plan, runs=runs)
    if runs and latest not in past:
        folder.write_json(PLANS_FILE, [*past, latest], indent=None)


def plan_changes(store: Store, manifest: Manifest) -> list[str]:
    """Returns how the study departs from the first plan under which two of its cells could be compared."""
    for past in store.folder("studies", manifest.name).load(PLANS_FILE, list[PastPlan]) or []:
        seen = set(past.runs)
        if sum(not seen.isdisjoint(_keys(cell)) for cell in manifest.cells) >= min(2, len(manifest.cells)):
            return SeedPlan.of(manifest).changes_from(past.plan)
    return []


def _finals(cell: CellEntry) -> list[RunEntry]:
    return [run for run in cell.runs if run.role == "final"]


def _keys(*cells: CellEntry) -> set[str]:
    return {run.key for cell in cells for run in _finals(cell) if run.key}


def _ended(store: Store, cell: CellEntry) -> list[str]:
    return [run.key for run in _finals(cell) if run.key and result_of(store, run).status.is_settled]
