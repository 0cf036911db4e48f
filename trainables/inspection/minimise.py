"""L-BFGS on a cost whose gradient is written out."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

Bounds = Sequence[tuple[float | None, float | None]]


def minimise(
    cost_and_gradient: Callable[[Tensor], tuple[float, Tensor]],
    start: Tensor,
    steps: int,
    bounds: Bounds = (),
) -> Tensor:
    """Returns the best values found in at most so many steps. `bounds` are those of the first values."""
    from scipy.optimize import minimize

    def on_arrays(values: np.ndarray) -> tuple[float, np.ndarray]:
        cost, gradient = cost_and_gradient(torch.from_numpy(values).float())
        return cost, gradient.double().numpy()

    found = minimize(
        on_arrays,
        start.double().numpy(),
        jac=True,
        method="L-BFGS-B",
        bounds=[*bounds, *[(None, None)] * (len(start) - len(bounds))] if bounds else None,
        options={"maxiter": steps, "maxfun": 2 * steps, "ftol": 1e-6},
    )
    return torch.from_numpy(found.x).float()
