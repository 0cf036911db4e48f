"""Sends a plan to the driver, the child process that runs it on Ray, and relays the driver's events."""

import contextlib
import io

from trainables.data.cache import cache_folder

from ..errors import StoreError, StudyError
from ..execution.events import Listener
from ..execution.processes import kill_session
from ..execution.worker_setup import WorkerSetup
from ..planning.plan import Plan
from ..planning.resources import Capacity
from .driver_process import FOR_WORKERS, Driver, driver_for
from .orders import LAUNCH_FILE, REPLY, Finished, LaunchOrder, Stopped

# Ray Train says this every second when Ray has no dashboard. The dispatcher does that clean-up itself.
_HARMLESS = b"Failed to query Ray Train Controller actor state"


def launch_order(plan: Plan, token: str, address: str | None) -> LaunchOrder:
    return LaunchOrder(
        document=plan.study.document,
        folder=plan.study.folder,
        replaced_axes=set(plan.study.replaced_axes),
        known=plan.known,
        setup=WorkerSetup.of(plan, token, address),
        cache=cache_folder(),
        machine=None if address else Capacity.of_this_machine().nodes[0],
        worker_settings=FOR_WORKERS,
    )


def run_on_ray(plan: Plan, token: str, address: str | None, listener: Listener) -> None:
    """Runs a plan on the cluster at `address`, or else on a private Ray that ends with this call."""
    order, folder = launch_order(plan, token, address), plan.store.folder("studies", plan.study.name)
    with driver_for(plan.store, address) as driver:
        try:
            (driver.scratch / LAUNCH_FILE).write_text(order.model_dump_json(), encoding="utf-8")
            _relay(driver, listener, (folder / "ray.log").path)
        finally:
            kill_session(driver.process.pid)
            driver.log.seek(0)
            with contextlib.suppress(StoreError):
                folder.write("ray.log", b"".join(line for line in driver.log if _HARMLESS not in line))


def _relay(driver: Driver, listener: Listener, log_path: str) -> None:
    assert driver.process.stdin and isinstance(driver.process.stdout, io.RawIOBase)
    with contextlib.suppress(BrokenPipeError):  # the driver has died, which is reported below
        driver.process.stdin.write(b"1")  # its order is there
    for line in io.BufferedReader(driver.process.stdout):
        reply = REPLY.validate_json(line)
        if isinstance(reply, Finished):
            return
        if isinstance(reply, Stopped):
            raise StudyError(reply.error)
        listener(reply)
    raise StudyError(f"Ray stopped early; its log is {log_path}. The same command goes on from here")
