"""The instance types of the workers, and the rule by which Ray's autoscaler chooses among them."""

from typing import Any

from ..on_ray.internals import usual_score

# In order of preference. Each has one card that computes in bfloat16: an A10G, an L4 and an L40S.
WORKER_TYPES = ("g5.2xlarge", "g6.2xlarge", "g6e.2xlarge")
WORKER_CPUS = 8


def score(
    node_resources: dict[str, float],
    resources: list[dict[str, float]],
    node_type: str,
    *,
    node_availability_summary: Any,
) -> tuple[float, ...] | None:
    """Ranks a type of node for the waiting work. Ray launches the highest, and never one that gets None.

    Ray's own score ignores refused launches. Here a type that AWS has refused comes last, and of several
    such types the one refused longest ago is tried next. Ray forgets a refusal after half an hour.
    """
    fit = usual_score(
        node_resources, resources, node_type, node_availability_summary=node_availability_summary
    )
    if fit is None:
        return None
    spares_gpus, kinds_of_resource, *fullness = fit
    launch = node_availability_summary.node_availabilities.get(node_type)
    refused_at = launch.last_checked_timestamp if launch and not launch.is_available else 0
    rank = WORKER_TYPES.index(node_type) if node_type in WORKER_TYPES else len(WORKER_TYPES)
    return (-refused_at, spares_gpus, kinds_of_resource, -rank, *fullness)
