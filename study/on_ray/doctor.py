"""`doctor`: says in seconds whether this machine or a cluster can run a study, and whether a store works."""

import contextlib
import os
import socket
import uuid
from collections.abc import Iterator
from functools import partial
from itertools import filterfalse
from pathlib import Path

from pydantic import BaseModel

from trainables.checks.costs import Sample, finetuning_pace
from trainables.data.catalog import DATASETS
from trainables.runtime.cards import best_device
from trainables.runtime.compute import settings_for
from trainables.runtime.replay import Replay

from ..config.resolve import resolve
from ..errors import StudyError
from ..execution.node_checks import MIXED_PRECISION, Finding, examine
from ..execution.processes import Child, ChildDiedError
from ..imports import shared_versions
from ..jobs.resources import Capacity
from ..jobs.setbacks import SetbackError, replaying
from ..store.folders import Folder, Store
from ..store.outages import without_waiting
from .addresses import check_address
from .launch import cluster_environment

_CHILD_SECONDS = 150
_MARKS = {"ok": "ok", "warning": "WARNING", "failure": "FAILED"}


class NodeReport(BaseModel):
    """The findings on one node, or on the cluster as a whole."""

    name: str
    findings: list[Finding]


class Diagnosis(BaseModel):
    """What `diagnose` found. `str` gives the text that `noisestudy doctor` prints."""

    nodes: list[NodeReport]

    @property
    def failures(self) -> list[Finding]:
        return [each for node in self.nodes for each in node.findings if each.level == "failure"]

    def __str__(self) -> str:
        lines = []
        for node in self.nodes:
            lines.append(node.name)
            for each in node.findings:
                lines.append(f"  {_MARKS[each.level]:8} {each.topic:11} {each.text}")
                if each.remedy:
                    lines.append(f"  {'':8} {'remedy':11} {each.remedy}")
            lines.append("")
        verdict = f"{len(self.failures)} check(s) failed" if self.failures else "No check failed"
        return "\n".join([*lines, verdict])


def diagnose(out: str | Path | None = None, *, address: str | None = None, speed: bool = False) -> Diagnosis:
    """Checks this machine, or every node of the Ray cluster at `address`, and the store `out`.

    A failed check does not raise: see `failures` of the result. Without `out`, this machine's store is
    `results`, and a cluster's is not checked. Nothing is left in the store. `speed` also times a
    training step on each machine, eagerly and replayed.
    """
    here = f"This machine ({socket.gethostname()})"
    if not address:
        return Diagnosis(nodes=[NodeReport(name=here, findings=examine_node(str(out or "results"), speed))])
    reports, place, probe = [], None, None
    with without_waiting(), contextlib.ExitStack() as stack:
        try:
            if out is not None:
                root = Store(out).root
                place, probe = root.path, stack.enter_context(_probe_in(root))
        except (StudyError, OSError) as error:
            reports.append(NodeReport(name=here, findings=[_store_failure(error)]))
        return Diagnosis(nodes=[*reports, *_ask_cluster(address, speed, place, probe)])


def examine_node(
    out: str | None,
    speed: bool = False,
    probe: str | None = None,
    ray_gpus: float = 0,
    versions: dict[str, str] | None = None,
) -> list[Finding]:
    """Returns the findings on the machine that calls it. With `probe`, that file must be in the store."""
    try:
        store = None if out is None else Store(out)
        of_store = [_try_store(store.root, probe)] if store else []
    except (StudyError, OSError) as error:
        store, of_store = None, [_store_failure(error)]
    return [*examine(store, ray_gpus, versions), *of_store, *([_speed()] if speed else [])]


def _speed() -> Finding:
    """Times a step each way, and says which `compile: auto` would take."""
    device = best_device()
    settings = {"data": {"dataset": "cifar10"}, "network": {"name": "resnet32"}, "method": {"name": "elr"}}
    run = resolve(settings, Path())

    def timed(replay: Replay) -> str:
        with settings_for(1), replaying(replay):
            pace = finetuning_pace(run, DATASETS["cifar10"], Sample(run.batch_size, 1), device)
        return f"{1000 * pace.training * run.batch_size:.1f} ms"

    text = f"a step of ELR on ResNet-32 takes {timed(Replay(False, device, run.batch_size))} eagerly"
    if device.type != "cuda":
        return Finding("speed", f"{text}; without a GPU, `compile: auto` runs eagerly")
    replay = Replay("auto", device, run.batch_size)
    try:
        replayed, reason = timed(replay), replay.state
    except SetbackError as error:
        reason = f"replay failed ({error.setback.message})"
    if reason == "on":
        return Finding("speed", f"{text}, and {replayed} replayed; `compile: auto` replays")
    remedy = "Results are the same. Set `compile: false` in `resources` to spare each study the attempt"
    return Finding("speed", f"{text}; `compile: auto` would run eagerly, because {reason}", "warning", remedy)


