"""What the GPU's fast path needs of a step, as far as a CPU can show it."""

import json
from functools import partial

import numpy as np
import pytest
import torch
from support import CPU, MemoryJournal, run, tiny_config, tiny_study, write_cifar

from study import StudyError, load_study
from trainables import Epoch
from trainables.runtime.replay import Replay
from trainables.training.finetune import finetuning
from trainables.training.pretrain import pretraining

STEPS = ["ce", "gce", "elr", "mixup", "simclr", "spectral"]


@pytest.fixture(scope="module")
def loop_of(tmp_path_factory):
    root = tmp_path_factory.mktemp("cifar")
    write_cifar(root)

    def build(step, device=CPU):
        pretrains = step in ("simclr", "spectral")
        own = (
            {"pretrain": {"objective": step, "epochs": 2, "batch_size": 32}}
            if pretrains
            else {"method": step}
        )
        config = tiny_config(data={"dataset": "cifar10", "root": str(root)}, epochs=2, **own)
        data = config.data.fetch_examples()
        return pretraining(config, data, device) if pretrains else finetuning(config, data, 0, device).loop

    return build


@pytest.mark.parametrize("step", ["mixup", "simclr"])  # the encoder is the same under any loss
def test_a_compiled_encoder_is_one_graph_and_gives_the_eager_weights(loop_of, step, monkeypatch):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    monkeypatch.setattr(torch, "compile", partial(torch.compile, fullgraph=True, backend=backend))
    with Replay(True, CPU, 32).active():
        compiled = loop_of(step).run(MemoryJournal())
    eager = loop_of(step).run(MemoryJournal())
    assert len(graphs) == 1
    torch.testing.assert_close(compiled.weights, eager.weights, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("step", STEPS)
def test_a_step_makes_no_tensor_on_the_host_and_reads_none_back(loop_of, step):
    """The meta device has no values to read, and refuses to mix with the CPU's tensors."""
    method = loop_of(step).method.to("meta")
    train = method.setup.train
    train._pixels, train._rows, train.labels = (
        each.to("meta") for each in (train._pixels, train._rows, train.labels)
    )
    phase = method.phases(method.config, 2)[0]
    loss = sum(next(method.epoch(Epoch(phase, 0, method.setup, np.random.default_rng(0)))).values())
    loss.backward()
    assert loss.is_meta
    assert next(method.network.encoder.parameters()).grad.is_meta


def test_a_study_compiles_only_the_stage_that_asks(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(torch, "compile", lambda step, **options: asked.append(step.__qualname__) or step)
    monkeypatch.setattr("analysis.report.figures", lambda findings: [])
    run(tiny_study({"pretrain": {"epochs": 1}}, resources={"pretrain": {"compile": True}}), tmp_path)
    assert asked == ["Encoder._features"]
    recorded = {
        path.parts[-3]: json.loads(path.read_text())["compiled"]
        for path in tmp_path.glob("*/*/environment.json")
    }
    assert recorded == {"encoders": True, "runs": False}


def test_several_workers_cannot_compile():
    with pytest.raises(StudyError, match="compile is for runs with one worker"):
        load_study(tiny_study(resources={"finetune": {"compile": True, "workers": 2}}))
