"""What a study asks to have measured on each of its encoders."""

from pydantic import Field, field_validator

from ..config import Config

MAX_JACOBIAN_ROWS = 20_000  # images times classes; the Gram matrix takes its square


class JacobianConfig(Config):
    images: int = Field(1000, ge=2)
    """Images times classes may be 20,000."""
    top: int = Field(10, ge=1)
    """Singular vectors that span the information space."""
    memory: float = Field(3.0, gt=0)
    """GB for blocks of the Jacobian. It is no part of the key."""


class TheoryConfig(Config):
    images: int = Field(50_000, ge=2)
    """At most this many training images, for the spectrum and the probe."""
    subclasses: int | None = Field(None, ge=1)
    """After how many singular values the gap and the alignment are taken; by default the classes."""
    beta: float = Field(1e-3, gt=0)
    """The probe's penalty, on features whose largest singular value is 1."""
    sigma: float = Field(1.0, ge=0)
    """Of the Gaussian label noise."""
    jacobian: JacobianConfig | None = None
    """Also measures the Jacobian; `true` takes the defaults."""

    @field_validator("jacobian", mode="before")
    @classmethod
    def _may_be_a_switch(cls, section: object) -> object:
        return as_section(section)


def as_section(typed: object) -> object:
    """`true` stands for a section with its defaults, and `false` for none."""
    word = str(typed).lower()
    return {} if word in ("true", "on", "yes") else None if word in ("false", "off", "no") else typed
