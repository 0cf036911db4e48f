"""The process that `launch` starts: it hosts local Ray and the Tuner, and prints events as JSON lines."""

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


def _serve(scratch: Path, channel: TextIO) -> None:
    import ray

    ray.init(address="local", include_dashboard=False, _temp_dir=str(scratch), object_store_memory=2**27)

    from .loading import build_study
    from .plan import Plan
    from .store import Store
    from .tuning import run_on_ray

    order = json.loads((scratch / "order.json").read_bytes())
    study = build_study(order["document"], Path(order["folder"]), set(order["replaced_axes"]))
    plan = Plan(study, Store(order["out"]))
    run_on_ray(plan, scratch, lambda event: print(event.model_dump_json(), file=channel))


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
    except StudyError as error:
        print(json.dumps({"error": str(error)}), file=channel)
    except Exception:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        _end(scratch)


if __name__ == "__main__":
    main()
