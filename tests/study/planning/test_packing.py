"""A job's memory on a card: how small jobs are packed, and when a large one is warned of."""

import psutil
import pytest
import torch
from fake_gpu import fake_gpu
from support import tiny_study
from torch import nn

from study import load_study
from study.jobs.resources import Capacity, Node
from study.planning.packing import allocate_for, gpu_warnings
from study.planning.plan import Plan
from study.store.folders import Store
from trainables.checks import costs as measuring
from trainables.networks.config import NetworkConfig
from trainables.runtime.cards import GIB

UNSET = {"finetune": {"gpus": None}, "pretrain": {"gpus": None}}
HEAD = Node(0, 0)
HEAVY = {"data.limit": None, "network": {"name": "resnet50", "width": 1, "size": 224}}


def node(cpus=32, gpus=1, card="A10G", **more):
    return Node.from_ray({"CPU": cpus, "GPU": gpus, f"accelerator_type:{card}": 1, **more})


@pytest.fixture
def plan_of(tmp_path):
    def build(base=None, seeds=40, resources=None, **sections):
        resources = UNSET | (resources or {})
        study = tiny_study(base, seeds=list(range(seeds)), **sections) | {"resources": resources}
        return Plan(load_study(study), Store(tmp_path))

    return build


def per_card(plan, *nodes, kind="runs", inline=False):
    return allocate_for(plan, Capacity(nodes), inline)[kind].per_card


def test_a_footprint_is_what_backward_needs(monkeypatch):
    layers = nn.Sequential(nn.Conv2d(3, 5, 1, bias=False), nn.ReLU(), nn.Conv2d(5, 7, 1, bias=False))
    monkeypatch.setattr(measuring, "blank_encoder", lambda *arguments: layers)
    measure, network = measuring.footprint.__wrapped__, NetworkConfig(name="convnet4")
    state = torch.get_rng_state()
    # The first layer keeps the image. The ReLU and the last layer keep one tensor between them.
    assert measure(network, (3, 4, 4), bfloat16=False) == (4 * (15 + 35), 4 * 16 * (3 + 5), 4 * 16 * 5)
    assert measure(network, (3, 4, 4), bfloat16=True).activations == 2 * 16 * (3 + 5)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("nodes", "seeds", "expected"),
    [
        ([node()], 40, 8),
        ([node(cpus=3)], 40, 3),
        ([node(cpus=8, gpus=4)], 40, 2),
        ([node(memory=10 * GIB)], 40, 4),
        ([node(gpus=4)], 4, 1),  # or three cards would idle
        ([node(gpus=4)], 9, 2),
        ([HEAD, node(cpus=8), node(cpus=4)], 40, 4),
        ([node(), node(card="Unheard-Of")], 40, 1),
        ([Node(32, 1, card_bytes=3 * GIB)], 40, 2),
        ([Node(32, 0)], 40, 0),
    ],
)
def test_small_runs_share_a_card_as_far_as_its_node_allows(plan_of, nodes, seeds, expected):
    assert per_card(plan_of(seeds=seeds), *nodes) == expected


@pytest.mark.parametrize("cpus", range(2, 9))
def test_the_shares_fill_a_card_and_no_more(plan_of, cpus):
    capacity = Capacity((node(cpus),))
    packed = allocate_for(plan_of(), capacity, inline=False)["runs"]
    assert (packed.slots(capacity), cpus * packed.gpus <= 1 < (cpus + 1) * packed.gpus) == (cpus, True)
    assert f"{cpus} to a card" in str(packed)
    assert (packed.with_whole_card().gpus, packed.with_whole_card().packed) == (1, False)


def test_what_the_user_asks_for_is_not_packed(plan_of):
    assert per_card(plan_of(resources={"finetune": {"gpus": 1}}), node()) == 1
    assert per_card(plan_of(resources={"finetune": {"gpus": 0.5}}), node()) == 2
    assert per_card(plan_of(resources={"finetune": {"workers": 2}}), node(gpus=2)) == 1
    assert per_card(plan_of(), node(), inline=True) == 1
    assert per_card(plan_of(theory=True), node(), kind="theory") == 1


