"""What only a real card can show. `test_on_fake_gpu.py` runs the same CUDA branches on a stand-in."""

import json

import numpy as np
import pytest
import torch
from support import run, tiny_config, tiny_study

from study import plan_study
from study.jobs.resources import Allocation, Capacity
from study.on_ray.doctor import diagnose
from study.planning.packing import need
from trainables.augment.policies import augmix
from trainables.augment.views import ViewConfig, random_view
from trainables.methods.base import Epoch
from trainables.methods.registry import METHODS
from trainables.sources.registry import examples_for
from trainables.training.finetune import finetuning

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("no_plots")]

ON_GPU = {"finetune": {"gpus": 1}, "pretrain": {"gpus": 1}}
LEARNABLE = {"data.limit": 1000, "network.width": 1, "noise.rate": 0.1, "epochs": 12}


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_from_an_encoder(method, tmp_path):
    base = LEARNABLE | {"method": method, "pretrain": {"epochs": 10}}
    result = run(tiny_study(base, resources=ON_GPU), tmp_path)
    assert result.runs["status"].tolist() == ["done"], result.runs["error"].tolist()
    assert result.runs["test_acc"][0] > 70
    devices = {json.loads(path.read_text())["device"] for path in tmp_path.glob("*/*/environment.json")}
    assert devices == {torch.cuda.get_device_name()}


def test_colour_views_stay_on_the_device_and_in_range(random):
    images = torch.rand(64, 3, 32, 32, device="cuda")
    config = ViewConfig(pad=4, crop_area=0.2, rotation=10, flip=True, jitter=0.8, greyscale=0.2, blur=0.5)
    for view in (random_view(images, config), augmix(images, random)):
        assert (view.is_cuda, view.shape) == (True, images.shape)
        assert -1e-5 <= view.min() < view.max() <= 1 + 1e-5


@pytest.mark.parametrize("method", ["ce", "mixup", "gce", "elr", "co_teaching"])
def test_no_step_waits_for_the_device(method, random):
    config = tiny_config(method=method, augment={"pad": 1, "crop_area": 0.6, "jitter": 0.8})
    loop = finetuning(config, examples_for(config.data, config.noise), 0, torch.device("cuda", 0)).loop
    phase = loop.method.phases(config.method, config.epochs)[-1]
    steps = loop.method.epoch(Epoch(phase, 1, loop.method.setup, random))
    next(steps)  # the epoch's order is copied to the device once, here
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert all(term.is_cuda for term in next(steps).values())
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("method", ["elr", "mixup"])
def test_compiled_graphs_learn_and_keep_each_step_s_loss(method, tmp_path):
    base = LEARNABLE | {"method": method, "pretrain": {"epochs": 10}}
    compiled = {stage: asked | {"compile": True} for stage, asked in ON_GPU.items()}
    eagerly = {stage: asked | {"compile": False} for stage, asked in ON_GPU.items()}
    graphs, eager = (
        run(tiny_study(base, resources=resources), tmp_path / name)
        for name, resources in {"graphs": compiled, "eager": eagerly}.items()
    )
    assert graphs.runs["status"].tolist() == ["done"], graphs.runs["error"].tolist()
    assert graphs.runs["test_acc"][0] > 70
    environments = [json.loads(path.read_text()) for path in tmp_path.glob("graphs/*/*/environment.json")]
    assert [(each["compiled"], each["replay"]) for each in environments] == [(True, "on")] * 2
    assert graphs.curves["train_loss"].tolist() == pytest.approx(eager.curves["train_loss"].tolist(), abs=0.3)


def test_doctor_runs_a_kernel_on_the_card(tmp_path):
    diagnosis = diagnose(tmp_path)
    assert (diagnosis.failures, torch.cuda.get_device_name(0) in str(diagnosis)) == ([], True)


@pytest.mark.parametrize("method", ["ce", "co_teaching", "dividemix", "rrl"])
def test_a_run_takes_no_more_of_the_card_than_packing_allows_for(method, tmp_path):
    network = {"name": "resnet18", "width": 1, "size": 64}
    base = {"data.limit": None, "network": network, "method": method, "epochs": 3, "batch_size": 128}
    study = tiny_study(base, resources=ON_GPU)
    (work,), (node,) = plan_study(study, tmp_path).total.work, Capacity.of_this_machine().nodes
    torch.cuda.reset_peak_memory_stats()
    assert run(study, tmp_path).complete
    needed = need(work, Allocation("inline", 1, 1, 1, 30, compile="auto"), node)
    assert torch.cuda.max_memory_allocated() < needed.most + needed.graphs
