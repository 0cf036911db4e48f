"""Replay never changes a run's answer. Each check runs on the stand-in, and under `-m gpu` on a real card."""

import json
from contextlib import nullcontext

import fake_gpu
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from fake_gpu import CUDA
from support import MemoryJournal, queue_for, run, same_tensors, tiny_config, tiny_study, untimed
from torch import nn

from study import diagnose, plan_study
from study.execution.dispatcher import Dispatcher
from study.execution.worker_setup import WorkerSetup
from study.jobs.resources import Allocation, Capacity, Node
from study.jobs.setbacks import Setback, SetbackError, replaying
from study.store.facts import Status
from study.store.job_files import write_result
from trainables import Method
from trainables.augment import policies
from trainables.checks.costs import Pace
from trainables.methods.ce import CrossEntropy
from trainables.methods.registry import METHODS
from trainables.objectives.registry import OBJECTIVES
from trainables.runtime import graphs
from trainables.runtime.replay import Replay, replayed
from trainables.sources.registry import examples_for
from trainables.training.finetune import finetuning
from trainables.training.pretrain import pretraining

pytestmark = pytest.mark.usefixtures("no_plots")

ON_GPU = {"finetune": {"gpus": 1}, "pretrain": {"gpus": 1}}
SMALL = {"data.limit": 64, "network.width": 0.125, "epochs": 3, "batch_size": 12, "augment": {"pad": 1}}
# So that three epochs get past the warm-up, and select samples.
OWN = {
    "rrl": {"start_steps": 2, "k": 5, "eta1": 0.2},
    "dividemix": {"warmup": 0.3},
    "turn": {"head_passes": 2},
}