@without_waiting()
def _try_store(root: Folder, probe: str | None) -> Finding:
    if probe and root.read(probe) is None:
        remedy = "Give --out a folder that every node mounts, or an s3:// URI"
        return Finding("store", f"this node does not share {root.path} with the others", "failure", remedy)
    with _probe_in(root) as own:
        # Reading a file that is not there needs the right to list a bucket, which a study needs too.
        if root.read(own) != own.encode() or root.read(f"{own}-absent") is not None:
            text = f"{root.path} does not give back what was written"
            return Finding("store", text, "failure", "Give --out another place")
    return Finding("store", f"{root.path} can be written and read")


@contextlib.contextmanager
def _probe_in(root: Folder) -> Iterator[str]:
    """Writes a small file and yields its name. Then removes it, with any folder that was made for it."""
    name, place = f".doctor-{uuid.uuid4().hex}", Path(root.path)
    made = list(filterfalse(os.path.exists, [place, *place.parents])) if place.is_absolute() else []
    try:
        root.write(name, name.encode())
        try:
            yield name
        finally:
            root.remove(name)
    finally:
        for folder in made:
            with contextlib.suppress(OSError):
                folder.rmdir()


def _store_failure(error: Exception) -> Finding:
    cause = str(error).partition(". Finished work")[0]  # the rest is about a study that was under way
    remedy = "Give --out a folder or a bucket that exists for this user, and that it may read and write"
    return Finding("store", cause, "failure", remedy)


def _ask_cluster(address: str, speed: bool, out: str | None, probe: str | None) -> list[NodeReport]:
    """Joins the cluster from a child process, which keeps Ray's logs and signal handlers from the caller."""
    try:
        check_address(address)
        child = Child(f"{__name__}:{_examine_cluster.__name__}", apart=lambda _: cluster_environment())
        with contextlib.closing(child):
            return child.call(address, speed, out, probe, seconds=_CHILD_SECONDS)
    except TimeoutError:
        cause = f"the cluster at {address} did not answer in {_CHILD_SECONDS} s"
    except ChildDiedError:
        last_line = ["it said nothing", *child.log.decode(errors="replace").strip().splitlines()][-1]
        cause = f"cannot join the Ray cluster at {address}: {last_line}"
    except StudyError as error:
        cause = " ".join(str(error).split())
    remedy = "Run this on a node of a running cluster, such as its head; `ray status` shows if one is up"
    return [NodeReport(name="The cluster", findings=[Finding("Ray", cause, "failure", remedy)])]


def _examine_cluster(address: str, speed: bool, out: str | None, probe: str | None) -> list[NodeReport]:
    """Returns a report on each node, and one on the cluster's size and on how its nodes differ."""
    from .cluster import RayCluster

    cluster = RayCluster.joined(address, log_to_driver=False)
    nodes, reports, precisions = cluster.nodes(), [], set()
    check = partial(examine_node, out, speed, probe, versions=shared_versions())
    for key, found in cluster.examine({key: partial(check, nodes[key].gpus) for key in nodes}).items():
        name = f"Node {cluster.addresses[key]} (id {key[:8]}), with {Capacity((nodes[key],))}"
        reports.append(NodeReport(name=name, findings=found))
        precisions |= {each.text for each in found if each.topic == "precision" and nodes[key].gpus}
    live, reachable = Capacity(tuple(nodes.values())), cluster.reachable(list(nodes.values()))
    findings = [Finding("size", str(live))]
    if len(reachable.nodes) > len(nodes):
        later = "a node that joins later is checked before its first job"
        findings.append(Finding("growth", f"it can grow to {reachable}; {later}"))
    elif not live.cpus:
        remedy = "Start a worker node, or start Ray on the head with --num-cpus above 0"
        findings.append(Finding("size", "no node has a CPU for jobs", "warning", remedy))
    if len(precisions) > 1:
        findings.append(MIXED_PRECISION)
    if out is None:
        findings.append(Finding("store", "not checked on the nodes", "warning", "Give a working --out"))
    return [*reports, NodeReport(name="The cluster", findings=findings)]
