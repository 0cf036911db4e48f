"""`ensemble: true` on a method that has one network."""

import pytest
import torch
from support import MemoryJournal, digits_test, run, same_tensors, tiny_loop, tiny_study

from study.models.best_cell import choose

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.mark.parametrize("method", ["elr", "mixup", "f_correction"])
def test_the_first_network_learns_as_it_does_alone_and_a_paused_run_goes_on_alike(method):
    settings = {"method": method, "augment": "none", "network": {"name": "mlp", "width": 1}, "epochs": 2}
    alone, whole, paused = tiny_loop(**settings), *(tiny_loop(**settings, ensemble=True) for _ in range(2))
    alone.run(MemoryJournal())
    whole.run(MemoryJournal())
    paused.run(journal := MemoryJournal(), until=1)
    (resumed := tiny_loop(**settings, ensemble=True)).run(journal)
    first, second = whole.method.network.state_dict(), whole.method.peer.state_dict()
    assert not same_tensors(first, second)
    if method != "mixup":  # whose two members take turns to draw their partners from torch's generator
        assert same_tensors(first, alone.method.network.state_dict())
    assert same_tensors(whole.method.state_dict(), resumed.method.state_dict())


def test_the_table_and_the_model_give_the_mean_of_the_two_networks(tmp_path):
    study = tiny_study(
        {"network": {"name": "mlp", "width": 1}, "optim.lr": 0.1}, axes={"ensemble": [False, True]}
    )
    result = run(study, tmp_path)
    assert result.runs["key"].nunique() == 2
    chosen = choose(result.directory, "ensemble=true")
    model, (pixels, labels) = chosen.predictor(chosen.runs[0]), digits_test()
    images = torch.as_tensor(pixels).permute(0, 3, 1, 2) / 255
    one, two = (network(images).softmax(1) for network in model.networks)
    assert torch.allclose(model(images), (one + two) / 2) and not torch.allclose(one, two)
    assert result.table["mean"][1] == pytest.approx(100 * ((one + two).argmax(1).numpy() == labels).mean())
