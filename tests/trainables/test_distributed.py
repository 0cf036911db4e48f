"""Two gloo ranks against one process on the whole batch, for every method that allows several workers."""

from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from golden_curves import in_float64
from support import CPU, MemoryJournal, tiny_config, tiny_loop

from trainables.methods import rrl
from trainables.methods.registry import METHODS
from trainables.objectives.registry import OBJECTIVES
from trainables.training.pretrain import pretraining

DATA = {"limit": 40, "validation": 0.2}
# These thresholds leave some samples unsupervised, so that the ranks have unequal numbers of them.
RRL = {"name": "rrl", "start_steps": 2, "k": 3, "eta0": 0.1, "eta1": 0.5}
RUNS = {name: {"method": name} for name, method in METHODS.items() if method.data_parallel} | {
    "rrl": {"method": RRL},
    "rrl, two networks": {"method": RRL | {"networks": 2}},
    "rrl, balanced": {"method": RRL, "balanced_batches": 3},
    "gce, truncated": {"method": {"name": "gce", "k": 0.1}},
}
NAMES = [*OBJECTIVES, *RUNS]


def last_state(name):
    """Trains through every phase, without what each rank would draw or measure for itself."""
    with in_float64(), pytest.MonkeyPatch.context() as patch:
        if name in OBJECTIVES:
            views, optim = {"crop_area": 1, "rotation": 0, "jitter": 0}, {"name": "sgd", "lr": 0.1}
            pretrain = {"objective": name, "epochs": 2, "batch_size": 8, "views": views, "optim": optim}
            config = tiny_config(data=DATA, pretrain=pretrain)
            loop = pretraining(config, config.data.find_examples(), CPU)
        else:
            loop = tiny_loop(data=DATA, batch_size=8, epochs=2, **RUNS[name])
        if not any(phase.from_best for phase in loop.method.phases(loop.method.config, 2)):
            loop.score = lambda epochs_done: {}  # it would take most of the time
        # On the CPU, BatchNorm's statistics are per rank.
        patch.setattr(torch.nn.BatchNorm2d, "forward", lambda module, features: 2 * features)
        # Images are mixed within a rank, so each gets its neighbour as its partner.
        patch.setattr(torch, "randperm", lambda count, **_: torch.arange(count) ^ 1)
        patch.setattr(rrl, "augmix", lambda images, random: images.flip(3))
        first = {name: value.clone() for name, value in loop.method.state_dict().items()}
        assert loop.run(MemoryJournal()).status == "done"
    state = loop.method.state_dict()
    assert not all(torch.equal(value, state[name]) for name, value in first.items())
    return state


def on_rank(rank, folder):
    torch.set_num_threads(1)
    patience = timedelta(minutes=3)
    dist.init_process_group("gloo", f"file://{folder}/meet", patience, world_size=2, rank=rank)
    try:
        torch.save({name: last_state(name) for name in NAMES}, folder / f"{rank}.pt")
    finally:
        dist.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        child = torch.multiprocessing.spawn(on_rank, (folder,), join=False, daemon=True)  # as rank 0
        on_rank(1, folder)
        child.join()
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("name", NAMES)
def test_two_ranks_of_four_equal_one_of_eight(ranks, name):
    alone = last_state(name)
    torch.testing.assert_close(ranks[0][name], ranks[1][name], rtol=0, atol=0)
    torch.testing.assert_close(ranks[0][name], alone, rtol=1e-6, atol=1e-8)
    if "supervised" in alone:
        assert 0 < alone["supervised"].sum() < len(alone["supervised"])
