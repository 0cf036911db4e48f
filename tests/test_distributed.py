"""Two gloo ranks against one process on the whole batch."""

import numpy as np
import pytest
import torch
import torch.distributed as dist
from support import CPU, tiny_config, tiny_loop

from trainables import Epoch, Phase
from trainables.data.cache import find_decoded
from trainables.pretrain import pretraining

NAMES = ["simclr", "ce", "elr"]
TWO_STEPS = {"limit": 16, "validation": 0}


def state_after_an_epoch(name):
    if name == "simclr":
        views = {"crop_area": 1, "rotation": 0, "jitter": 0}  # each rank would draw its own
        pretrain = {"batch_size": 8, "views": views, "optim": {"name": "sgd", "lr": 0.1}}
        config = tiny_config(data=TWO_STEPS, pretrain=pretrain)
        loop = pretraining(config, find_decoded(config.data), CPU)
    else:
        loop = tiny_loop(data=TWO_STEPS, method=name, batch_size=8)
    for module in loop.method.modules():
        if isinstance(module, torch.nn.BatchNorm2d):  # on the CPU its statistics are per rank
            module.forward = lambda features: 2 * features
    phase = Phase("train", 1)
    loop.take_steps(Epoch(phase, 0, loop.method.setup, np.random.default_rng(0)), loop.optimizer_for(phase))
    return loop.method.state_dict()


def on_rank(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/meet", rank=rank, world_size=2)
    torch.save({name: state_after_an_epoch(name) for name in NAMES}, folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        torch.multiprocessing.spawn(on_rank, (folder,), nprocs=2)
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("name", NAMES)
def test_two_ranks_of_four_equal_one_of_eight(ranks, name):
    torch.testing.assert_close(ranks[0][name], ranks[1][name], rtol=0, atol=0)
    torch.testing.assert_close(ranks[0][name], state_after_an_epoch(name), rtol=1e-4, atol=1e-6)
