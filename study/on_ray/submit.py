"""Hands a study to a cluster through Ray's Jobs API, so that it runs on after this process has gone."""

import getpass
import os
import re
import shlex
import tempfile
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import get_hf_file_metadata, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError

from search_spaces.paths import leaves
from trainables.config import InputError
from trainables.networks.hub_files import CONFIG, is_folder
from trainables.plugins import loader
from trainables.run_config import FILE_PATHS

from ..config.loading import Study, StudySource, load_study, read_source
from ..errors import StoreError, StudyError
from ..execution.study_files import ORIGIN_SUFFIX
from ..planning.cell_data import check_inputs
from ..store.folders import Store
from ..store.kept_arrays import arrays_in, keep_arrays
from ..store.leases import Lease, already_running
from ..store.outages import without_waiting
from ..store.records import texts_in
from .addresses import DASHBOARD

_FOLDER = "submitted"  # below the job's working folder, which is on every worker's import path
_FILE = "study.yaml"


def submit_study(
    source: StudySource, out: str, overrides: Iterable[str] = (), address: str = DASHBOARD
) -> str:
    """Sends a study with its plug-ins, and returns the job's id. `out` is the store's path on the nodes."""
    overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    study = load_study(source, overrides)
    if not str(out).startswith(("/", "s3://")):
        raise StudyError(f"--out {out}: a job needs an s3:// URI, or the absolute path of a shared mount")
    if not address.startswith(("http://", "https://")):
        raise StudyError(f"--address {address}: expected the dashboard's URL, such as {DASHBOARD}")
    if str(out).startswith("s3://"):  # machines with a shared mount stay up, so one can sign in on them
        for name in {cell.config.network.hub_name for cell in study.cells}:
            _refuse_if_gated(name)
    with tempfile.TemporaryDirectory() as staging:
        stage(study, source, overrides, Path(staging, _FOLDER))
        check_inputs(study)  # after `stage`, whose word on a relative path is more to the point
        command = ["noisestudy", "run", f"{_FOLDER}/{_FILE}", "--address=auto", f"--out={out}"]
        command += [f"--set={each}" for each in overrides]
        return _submit(address, shlex.join(command), staging, study.name, str(out))


def _refuse_if_gated(name: str) -> None:
    """Refuses a model that the Hub gives only for a token. The nodes download it, and are sent no token."""
    if not name or is_folder(name):
        return
    repository, _, revision = name.partition("@")
    try:
        get_hf_file_metadata(hf_hub_url(repository, CONFIG, revision=revision or None), token=False)
    except Exception as error:  # without an answer from the Hub, the nodes may yet get one
        if isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403):
            raise StudyError(
                f"network.name: {name} is gated or private, and the nodes get no token. Save it with "
                f"`hf download {repository} --local-dir /data/model`, send that folder as you would data "
                "(`cluster-file --data`), and give /data/model as network.name. If every node has a token of "
                "its own, use `noisestudy run --address auto` on the head"
            ) from None


def stage(study: Study, source: StudySource, overrides: list[str], folder: Path) -> None:
    """Copies the study with its plug-ins and arrays to `folder`, and checks that the copy loads."""
    folder.mkdir()
    (folder / _FILE).write_bytes(read_source(source)[0])
    (folder / (_FILE + ORIGIN_SUFFIX)).write_text(study.source, "utf-8")
    keep_arrays(Store(folder), arrays_in(study.document))
    for cell in study.cells:
        typed = dict(leaves(cell.settings))
        for path in FILE_PATHS:
            if typed.get(path) and not str(typed[path]).startswith("/"):
                raise StudyError(f"{path}: only plug-ins are sent, so give an absolute path on the nodes")
        if is_folder(cell.config.network.hub_name) and not str(typed["network.name"]).startswith("/"):
            raise StudyError("network.name: only plug-ins are sent, so give an absolute path on the nodes")
    for name in {name for cell in study.cells for name in texts_in(cell.settings) if loader.is_plugin(name)}:
        with suppress(InputError):  # other settings may hold a colon too
            if (absolute := loader.absolute_name(name, study.folder)) in study.plugins:
                _stage_plugin(name, absolute, folder)
    load_study(folder / _FILE, overrides)


def _stage_plugin(typed: str, absolute: str, folder: Path) -> None:
    """Writes a plug-in with its modules to where `typed` finds it from `folder`."""
    source, file = typed.rpartition(":")[0], Path(absolute.rpartition(":")[0])
    inner = Path(source).parent
    if loader.is_module(source) and file.suffix == ".py":
        inner = Path(*source.split(".")[: None if file.name == "__init__.py" else -1])
    elif inner.expanduser().is_absolute() or ".." in inner.parts:
        raise StudyError(f"{file}: to be sent, a plug-in needs a relative path below the study file")
    (folder / inner).mkdir(parents=True, exist_ok=True)
    for ending, text in loader.packed(loader.unit_of(absolute)).items():
        (folder / inner / (file.name + ending)).write_bytes(text)


def _refuse_if_running(jobs: list[Any], about: dict[str, str], out: str) -> None:
    """Refuses a study that this cluster's jobs, or the store if it can be read from here, show as running."""
    for job in jobs:
        if about.items() <= (job.metadata or {}).items() and not job.status.is_terminal():
            raise already_running(about["store"], about["study"], f"Ray job {job.submission_id}")
    with suppress(StoreError), without_waiting():
        lease = Lease.of(Store(out), about["study"])
        ended = {job.submission_id for job in jobs if job.status.is_terminal()}
        if lease and lease.seems_alive and lease.job not in ended:
            raise already_running(about["store"], lease.name, lease.where)


def _submit(address: str, entrypoint: str, folder: str, name: str, out: str) -> str:
    # Ray would let these win over the address that was asked for.
    hidden = {
        name: os.environ.pop(name) for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS") if name in os.environ
    }
    try:
        from ray.job_submission import JobSubmissionClient

        client, user = JobSubmissionClient(address), getpass.getuser()
        about = {"study": name, "store": out.partition("?")[0].rstrip("/")}
        _refuse_if_running(client.list_jobs(), about, out)
        # Ray puts the id into URLs and the names of files.
        job = re.sub(r"[^A-Za-z0-9_]+", "-", f"{name[:60]} {user} {uuid.uuid4().hex[:6]}").strip("-")
        return client.submit_job(
            entrypoint=entrypoint,
            submission_id=job,
            runtime_env={"working_dir": folder},
            metadata=about | {"user": user},
        )
    except StudyError:
        raise
    except Exception as error:
        raise StudyError(
            f"cannot submit to {address}: {error}\n"
            "This needs `pip install 'noisestudy[cluster]'`, and `ray dashboard cluster.yaml` running"
        ) from None
    finally:
        os.environ.update(hidden)
