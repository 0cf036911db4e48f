"""BYOL and Barlow Twins against lightly, and objectives as plug-ins."""

import os
from pathlib import Path

import pytest
import torch
from golden_curves import in_float64
from support import CPU, MemoryJournal, run, tiny_config, tiny_study

from search_spaces.paths import SpaceError
from study import load_study
from study.config.resolve import resolve
from study.jobs.encoder import encoder_key
from trainables.run_config import RunConfig
from trainables.training.pretrain import pretraining

os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # older releases of lightly ask a server at import

PLUG_IN = """
import trainables
from trainables import info_nce

class Mine(trainables.Objective):
    class Config(trainables.Objective.Config):
        weight: float = 1.0
        temperature: float = 0.5

    def loss(self, a, b):
        return self.config.weight * info_nce(a, b, self.config.temperature)

class Stray(Mine):
    defaults = {"epochs": 5}

class Idle(trainables.Objective):
    pass
"""


def loop_of(**pretrain):
    config = tiny_config(pretrain={"epochs": 2, "batch_size": 32} | pretrain, data={"limit": 96})
    return pretraining(config, config.data.find_examples(), CPU)


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "my.py").write_text(PLUG_IN)
    return f"{tmp_path}/my.py:Mine"


def test_barlow_twins_has_lightly_s_loss_and_gradient():
    from lightly.loss import BarlowTwinsLoss

    a, b = torch.randn(2, 9, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    a.requires_grad_()
    ours = sum(loop_of(objective="barlow", lam=0.03, scale=0.2).method.loss(a, b).values())
    theirs = 0.2 * BarlowTwinsLoss(lambda_param=0.03)(a, b)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, a), torch.autograd.grad(theirs, a))


def test_byol_has_lightly_s_loss_and_moving_average():
    from lightly.loss import NegativeCosineSimilarity
    from lightly.models.utils import update_momentum
    from lightly.utils.scheduler import cosine_schedule

    with in_float64():
        ours, theirs = (loop_of(objective="byol", momentum=0.6).method.eval() for _ in range(2))
        views = torch.rand(8, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        for parameter in [*ours.network.parameters(), *ours.head.parameters()]:
            parameter.add_(parameter.sin() / 4)
    theirs.load_state_dict(ours.state_dict())
    ours.after_step(0.25)
    momentum = cosine_schedule(1, max_steps=5, start_value=0.6, end_value=1)
    update_momentum(theirs.network.encoder, theirs.target_encoder, momentum)
    update_momentum(theirs.head, theirs.target_head, momentum)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())

    p = [theirs.predictor(theirs.head(theirs.network.encoder(view))) for view in views.chunk(2)]
    z = [theirs.target_head(theirs.target_encoder(view)) for view in views.chunk(2)]
    cosine = NegativeCosineSimilarity()
    loss = ours.step(views)["byol"]
    torch.testing.assert_close(loss, 4 + 2 * (cosine(p[0], z[1]) + cosine(p[1], z[0])))
    loss.backward()
    assert {name.split(".")[0] for name, each in ours.named_parameters() if each.grad is not None} == {
        "network",
        "head",
        "predictor",
    }


@pytest.mark.parametrize(
    ("objective", "projection", "hidden", "lr"), [("BYOL", 256, 4096, 1), ("barlow", 2048, 2048, 0.3)]
)
def test_on_cifar_they_take_the_published_settings(objective, projection, hidden, lr):
    config = resolve({"data": {"dataset": "cifar10"}, "pretrain": {"objective": objective}}, Path.cwd())
    pretrain = RunConfig.model_validate_json(config.model_dump_json()).pretrain
    assert pretrain == config.pretrain
    assert (pretrain.projection, pretrain.hidden, pretrain.batch_size) == (projection, hidden, 256)
    assert (pretrain.optim.name, pretrain.optim.lr) == ("lars", lr)


def test_an_objective_s_name_alone_chooses_it():
    study = tiny_study({"pretrain": "byol"}, axes={"pretrain": ["simclr", "barlow", "byol"]})
    assert [cell.config.pretrain.objective for cell in load_study(study).cells] == [
        "simclr",
        "barlow",
        "byol",
    ]


def test_a_search_takes_an_objective_s_range_only_if_asked():
    def searched(**search):
        return list(load_study(tiny_study({"pretrain": "barlow"}, search=search)).cells[0].encoder_space)

    assert (searched(), searched(pretrain=True)) == ([], ["pretrain.lam"])


def test_a_plug_in_with_simclr_s_loss_trains_as_simclr(mine):
    own, simclr = (loop_of(objective=each, temperature=0.2).run(MemoryJournal()) for each in (mine, "simclr"))
    assert [row["train_loss"] for row in own.curves] == [row["train_loss"] for row in simclr.curves]


def test_a_plug_in_s_own_default_wins_over_the_data_set_s(mine):
    assert tiny_config(pretrain={"objective": mine}).pretrain.temperature == 0.5
    assert tiny_config(pretrain={}).pretrain.temperature == 0.3


def test_a_plug_in_s_text_and_every_setting_are_in_its_encoder_s_key(mine, tmp_path):
    def key(**settings):
        return encoder_key(tiny_config(pretrain={"objective": mine, **settings}), None)

    keys = [key(), key(weight=2), key(temperature=0.1), key(mu=2)]
    (tmp_path / "my.py").write_text(PLUG_IN.replace("1.0", "3.0"))
    assert len({*keys, key()}) == 5


@pytest.mark.parametrize(
    ("settings", "place", "message"),
    [
        ({"objective": "byoll"}, "objective", "did you mean 'byol'"),
        ({"objective": "my.py"}, "objective", "name the class too"),
        ({"objective": "my.py:info_nce"}, "objective", "no subclass of trainables.Objective"),
        ({"objective": "my.py:Stray"}, "objective", "write pretrain.epochs"),
        ({"objective": "my.py:Idle"}, "objective", "must define loss"),
        ({"objective": "my.py:Mine", "wieght": 2}, "wieght", "did you mean 'weight'"),
        ({"objective": "my.py:Mine", "weight": "much"}, "weight", "valid number"),
        ({"objective": "byol", "momentum": 2}, "momentum", "less than or equal to 1"),
    ],
)
def test_a_fault_is_refused_at_its_place(mine, tmp_path, settings, place, message):
    with pytest.raises(SpaceError, match=message) as caught:
        resolve({"data": {"dataset": "digits"}, "pretrain": settings}, tmp_path)
    assert caught.value.place == ("pretrain", place)


@pytest.mark.usefixtures("no_plots")
def test_a_study_crosses_objectives_and_can_search_their_own_settings(mine, tmp_path):
    base = {"pretrain": {"epochs": 1, "batch_size": 32}, "method": "probe"}
    study = tiny_study(base, axes={"pretrain.objective": ["byol", mine]}, seeds=[0])
    assert list(run(study, tmp_path / "out").runs["status"]) == ["done", "done"]
    space = {"pretrain.momentum": {"uniform": [0.5, 1]}, "pretrain.weight": {"log": [1, 2]}}
    cells = load_study(study | {"search": {"space": space}}).cells
    assert [list(cell.encoder_space) for cell in cells] == [["pretrain.momentum"], ["pretrain.weight"]]