def test_a_small_encoder_shares_its_card_with_the_runs_that_do_not_wait_for_it(plan_of):
    pretrained = {"pretrain": {"epochs": 1}}
    axes = {"start": {"scratch": {}, "encoder": pretrained}}
    assert per_card(plan_of(axes=axes), node(), kind="encoders") == 8
    assert per_card(plan_of(axes=axes, seeds=2), node(), kind="encoders") == 3
    assert per_card(plan_of(pretrained), node(), kind="encoders") == 1
    assert per_card(plan_of(HEAVY, axes=axes), node(), kind="encoders") == 1


def test_packing_leaves_room_for_the_graphs(plan_of):
    base, eagerly = HEAVY | {"batch_size": 128}, {"finetune": {"gpus": None, "compile": False}}
    # Of 39 GiB, a job takes 12 at its peak, which is in scoring. The graphs of this batch add 7.
    assert [per_card(plan_of(base, resources=each), node(card="A100")) for each in (eagerly, {})] == [3, 2]


def test_the_largest_job_that_a_search_may_draw_decides(plan_of):
    def searching(space):
        return plan_of(HEAVY | {"batch_size": 8}, search={"space": space})

    assert per_card(searching({"batch_size": {"choice": [8, 16]}}), node(card="H200")) > 1
    assert per_card(searching({"batch_size": {"choice": [8, 1024]}}), node(card="A100")) == 1


def test_this_machine_s_card_is_asked_for_its_size():
    with fake_gpu(capability=(7, 5), memory=11 * GIB):
        (found,) = Capacity.of_this_machine().nodes
    assert (found.gpus, found.card_bytes, found.has_bfloat16) == (1, 11 * GIB, False)


def test_an_encoder_too_large_for_the_card_is_warned_of_and_the_remedy_works(plan_of):
    base, cluster = HEAVY | {"pretrain": {"batch_size": 384}}, Capacity((HEAD, *[node()] * 4))
    (warning,) = gpu_warnings(plan_of(base, 1), cluster)
    assert "an encoder will not fit" in warning
    assert "22.0 GiB" in warning
    assert "resources.pretrain.workers to 2" in warning
    assert gpu_warnings(plan_of(base, 1, {"pretrain": {"workers": 2}}), cluster) == []
    assert gpu_warnings(plan_of(base, 1, {"pretrain": {"gpus": 0}}), cluster) == []
    assert gpu_warnings(plan_of(base, 1), Capacity((node(card="Unheard-Of"),))) == []


def test_float32_and_a_shared_card_are_named_as_causes(plan_of):
    base, capacity = HEAVY | {"batch_size": 384}, Capacity((node(),))
    assert gpu_warnings(plan_of(base, 1), capacity) == []
    assert "precision to auto" in gpu_warnings(plan_of(base, 1, {"precision": "float32"}), capacity)[0]
    shared = plan_of(base, 1, {"finetune": {"gpus": 0.25}})
    assert "raise resources.finetune.gpus" in gpu_warnings(shared, capacity)[0]


@pytest.mark.parametrize(
    ("files", "cpus", "memory"),
    [
        ({}, 128, None),
        ({"cpu.max": "max 100000\n", "memory.max": "max\n"}, 128, None),
        ({"cpu.max": "450000 100000\n", "memory.max": "1048576\n"}, 4, 2**20),
        ({"cpu.max": "50000 100000\n"}, 1, None),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 128, None),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2, None),
    ],
)
def test_a_container_s_limits_count_and_not_its_host_s_size(files, cpus, memory, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr("study.jobs.resources._CGROUP", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda process: range(128), raising=False)
    (found,) = Capacity.of_this_machine().nodes
    assert (found.cpus, found.memory_bytes) == (cpus, memory or psutil.virtual_memory().total)
