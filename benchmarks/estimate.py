"""How far `plan`'s estimate is from the time that a study then takes."""

import re
import statistics
from collections.abc import Iterator
from pathlib import Path

from .commands import NOISESTUDY, cold
from .figures import Figure
from .whole_study import study_in

_ROUNDS = 3


def measure(folder: Path) -> Iterator[Figure]:
    study, planned, taken = study_in(folder), [], []
    for _ in range(_ROUNDS):
        [minutes] = re.findall(r"about ([\d.]+) minutes", cold(study, NOISESTUDY, "plan").output)
        planned.append(60 * float(minutes))
        taken.append(cold(study).seconds)
    errors = [100 * abs(said / seconds - 1) for said, seconds in zip(planned, taken, strict=True)]
    detail = f"{statistics.median(planned):.0f} s against {statistics.median(taken):.0f} s"
    yield Figure(
        "plan_error", "Error of `plan`'s estimate for that study", errors, "%", most=30, detail=detail
    )
