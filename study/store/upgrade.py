"""The only module that knows an earlier release. It loads no torch."""

from typing import TYPE_CHECKING, Any

from search_spaces.paths import Values

if TYPE_CHECKING:
    from trainables.run_config import RunConfig


def key_marks(config: "RunConfig", method_version: str) -> Values:
    """Returns what a run's key holds to tell it from a run that the first release got wrong.

    Only RRL and its subclasses have marks. Its faults met only some settings, so its version stayed.
    """
    if not any(each.startswith("rrl@") and each[4:].isdigit() for each in method_version.split("+")):
        return {}
    rrl: Any = config.method
    faults = {"bank": config.balanced_batches, "falling ramp": rrl.ramp > 0 and rrl.w_pc < 1}
    marks = [name for name, applies in faults.items() if applies]
    return {"method.corrected_faults": marks} if marks else {}
