"""The few collectives that data-parallel training needs. With one worker each is a no-op."""

import traceback
from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import Tensor, nn

_COLLECTIVES = ("torch.distributed.distributed_c10d", "torch.distributed.c10d_logger")


def is_lost_peer(error: BaseException) -> bool:
    """Returns whether a collective raised this, ours or one that torch makes itself, as in SyncBatchNorm.

    Another worker of the run has then gone, which is no fault of this one's.
    """
    if world_size() == 1 or not isinstance(error, RuntimeError):
        return False
    # NCCL's faults have a type of their own. Gloo's are known only by where they are raised.
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return isinstance(error, dist.DistError) or any(name.startswith(_COLLECTIVES) for name in modules[-1:])


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def worker_share(indices: Tensor) -> Tensor:
    """Returns this worker's part of each global batch. Each row of `indices` is one batch.

    The parts are of equal size, so the mean of the workers' means is the mean of the batch.
    """
    share = indices.shape[1] // world_size()
    return indices[:, rank() * share : (rank() + 1) * share]


def gather(rows: Tensor) -> Tensor:
    """Returns every worker's rows in rank order, without gradient."""
    if world_size() == 1:
        return rows.detach()
    parts = [torch.empty_like(rows) for _ in range(world_size())]
    dist.all_gather(parts, rows.detach().contiguous())
    return torch.cat(parts)


def gather_with_gradient(rows: Tensor) -> Tensor:
    """As `gather`, for a loss that every worker then computes whole.

    Only the local rows carry a gradient. It is scaled up because the loop averages gradients over workers,
    where this loss needs their sum.
    """
    if world_size() == 1:
        return rows
    parts = list(gather(rows).chunk(world_size()))
    parts[rank()] = rows.detach() + world_size() * (rows - rows.detach())
    return torch.cat(parts)


def average(values: Tensor) -> Tensor:
    if world_size() > 1:
        dist.all_reduce(values)
        values /= world_size()
    return values


def average_gradients(parameters: Iterable[nn.Parameter]) -> None:
    # DistributedDataParallel expects one forward pass a step, which most robust methods exceed.
    if world_size() == 1:
        return
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    flat = average(torch.cat([gradient.reshape(-1) for gradient in gradients]))
    for gradient, mean in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
        gradient.copy_(mean.view(gradient.shape))


def share_buffers(module: nn.Module) -> None:
    """Gives every worker the first one's buffers, so that one checkpoint is the whole state."""
    if world_size() > 1:
        for buffer in module.buffers():
            dist.broadcast(buffer, src=0)
