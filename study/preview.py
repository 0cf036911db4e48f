"""Says what running a study would do. It imports nothing that only a run or a report needs."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path

from trainables.data.cache import one_command

from .config.loading import Study, StudySource, as_study
from .disks import naming_full_disks
from .errors import StudyError
from .execution.node_checks import require_usable_card
from .execution.study_files import earlier_version_notice
from .jobs.resources import Allocation, Capacity
from .planning.changed_defaults import changed_defaults_notice
from .planning.checks import absent_data, check_plugins, plan_warnings
from .planning.cost import Tally, tally
from .planning.data_summary import describe_data
from .planning.estimate import estimate_seconds
from .planning.packing import allocate_for, gpu_warnings
from .planning.plan import Plan
from .store.folders import Store


@dataclass(frozen=True)
class StudyPlan:
    """What `run_study` would do."""

    total: Tally
    cells: dict[str, Tally]  # by title
    absent_data: list[str]  # data sets that would be downloaded
    warnings: list[str]
    seconds: float | None = None  # on this machine, if `timed` and if it can run here
    data: list[str] = field(default_factory=list)  # what was read of each data set, in words
    allocations: dict[str, Allocation] = field(default_factory=dict)  # by kind of job; as for `seconds`


@naming_full_disks()
@one_command()
def plan_study(study: Study | StudySource, out: str | Path = "results", *, timed: bool = False) -> StudyPlan:
    """Counts cached and new work, without Ray, a download, or a write to `out`.

    With `timed` it also trains for a second or two, to estimate how long the new work takes.
    """
    plan = Plan(as_study(study), Store(out))
    check_plugins(plan)
    cells = {planned.cell.title: tally(plan, [planned]) for planned in plan.cells}
    total = tally(plan)
    notices = [changed_defaults_notice(plan, total), earlier_version_notice(plan)]
    warnings = list(filter(None, [*notices, *plan_warnings(plan)]))
    allocations: dict[str, Allocation] = {}
    if timed and total.new_jobs:
        capacity = Capacity.of_this_machine()
        with contextlib.suppress(StudyError):  # the study may be meant for a larger machine
            allocations = allocate_for(plan, capacity, inline=False)
        require_usable_card(allocations.values())
        warnings += gpu_warnings(plan, capacity)
    seconds = estimate_seconds(plan, total.work) if timed else None
    return StudyPlan(total, cells, absent_data(plan), warnings, seconds, describe_data(plan), allocations)