@pytest.fixture(params=["stand-in", pytest.param("card", marks=pytest.mark.gpu)])
def card(request, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    with fake_gpu.fake_gpu(capability=(7, 5)) if request.param == "stand-in" else nullcontext():
        yield


def trained(setting, prepare=lambda loop: None, **settings):
    config = tiny_config(**SMALL | settings)
    data = examples_for(config.data, config.noise)
    loop = pretraining(config, data, CUDA) if config.pretrain else finetuning(config, data, 0, CUDA).loop
    loop.score, replay = lambda epochs_done: {}, Replay(setting, CUDA, loop.method.setup.batch_size)
    prepare(loop)
    with replaying(replay):
        outcome = loop.run(MemoryJournal())
    assert outcome.status == "done"
    return replay.state, untimed(outcome.curves), loop.method.state_dict()


def state_of_an_exact_run(prepare=lambda loop: None, **settings):
    """Checks that replay gives eager mode's curves and weights, and returns what became of it."""
    _, eager_curves, eager_weights = trained(False, prepare, **settings)
    state, curves, weights = trained("auto", prepare, **settings)
    assert curves == eager_curves
    assert same_tensors(weights, eager_weights)
    return state


@pytest.fixture
def backward_graphs(monkeypatch):
    """Gains each call with gradients that a run has taken from a graph."""
    calls, replay = [], graphs.Graph.replay

    def counting(graph, call):
        if graph.is_checked and graph.parameters:
            calls.append(call)
        return replay(graph, call)

    monkeypatch.setattr(graphs.Graph, "replay", counting)
    return calls


@pytest.mark.parametrize("method", METHODS)
def test_every_method_gives_eager_mode_s_weights(card, backward_graphs, method):
    batch_size = 4 if method in ("dividemix", "turn") else 12  # or their few selected samples fill no batch
    state = state_of_an_exact_run(method={"name": method, **OWN.get(method, {})}, batch_size=batch_size)
    assert state == "on" or method == "probe"  # which takes no steps
    assert bool(backward_graphs) == (method not in ("probe", "cufit"))  # CUFIT swaps weights in


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_so_does_every_objective(card, backward_graphs, objective):
    pretrain = {"objective": objective, "epochs": 2, "batch_size": 12, "views": {"pad": 1, "jitter": 0.8}}
    narrow = {"hidden": 16, "projection": 8} if objective in ("byol", "barlow") else {}
    assert state_of_an_exact_run(pretrain=pretrain | narrow) == "on"
    assert backward_graphs


@pytest.mark.parametrize(
    "settings",
    [
        {"balance": "weights"},
        {"freeze_encoder": True},
        {"method": "elr", "ensemble": True},
        {"method": {"name": "rrl", "networks": 2, "augmix": "released", "ramp": 1, **OWN["rrl"]}},
        {"method": {"name": "gce", "k": 0.1}},
    ],
    ids=["hooked", "frozen", "ensemble", "two networks under a ramp", "changing selection"],
)
def test_so_do_the_other_ways_to_train(card, backward_graphs, settings):
    assert state_of_an_exact_run(**settings) == "on"
    assert backward_graphs


def test_a_whole_step_of_dividemix_is_replayed_while_its_ramp_rises(card, backward_graphs):
    method = {"name": "dividemix", "warmup": 0, "ramp": 1}
    assert state_of_an_exact_run(method=method, batch_size=4) == "on"
    assert len({float(call.arguments[-1]) for call in backward_graphs}) > 5  # weights of the unlabelled loss


def test_so_does_bfloat16():
    with fake_gpu.fake_gpu(capability=(8, 6)):
        assert state_of_an_exact_run(method="mixup", epochs=2) == "on"


def test_a_stale_input_leaves_the_run_eager_and_right(card, monkeypatch, caplog):
    replay = graphs.Graph.replay

    def forgetting_the_labels(graph, call):
        images, _, rows = call.arguments
        return replay(graph, call._replace(arguments=[images, graph.inputs[1], rows]))

    monkeypatch.setattr(graphs.Graph, "replay", forgetting_the_labels)
    assert "differed from eager mode" in state_of_an_exact_run()
    assert len([line for line in caplog.messages if "without replay" in line]) == 1


def test_a_baked_in_rate_leaves_the_run_eager_and_right(card, monkeypatch):
    """The step reads the optimizer's rate, which falls from step to step."""
    optimizers, loss = [], CrossEntropy.loss

    def watch(loop):
        build = loop.optimizer_for
        loop.optimizer_for = lambda phase: optimizers.append(build(phase)) or optimizers[-1]

    monkeypatch.setattr(
        CrossEntropy, "loss", lambda *given: loss(*given)["ce"] * optimizers[-1].param_groups[0]["lr"]
    )
    assert "differed from eager mode" in state_of_an_exact_run(watch)


def test_a_lack_of_memory_in_a_check_leaves_the_state_as_it_was(card, monkeypatch):
    def fail(tensors):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(graphs, "_as_vector", fail)
    assert "too little memory" in state_of_an_exact_run(method="elr")


def _ramp(method, epoch, images):
    return method.network(images) * (1 + epoch.index)


def _momentum(method, epoch, images):
    method.network.encoder.layers.bn1.momentum = 0.1 * (1 + epoch.index)
    return method.network(images)


def _late_freezing(method, epoch, images):
    method.network.encoder.layers.conv2.requires_grad_(epoch.index < 2)
    method.network.encoder.layers.bn2.train(epoch.index < 2)
    return method.network(images)


def _late_hook(method, epoch, images):
    layer = method.network.encoder.layers.pool
    with layer.register_forward_hook(lambda *given: given[2] * 2) if epoch.index == 2 else nullcontext():
        return method.network(images)


def _new_memory(method, epoch, images):
    weight = method.network.encoder.layers.conv1.weight
    weight.data = weight.data * 0.99 if epoch.index == 2 else weight.data
    return method.network(images)


def _three_passes(method, epoch, images):
    """The last pass has a new size in each epoch, so eager and replayed passes meet in one step."""
    logits = method.network(images) + method.network(epoch.view(images))
    return logits + method.network(images[: 4 + epoch.index]).mean(0)


def _own_gradient(method, epoch, images):
    [gradient] = torch.autograd.grad(method.network(images).sum(), method.network.encoder.layers.conv1.weight)
    return method.network(images) + gradient.mean() * torch.arange(10, device=images.device)


def _second_backward(method, epoch, images):
    logits = method.network(images)
    logits.square().mean().backward(retain_graph=True)
    return logits


def as_plugin(logits):
    class Plugin(Method):
        def epoch(self, epoch):
            self.current = epoch
            return super().epoch(epoch)

        def loss(self, batch):
            return F.cross_entropy(logits(self, self.current, batch.images), batch.labels)

    def prepare(loop):
        loop.method.__class__ = Plugin

    return prepare


@pytest.mark.parametrize(
    "logits", [_ramp, _momentum, _late_freezing, _late_hook, _new_memory, _three_passes, _own_gradient]
)
def test_nothing_that_a_plug_in_changes_late_is_baked_in(card, logits):
    assert state_of_an_exact_run(as_plugin(logits)) == "on"


def test_a_plug_in_s_own_step_takes_any_arguments_and_bakes_nothing_in(card, backward_graphs):
    class Plugin(Method):
        def epoch(self, epoch):
            self.scale, step = 1 + epoch.index, epoch.compiled(self.step)
            return (step(batch=batch) for batch in epoch.batches())

        def step(self, batch):
            return self.scale * F.cross_entropy(self.network(batch.images), batch.labels)

    assert state_of_an_exact_run(lambda loop: setattr(loop.method, "__class__", Plugin)) == "on"
    assert backward_graphs


def test_a_second_backward_pass_is_a_setback_and_not_a_wrong_gradient(card):
    with pytest.raises(SetbackError, match="only once"):
        trained("auto", as_plugin(_second_backward))


def test_a_layer_of_other_code_is_never_recorded(card):
    class Growing(nn.Module):
        steps = 0

        def forward(self, features):
            Growing.steps += 1
            return features * (2 if Growing.steps > 8 else 1)

    def prepare(loop):
        Growing.steps = 0
        loop.method.network.encoder.layers.append(Growing())

    assert state_of_an_exact_run(prepare) == "on"  # the views still are


def test_on_a_card_each_chosen_image_gets_one_operation_in_the_drawn_numbers(card):
    images = 10 * torch.arange(50.0, device=CUDA).view(-1, 1, 1, 1)
    policy, rows = [lambda x: x + 1, lambda x: x + 2, lambda x: x + 3], torch.arange(0, 50, 2, device=CUDA)
    with Replay("auto", CUDA, 50).active():
        for seed in range(12):
            changed = images.clone()
            policies.apply_one_each(changed, rows, policy, np.random.default_rng(seed))
            gains = (changed - images).flatten().long().cpu()
            counts = np.random.default_rng(seed).multinomial(25, [1 / 3] * 3)
            assert (gains[::2].bincount(minlength=4).tolist(), gains[1::2].any()) == ([0, *counts], False)


def test_the_stand_in_bakes_numbers_in_and_refuses_a_wait():
    with fake_gpu.fake_gpu():
        given, scale, graph = torch.ones(2, device=CUDA), 2, torch.cuda.CUDAGraph()
        with pytest.raises(RuntimeError, match="non-default stream"):
            graph.capture_begin()
        torch.cuda.set_stream(torch.cuda.Stream())
        graph.capture_begin()
        result = given.add_(1) * scale
        graph.capture_end()
        assert (given.tolist(), result.isnan().all()) == ([1, 1], True)
        given.fill_(4)
        graph.replay()
        assert result.tolist() == [10, 10]
        with pytest.raises(SetbackError, match="capturing"), replaying(Replay("auto", CUDA, 2)):
            for _ in range(3):
                replayed(waiting, torch.ones(1, 1, 1, 1, device=CUDA))


def waiting(images):
    return images * images.item()


def stored(out, name):
    return [json.loads(path.read_text()) for path in sorted(out.glob(f"*/*/{name}.json"))]


def test_replay_is_the_default_and_is_recorded(card, tmp_path):
    study = tiny_study(SMALL | {"pretrain": {"epochs": 2, "batch_size": 12}}, resources=ON_GPU)
    study["resources"]["finetune"]["compile"] = False
    assert run(study, tmp_path).complete
    found = [(each["replay"], each["compiled"]) for each in stored(tmp_path, "environment")]
    assert found == [("on", False), ("off", False)]


@pytest.mark.parametrize("fault", ["capture", "compiler"])
def test_after_a_fault_the_job_and_later_ones_train_eagerly_in_a_fresh_process(
    card, fault, tmp_path, monkeypatch, request
):
    is_real = request.node.get_closest_marker("gpu")
    for name, value in {} if is_real else fake_gpu.environment(tmp_path, capability=(7, 5)).items():
        monkeypatch.setenv(name, value)

    def curves(setting):
        resources = {"finetune": {"gpus": 1, "compile": setting}}
        result = run(tiny_study(SMALL, resources=resources, seeds=[0, 1]), tmp_path / str(setting))
        assert result.runs["status"].tolist() == ["done", "done"]
        return result.curves["train_loss"].tolist()

    def fail(*arguments):
        faults.append(fault)
        raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    eager, faults, setting = curves(False), [], "auto" if fault == "capture" else True
    if fault == "capture":  # a real one would spoil CUDA for the other tests of this process
        monkeypatch.setattr(graphs, "_recording", fail)
    else:
        monkeypatch.setattr(torch, "compile", lambda function, **options: fail)
    assert curves(setting) == (pytest.approx(eager, abs=0.02) if is_real else eager)
    found = [(each["replay"], each["compiled"]) for each in stored(tmp_path / str(setting), "environment")]
    assert (faults, found) == ([fault], [("off", False)] * 2)


@pytest.mark.parametrize(("ending", "next_job"), [(Status.DIVERGED, False), (Status.FAILED, "auto")])
def test_later_jobs_stay_eager_unless_the_job_fails_eagerly_too(tmp_path, ending, next_job):
    plan, queue = queue_for(tiny_study(seeds=[0, 1]), tmp_path)
    allocations = {"runs": Allocation("inline", 1, 1, 1, 30, compile="auto")}
    dispatcher = Dispatcher(queue, allocations, WorkerSetup.of(plan))
    dispatcher.ended(first := dispatcher.next_order(), Setback(cause="replay", message="planted"))
    again = dispatcher.next_order()
    assert (first.allocation.compile, again.job, again.allocation.compile) == ("auto", first.job, False)
    write_result(again.job.folder(plan.store), ending, "its own fault")
    dispatcher.ended(again)
    assert dispatcher.next_order().allocation.compile == next_job


def test_a_job_whose_worker_dies_twice_in_one_epoch_goes_on_eagerly(tmp_path):
    plan, queue = queue_for(tiny_study(), tmp_path)
    allocations = {"runs": Allocation("inline", 1, 1, 1, 30, compile="auto")}
    dispatcher, settings = Dispatcher(queue, allocations, WorkerSetup.of(plan)), []
    for _ in range(3):
        dispatcher.ended(order := dispatcher.next_order())
        settings.append(order.allocation.compile)
    assert settings == ["auto", "auto", False]


@pytest.mark.parametrize("setting", ["auto", False])
def test_plan_times_the_steps_as_they_would_run(setting, tmp_path):
    with fake_gpu.fake_gpu(capability=(7, 5)) as card:
        study = tiny_study(SMALL, resources={"finetune": {"gpus": 1, "compile": setting}})
        assert plan_study(study, tmp_path, timed=True).seconds > 0
    assert bool(card.launches["graph"]) == bool(setting)


@pytest.mark.parametrize(("setting", "at_once"), [("auto", 1), (False, 4)])
def test_plan_lets_replayed_runs_on_one_card_take_turns(setting, at_once, tmp_path, monkeypatch):
    monkeypatch.setattr("study.jobs.run.finetuning_pace", lambda *_: Pace(training=1, scoring=0))
    monkeypatch.setattr(Capacity, "of_this_machine", lambda *_, **__: Capacity((Node(8, 1),)))

    def seconds(seeds):
        study = tiny_study(resources={"finetune": {"gpus": 0.25, "compile": setting}}, seeds=seeds)
        return plan_study(study, tmp_path, timed=True).seconds

    with fake_gpu.fake_gpu():  # a run is 4 epochs of 120 images
        assert seconds(list(range(12))) - seconds(list(range(4))) == pytest.approx(8 * 480 / at_once, abs=2)


@pytest.mark.parametrize("is_sound", [True, False])
def test_doctor_times_both_ways_and_says_what_a_run_would_choose(card, is_sound, tmp_path, monkeypatch):
    def pace(run, info, sample, device):  # ResNet-32 itself would take the stand-in a minute
        for _ in range(4):
            replayed(torch.cos, torch.ones(1, 1, 1, 1, device=device))
        return Pace(0.002 / sample.batch_size, 0)

    monkeypatch.setattr("study.on_ray.doctor.finetuning_pace", pace)
    if not is_sound:
        monkeypatch.setattr(graphs.Graph, "difference", lambda *given: "output")
    [node] = diagnose(tmp_path, speed=True).nodes
    ending = "2.0 ms replayed; `compile: auto` replays" if is_sound else "from eager mode in its output"
    assert node.findings[-1].text.endswith(ending)
    assert node.findings[-1].level == ("ok" if is_sound else "warning")
