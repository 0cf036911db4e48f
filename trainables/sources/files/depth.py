"""Chooses one black and one white for all of a data set's images that have more than 8 bits."""

import numpy as np

_WHITES = (255, 1023, 4095, 16383, 65535)  # of 8, 10, 12, 14 and 16 bits
_FAINT_LEVELS = 8
_BLANK_LEVELS = 4


def fitting_range(deep: np.ndarray) -> tuple[float, float]:
    """Returns the narrowest usual range that holds these images' values, or else their own range.

    `deep` has a record of pixels.py for each image. Cameras and scanners save 12 bits in 16-bit files,
    so the file's type does not give the range.
    """
    low, high = float(deep["low"].min()), float(deep["high"].max())
    whites: tuple[int, ...] = _WHITES
    if deep["is_float"].any():  # a float of 1.1 is near white, not near the black of 8 bits
        whites = tuple(white for white in (1, *_WHITES) if high > white / 16)
    fitting = [white for white in whites if low >= 0 and high <= white]
    if fitting:
        return 0.0, float(fitting[0])
    return low, high if high > low else low + 1


def depth_notes(records: np.ndarray, pixel_range: tuple[float, float] | None) -> list[str]:
    """Returns warnings about images that lose their content on the way to 8 bits, or never had any."""
    deep, notes = records[records["is_deep"]], []
    if pixel_range and len(deep):
        black, white = pixel_range
        if len(deep) < len(records):
            notes.append(
                f"{len(deep):,} of {len(records):,} images have more than 8 bits, and are scaled from "
                f"{black:g} to {white:g}. If they should look otherwise beside the rest, set data.pixel_range"
            )
        spans = np.diff(deep["bulk"].clip(black, white))[:, 0] * 255 / (white - black)
        had_more = deep["is_float"] | (np.diff(deep["bulk"])[:, 0] > spans + 1)
        faint = deep[(spans < _FAINT_LEVELS) & had_more]
        if len(faint) >= len(deep) / 10:
            low, high = np.median(faint["bulk"], axis=0)
            return [
                *notes,
                f"{len(faint):,} image(s) are nearly flat on the scale from {black:g} to {white:g}, as most "
                f"of their values lie between {low:g} and {high:g}. Set data.pixel_range to what matters",
            ]
    blank = int((records["brightest"] - records["darkest"] < _BLANK_LEVELS).sum())
    if blank >= len(records) / 4:
        notes.append(
            f"{blank:,} of {len(records):,} images are nearly one flat grey as stored. Check whether their "
            "content is too dark, cut off by `fit: crop`, or white on a transparent ground"
        )
    return notes
