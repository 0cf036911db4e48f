"""What a study asks to have measured on each of its encoders."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from ..config import Config

MAX_JACOBIAN_ROWS = 20_000  # images times classes; the Gram matrix takes its square


def as_section(typed: object) -> object:
    """Reads `true` as a section with its defaults, and `false` as no section."""
    word = str(typed).lower()
    if word in ("true", "on", "yes"):
        return {}
    return None if word in ("false", "off", "no") else typed


class JacobianConfig(Config):
    images: int = Field(1000, ge=2)
    """How many training images to use. Their number times the classes may be at most 20,000."""
    top: int = Field(10, ge=1)
    """How many of the largest singular vectors span the information space."""
    memory: float = Field(3.0, gt=0)
    """The gigabytes that blocks of the Jacobian may take. Changing it reruns nothing."""


class TheoryConfig(Config):
    images: int = Field(50_000, ge=2)
    """The spectrum and the probe use at most this many training images."""
    subclasses: int | None = Field(None, ge=1)
    """After how many singular values the gap and the alignment are taken; by default the classes."""
    beta: float = Field(1e-3, gt=0)
    """The probe's penalty, on features whose largest singular value is 1."""
    sigma: float = Field(1.0, ge=0)
    """The standard deviation of the Gaussian label noise, for the probe's bias and variance."""
    jacobian: Annotated[JacobianConfig | None, BeforeValidator(as_section)] = None
    """Also measures the Jacobian; `true` takes the defaults."""
