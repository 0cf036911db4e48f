"""The process that `launch` starts: it joins or starts Ray, hosts the Tuner, and prints events as JSON."""

import json
import os
import shutil
import sys
import threading
import traceback
from pathlib import Path
from typing import NoReturn, TextIO

from .errors import StudyError
from .processes import kill_session


def _end(scratch: Path) -> NoReturn:
    kill_session(os.getpid())
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def _end_with_parent(lifeline: int, scratch: Path) -> None:
    """The pipe closes however the parent ends, by SIGKILL too."""
    os.read(lifeline, 1)
    _end(scratch)


def _connect(address: str | None, scratch: Path, worker_settings: dict[str, str]) -> None:
    import ray

    if address is None:
        ray.init(address="local", include_dashboard=False, _temp_dir=str(scratch), object_store_memory=2**27)
        return
    try:
        ray.init(address=address, runtime_env={"env_vars": worker_settings})
    except Exception as error:
        raise StudyError(f"cannot join the Ray cluster at {address}: {error}") from None


def _serve(scratch: Path, channel: TextIO) -> None:
    order = json.loads((scratch / "order.json").read_bytes())
    _connect(order["site"]["address"], scratch, order["worker_settings"])

    from .loading import build_study
    from .plan import Plan
    from .sites import Site
    from .tuning import run_on_ray

    site = Site.model_validate_json(json.dumps(order["site"]))
    store = site.enter()
    study = build_study(order["document"], Path(order["folder"]), set(order["replaced_axes"]))
    run_on_ray(Plan(study, store), site, scratch, lambda event: print(event.model_dump_json(), file=channel))


def _for_the_user(error: BaseException | None) -> StudyError | None:
    """Tune wraps whatever a searcher raises."""
    if error is None or isinstance(error, StudyError):
        return error
    return _for_the_user(error.__cause__ or error.__context__)


def main() -> None:
    scratch = Path.cwd()
    # Private copies of the two pipes: Ray's processes must neither write to one nor hold the other open.
    channel, lifeline = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8"), os.dup(0)
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_end_with_parent, args=(lifeline, scratch), daemon=True).start()
    try:
        _serve(scratch, channel)
        print(json.dumps({"finished": True}), file=channel)
    except Exception as error:
        if known := _for_the_user(error):
            print(json.dumps({"error": str(known)}), file=channel)
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        _end(scratch)


if __name__ == "__main__":
    main()
