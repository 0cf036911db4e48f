"""Runs a training function under Ray Train's TorchTrainer. The package's only Ray import."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import ray.train
import ray.train.torch
import torch
import torch.distributed as dist
from ray.train.backend import Backend


class _NoRendezvousBackend(Backend):
    share_cuda_visible_devices = True


@dataclass
class _FileRendezvous(ray.train.torch.TorchConfig):
    """Ray's own rendezvous is a TCP store that listens on every interface, so workers meet in a file."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoRendezvousBackend


def run_on_workers(
    train: Callable[[torch.device], None], workers: int, cpus: int, gpus: float, scratch: Path
) -> None:
    name = uuid.uuid4().hex

    def on_each_worker() -> None:
        device = ray.train.torch.get_device() if gpus else torch.device("cpu")
        if workers > 1:
            dist.init_process_group(
                "nccl" if gpus else "gloo",
                init_method=f"file://{scratch / name}.rendezvous",
                rank=ray.train.get_context().get_world_rank(),
                world_size=workers,
            )
        train(device)
        if workers > 1:
            dist.destroy_process_group()

    resources = {"CPU": cpus, "GPU": gpus} if gpus else {"CPU": cpus}
    ray.train.torch.TorchTrainer(
        on_each_worker,
        torch_config=_FileRendezvous(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=workers, use_gpu=gpus > 0, resources_per_worker=resources
        ),
        run_config=ray.train.RunConfig(name=name, storage_path=str(scratch)),
    ).fit()
