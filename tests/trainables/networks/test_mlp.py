"""The network `mlp`: on images, as a head on frozen features, and on data that comes as vectors."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import cli, run, stored_weights, tiny_config, tiny_loop, tiny_study, write_mnist

from search_spaces.paths import SpaceError
from study import load_study, recipes
from study.config.resolve import resolve
from study.config.yaml_file import parse_yaml
from study.jobs.embedding import features_key
from study.store.keys import identity
from trainables import Epoch, Phase
from trainables.data.noise.labels import expected_wrong
from trainables.inference.predictor import Predictor

pytestmark = pytest.mark.usefixtures("no_report")


def test_on_images_it_is_linear_layers_with_relu_over_the_pixels():
    loop = tiny_loop(network={"name": "mlp", "width": 1, "hidden": [5, 7], "mean": [0], "std": [1]})
    images = torch.rand(3, 1, 8, 8)
    w1, b1, w2, b2, w3, b3 = (each.detach().numpy() for each in loop.method.network.parameters())
    hidden = np.maximum(np.maximum(images.numpy().reshape(3, 64) @ w1.T + b1, 0) @ w2.T + b2, 0)
    assert np.allclose(loop.method.network(images).detach(), hidden @ w3.T + b3, atol=1e-6)


def test_on_vectors_it_learns_what_no_linear_head_can(tmp_path):
    x = np.random.default_rng(0).normal(size=(600, 2)).astype(np.float32)
    np.savez(tmp_path / "xor.npz", x=x, y=(x[:, 0] * x[:, 1] > 0).astype(int))
    base = {"data": {"dataset": "arrays", "path": str(tmp_path / "xor.npz")}, "epochs": 4, "optim.lr": 0.02}
    heads = {"linear": {}, "mlp": {"network": {"name": "mlp", "hidden": [32]}}}
    study = {"name": "xor", "base": base, "axes": {"head": heads}, "seeds": [0]}
    runs = run(study, tmp_path / "out").runs
    assert runs["test_acc"][0] < 75 and runs["test_acc"][1] > 90

    stored = stored_weights(tmp_path / "out", runs["key"][1])
    head = Predictor(load_study(study).cells[1].config, stored, [2, 1, 1], 2)
    assert head(torch.tensor([[1.0, 1], [1, -1], [-1, -1]])).argmax(1).tolist() == [1, 0, 1]

    by_features = resolve({"data": base["data"], "features": {"head": "mlp", "hidden": [32]}}, Path.cwd())
    assert by_features.network == load_study(study).cells[1].config.network


def test_as_a_head_it_shares_the_linear_head_s_features_and_exports(tmp_path):
    linear, mlp = (tiny_config(features={"head": head}) for head in ("linear", "mlp"))
    assert features_key(linear, None) == features_key(mlp, None) and identity(linear) != identity(mlp)
    result = run(tiny_study({"features": {"head": "mlp", "hidden": [9]}, "epochs": 1}, seeds=[0]), tmp_path)
    assert stored_weights(tmp_path, result.runs["key"][0])["network.classifier.weight"].shape == (10, 9)
    exported = cli("export", result.directory, "--to", tmp_path / "model")
    assert exported.exit_code == 0, exported.output


def test_the_probe_stays_linear_as_it_could_not_train_hidden_layers():
    linear, mlp = (tiny_config(features={"head": head}, method="probe") for head in ("linear", "mlp"))
    assert mlp.head_layers == () and identity(linear) == identity(mlp)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": {"name": "mlp", "hidden": []}}, "at least 1 item"),
        ({"network": {"name": "mlp", "hidden": [0]}}, "greater than or equal to 1"),
        ({"network": {"name": "mlp", "vectors": True}}, "the data is images"),
        ({"network": {"name": "convnet4", "hidden": [8]}}, "only an mlp"),
        ({"features": {"hidden": [8]}}, "add `head: mlp`"),
    ],
)
def test_a_mistake_is_named(settings, message):
    with pytest.raises(SpaceError, match=message):
        resolve({"data": {"dataset": "digits"}} | settings, Path.cwd())


def test_an_epoch_ends_after_max_steps_and_the_next_sees_other_images():
    setup = tiny_loop(batch_size=8, max_steps=5).method.setup
    first, second = (Epoch(Phase("train", 2), 0, setup, np.random.default_rng(n)).order() for n in (0, 1))
    assert first.shape == (setup.steps, 8) == (5, 8) and len(first.unique()) == 40
    assert not torch.equal(first.unique(), second.unique())


def test_the_recipe_of_jocor_states_the_authors_protocol_and_runs_shrunk(tmp_path):
    for cell in load_study("jocor-mnist").cells:
        config, optim = cell.config, cell.config.optim
        assert [optim.lr_factor(epoch / config.epochs) for epoch in (79, 80, 140)] == pytest.approx(
            [1, 1, 0.5]
        )
        dropped = config.noise.rate / (2 if config.noise.kind == "asymmetric" else 1)
        assert expected_wrong(config.noise, config.data.info, 60_000) == pytest.approx(dropped)
        assert (config.augment.pad, optim.late_beta1, optim.weight_decay) == (0, 0.1, 0)
    write_mnist(tmp_path)
    document = parse_yaml(recipes.text("jocor-mnist").encode(), "jocor-mnist")[0]
    study = load_study(document, [f"base.data.root={tmp_path}", "base.epochs=1", "seeds=[0]"])
    result = run(study, tmp_path / "out")
    assert result.runs["status"].eq("done").all() and result.table["published"].notna().sum() == 12
