"""Settings that are a share of the epochs, and what is said to a user who typed a number of epochs there."""

from typing import Any, ClassVar

from pydantic import ValidationError, ValidationInfo, ValidatorFunctionWrapHandler, field_validator

from .config import Config, InputError


class WithEpochShares(Config):
    """A section with settings that stretch with the run, such as a warm-up."""

    epoch_shares: ClassVar[tuple[str, ...]] = ()  # the names of those settings

    @field_validator("*", mode="wrap")
    @classmethod
    def _explain_shares(cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        try:
            return validate(value)
        except ValidationError as error:
            problem = error.errors()[0]
            if info.field_name not in cls.epoch_shares or not problem["type"].startswith("less_than"):
                raise
            raise InputError(
                f"{problem['msg'].removeprefix('Input ')}, not {problem['input']}. It is a share of the "
                "epochs, not a number of them: for 10 of 200 epochs, write 0.05"
            ) from None

    def shares_like_counts(self) -> dict[str, float]:
        """Returns the shares that the user set to 1, 2, 3 and so on, which may have been meant as epochs."""
        values = {name: getattr(self, name) for name in self.epoch_shares}
        return {
            name: value
            for name, value in values.items()
            if isinstance(value, float) and value >= 1 and value.is_integer() and self.is_given(name)
        }
