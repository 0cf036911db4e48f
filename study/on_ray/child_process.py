"""The driver, which `driver_process` starts. It joins or starts Ray, runs Tune, and replies in JSON."""

import os
import shutil
import sys
import threading
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TextIO

from ..errors import StudyError
from ..execution.processes import kill_session
from ..imports import importing_quickly
from . import fork_server

if TYPE_CHECKING:
    from .orders import LaunchOrder, Reply


def _end(scratch: Path) -> NoReturn:
    kill_session(os.getpid())
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def _end_with_parent(lifeline: int, scratch: Path) -> None:
    """Ends Ray and this process once the parent has gone. Its pipe closes even if it is killed."""
    os.read(lifeline, 1)
    _end(scratch)


def _connect(order: "LaunchOrder", scratch: Path) -> None:
    import ray

    if machine := order.machine:
        ray.init(
            address="local",
            num_cpus=int(machine.cpus),
            num_gpus=int(machine.gpus),
            include_dashboard=False,
            _temp_dir=str(scratch),
            object_store_memory=2**27,
        )
        return
    try:
        ray.init(address=order.setup.address, runtime_env={"env_vars": order.worker_settings})
    except Exception as error:
        raise StudyError(f"cannot join the Ray cluster at {order.setup.address}: {error}") from None


def _serve(scratch: Path, lifeline: int, channel: TextIO) -> None:
    def reply(message: "Reply") -> None:
        print(message.model_dump_json(), file=channel)

    with importing_quickly():
        from ..config.loading import build_study
        from ..planning.plan import Plan
        from .orders import LAUNCH_FILE, Finished, LaunchOrder, Stopped
        from .tuner import run_on_ray

    if not os.read(lifeline, 1):  # the command ended before it had an order
        return
    try:
        order = LaunchOrder.model_validate_json((scratch / LAUNCH_FILE).read_bytes())
        os.environ["NOISESTUDY_CACHE"] = str(order.cache)
        # Forking is unsafe on macOS, and a library that looks for a card on import would spoil CUDA.
        if order.machine and not order.machine.gpus and sys.platform == "linux":
            fork_server.start(scratch, own_pipes=[lifeline, channel.fileno()])
        threading.Thread(target=_end_with_parent, args=(lifeline, scratch), daemon=True).start()
        _connect(order, scratch)
        store = order.setup.enter()
        study = build_study(order.document, order.folder, order.replaced_axes)
        run_on_ray(Plan(study, store, known=order.known), order.setup, scratch, reply)
        reply(Finished(finished=True))
    except Exception as error:
        if known := _for_the_user(error):
            reply(Stopped(error=str(known)))
        raise


def _for_the_user(error: BaseException | None) -> StudyError | None:
    """Returns the StudyError behind an exception, if there is one. Tune wraps what our code raises."""
    if error is None or isinstance(error, StudyError):
        return error
    return _for_the_user(error.__cause__ or error.__context__)


def main() -> None:
    scratch = Path.cwd()
    # Private copies of the two pipes: Ray's processes must neither write to one nor hold the other open.
    channel, lifeline = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8"), os.dup(0)
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        _serve(scratch, lifeline, channel)
    except Exception:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        _end(scratch)


if __name__ == "__main__":
    main()
