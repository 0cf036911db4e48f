"""What a plug-in method gets from `epoch.view`, and what it may return from `trusted`."""

import numpy as np
import pytest
from support import MemoryJournal, run, tiny_loop, tiny_study

from study import StudyError, plan_study
from trainables import check_method
from trainables.config import InputError

pytestmark = pytest.mark.usefixtures("no_report")

PLUGINS = """
import torch
import torch.nn.functional as F
from trainables import Method
from trainables.methods.dividemix import DivideMix

class TwoViews(Method):
    def pair(self, epoch, images, indices):
        return epoch.view(images), epoch.view(images)

    def epoch(self, epoch):
        for images, labels, indices in epoch.batches(augmented=False):
            a, b = map(self.network, self.pair(epoch, images, indices))
            yield {"ce": F.cross_entropy(a, labels), "apart": F.mse_loss(a, b)}

class TwoBatches(TwoViews):
    def pair(self, epoch, images, indices):
        return epoch.batch(indices).images, epoch.batch(indices).images

class AfterAWarmUp(TwoViews):
    def pair(self, epoch, images, indices):
        return super().pair(epoch, images, indices) if epoch.index else (images, images)

class OneView(TwoViews):
    def pair(self, epoch, images, indices):
        return [epoch.view(images)] * 2

class Heir(DivideMix):
    def epoch(self, epoch):
        yield from super().epoch(epoch)

class Mask(Method):
    def loss(self, batch):
        return F.cross_entropy(self.network(batch.images), batch.labels)

    def trusted(self):
        return self.setup.train.labels < 3

class Whole(Mask):
    def trusted(self):
        return super().trusted().long()

class Floats(Mask):
    def trusted(self):
        return super().trusted().float().numpy()

class Positions(Mask):
    def trusted(self):
        return super().trusted().nonzero()[:, 0]

class Weights(Mask):
    def trusted(self):
        return super().trusted() / 2
"""


@pytest.fixture(autouse=True)
def _plugins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(PLUGINS)


@pytest.mark.parametrize("name", ["TwoViews", "TwoBatches", "AfterAWarmUp"])
def test_two_views_that_would_be_equal_are_refused_before_training(name, tmp_path):
    with pytest.raises(StudyError, match=r"two views.*`augment`"):
        run(tiny_study({"method": f"mine.py:{name}"}), "out")
    assert not list(tmp_path.glob("out/runs/*"))


def test_two_views_of_features_need_stored_ones():
    with pytest.raises(StudyError, match=r"features: \{views: 4\}"):
        plan_study(tiny_study({"method": "mine.py:TwoViews", "features": {}, "augment": {"pad": 1}}), "out")


@pytest.mark.parametrize(("augment", "differ"), [({"pad": 1}, True), ("none", False)])
def test_two_views_differ_unless_the_user_switches_them_off(augment, differ):
    curves = run(tiny_study({"method": "mine.py:TwoViews", "augment": augment, "epochs": 1}), "out").curves
    assert (curves["loss/apart"] > 0).tolist() == [differ]


@pytest.mark.parametrize("name", ["OneView", "Heir"])
def test_a_method_whose_own_code_compares_no_views_runs_without_any(name):
    assert plan_study(tiny_study({"method": f"mine.py:{name}"}), "out").total.new_runs == 1


@pytest.mark.parametrize("name", ["Mask", "Whole", "Floats"])
def test_a_mask_of_any_type_gives_the_share_of_right_labels_among_those_trusted(name):
    loop, clean = tiny_loop(method=f"mine.py:{name}", epochs=1), tiny_loop(noise={"rate": 0})
    given, true = (each.method.setup.train.labels.numpy() for each in (loop, clean))
    [row] = loop.run(MemoryJournal()).curves
    assert row["selection/precision"] == pytest.approx(100 * np.mean((given == true)[given < 3]), abs=1e-3)


@pytest.mark.parametrize("name", ["Positions", "Weights"])
def test_what_is_no_mask_is_refused_by_the_check_and_fails_the_run(name):
    with pytest.raises(InputError, match=r"trusted\(\) must return"):
        check_method(f"mine.py:{name}")
    [error] = run(tiny_study({"method": f"mine.py:{name}"}), "out").runs["error"]
    assert "trusted() must return" in error
