"""The arithmetic of `plan`'s estimate. Nothing here depends on a real clock."""

from types import SimpleNamespace

import pytest
from support import CPU, run, tiny_config, tiny_study

from study import plan_study
from study.jobs.resources import Capacity, Node
from study.planning import estimate
from trainables.checks import costs as pace
from trainables.checks.costs import Pace, Sample, finetuning_pace
from trainables.methods.registry import METHODS
from trainables.networks.network import Encoder

# 4 epochs of 120 training images, each followed by scoring 40 + 450 + 120 at a tenth of the cost.
ONE_RUN = 4 * (120 + 61)


@pytest.fixture
def seconds(tmp_path, monkeypatch):
    """The estimate without its fixed start, on two cores that train on an image a second."""
    monkeypatch.setattr("study.jobs.run.finetuning_pace", lambda *_: Pace(training=1, scoring=0.1))
    monkeypatch.setattr("study.jobs.encoder.pretraining_pace", lambda *_: Pace(training=2, scoring=0))
    monkeypatch.setattr(Capacity, "of_this_machine", lambda *_, **__: Capacity((Node(2, 0),)))

    def seconds(**sections):
        planned = plan_study(tiny_study(**sections), tmp_path, timed=True).seconds
        return planned and planned - estimate._START_SECONDS

    return seconds


@pytest.mark.usefixtures("no_plots")
def test_the_estimate_counts_images_slots_and_only_what_is_left(seconds, tmp_path):
    assert seconds(seeds=[0, 1, 2, 3]) == pytest.approx(2 * ONE_RUN, abs=1)
    assert seconds(base={"pretrain": {"epochs": 10}}) == pytest.approx(2400 + ONE_RUN, abs=1)
    run(tiny_study(), tmp_path)
    assert seconds() == 0
    assert seconds(seeds=[0, 1]) == pytest.approx(ONE_RUN)


def test_final_seeds_cost_in_full_under_asha(seconds):
    search = {"trials": 20, "space": {"optim.lr": {"log": [0.01, 0.1]}}, "asha": {"grace": 0.1}}
    few, more = (seconds(search=search, seeds=list(range(count))) for count in (2, 12))
    assert more - few == pytest.approx(10 * ONE_RUN / 2, abs=1)
    assert few < 0.7 * (20 + 2) * ONE_RUN / 2  # the trials do get ASHA's discount


def test_rrl_s_first_steps_are_counted(seconds):
    with_steps, without = (seconds(base={"method": {"name": "rrl", "start_steps": n}}) for n in (100, 0))
    assert with_steps - without == pytest.approx(100 * 32 / 2)  # they make half of an epoch's passes


@pytest.fixture
def clock_of_images(monkeypatch):
    """A clock that advances by a second for each image that goes through an encoder."""
    clock, forward = SimpleNamespace(now=0.0), Encoder.forward

    def counted(self, images):
        clock.now += len(images)
        return forward(self, images)

    monkeypatch.setattr(Encoder, "forward", counted)
    monkeypatch.setattr(pace, "time", SimpleNamespace(perf_counter=lambda: clock.now))


def pace_of(method):
    config = tiny_config(method=method, epochs=40)
    return finetuning_pace(config, config.data.info, Sample(batch_size=20, steps=2), CPU)


@pytest.mark.usefixtures("clock_of_images")
def test_the_pace_holds_every_view_network_and_pass_between_epochs():
    assert pace_of("ce") == (1, 1)
    # Each network sees two views of an image in a step, and embeds it once more after the epoch.
    assert pace_of({"name": "rrl", "w_pc": 0, "networks": 2}) == (6, 2)


@pytest.mark.usefixtures("clock_of_images")
@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"d2l"}))
def test_a_built_in_method_can_be_timed(method):
    """D2L's late epochs need the measures of its earlier ones, so it is timed as cross-entropy."""
    assert pace_of(method).scoring >= 1


def test_a_plug_in_that_cannot_start_late_still_gets_an_estimate(tmp_path):
    (tmp_path / "late.py").write_text(
        "from trainables import Method\n"
        "class Late(Method):\n"
        "    def loss(self, batch):\n"
        "        raise RuntimeError('needs the epochs before')\n"
    )
    study = tiny_study({"method": f"{tmp_path}/late.py:Late"})
    assert plan_study(study, tmp_path, timed=True).seconds > estimate._START_SECONDS


def test_a_study_of_days_is_scaled_from_one_plain_pass(seconds, monkeypatch):
    monkeypatch.setattr(estimate, "_DAYS_OF_CPU_FLOP", 0)
    monkeypatch.setattr(estimate, "rough_pace", lambda *_: 3)
    one_network = 4 * (120 * 3 + 610)  # scoring an image takes a third of a training pass
    assert seconds() == pytest.approx(one_network, abs=1)
    assert seconds(base={"method": "co_teaching"}) == pytest.approx(one_network + 4 * 120 * 3, abs=1)


def test_asha_s_discount_is_worked_out_once_for_all_trials(seconds):
    """It takes time in proportion to the trials, so once for each of them is quadratic."""
    estimate._share_trained.cache_clear()
    seconds(search={"trials": 300, "space": {"optim.lr": {"log": [0.01, 0.1]}}})
    assert estimate._share_trained.cache_info()[:2] == (299, 1)
