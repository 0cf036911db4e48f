"""Says what was read, so that a person can see a misread that no rule catches."""

import numpy as np

from trainables.data.config import DataConfig, Pictures
from trainables.data.examples import Examples, Side
from trainables.data.splitting import split
from trainables.run_config import RunConfig

from .cell_facts import corrected_rows
from .plan import Plan

_MOST_CLASSES = 20  # beyond this, only the largest and the smallest are shown
_NAME_WIDTH = 40


def describe_data(plan: Plan) -> list[str]:
    """Returns a block of plain text for each distinct data set of the study that is on this machine."""
    distinct = {each.cell.config.data: (each.cell.config, each.data) for each in plan.cells if each.data}
    blocks = [_describe(config.data, data) for config, data in distinct.values()]
    blocks += [_corrections(config, data) for config, data in distinct.values() if data.checked.any()]
    return list(dict.fromkeys(blocks))


def _corrections(config: RunConfig, data: Examples) -> str:
    checked, changed = corrected_rows(config, data)
    return (
        f"Corrections: {config.data.corrections}, {len(checked):,} image(s) checked, of which "
        f"{(changed & ~checked.dropped).sum():,} relabelled and {checked.dropped.sum():,} dropped"
    )


def _describe(config: DataConfig, data: Examples) -> str:
    counts, source = _class_counts(config, data), getattr(config, "path", None) or config.root
    total = sum(int(each.sum()) for each in counts.values())
    title = f"{config.shown_name} {source}" if source else config.shown_name
    lines = [
        *_table(data.class_names, counts),
        *(_vectors(data) if data.info.vectors else _images(config, data)),
        *_groups(config, data),
        *(f"Skipped: {each}" for each in data.skipped),
    ]
    rows = "vectors" if data.info.vectors else "images"
    return "\n  ".join([f"Data: {title}, {total:,} {rows} in {data.info.classes:,} classes", *lines])


def _class_counts(config: DataConfig, data: Examples) -> dict[str, np.ndarray]:
    """Returns each split's counts by the data's own labels, before the study adds any noise."""
    run, labels = split(data, config), {}
    for side in (Side.TRAIN, Side.VALIDATION, Side.TEST):
        if side in run.side:
            heading = side.name.lower() + ("" if data.count(side) else " (held out)")
            labels[heading] = run.given[run.side == side]
    if data.second_test:
        labels["second test"] = data.second_test.given
    return {name: np.bincount(each, minlength=data.info.classes) for name, each in labels.items()}


def _table(names: list[str], counts: dict[str, np.ndarray]) -> list[str]:
    def row(name: str, classes: np.ndarray | int) -> list[str]:
        return [name, *(f"{each[classes].sum():,}" for each in counts.values())]

    body = [row(_printable(name), number) for number, name in enumerate(names)]
    if len(names) > _MOST_CLASSES:
        by_size, shown = np.argsort(-counts["train"], kind="stable"), _MOST_CLASSES // 4
        body, others = [body[number] for number in by_size], by_size[shown:-shown]
        body[shown:-shown] = [row(f"({len(others):,} more)", others)]
    rows = [["class", *counts], *body, row("(all)", np.arange(len(names)))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in rows]


def _printable(name: str) -> str:
    """Returns a class's name on one short line, with control characters and outer spaces made visible."""
    text = name if name.isprintable() and name == name.strip() else repr(name)
    return text if len(text) <= _NAME_WIDTH else text[: _NAME_WIDTH - 3] + "..."


def _groups(config: DataConfig, data: Examples) -> list[str]:
    pool, lines = data.where(data.split == Side.TRAIN), []
    if config.may_be_mislabelled and (config.split_by == "content" or data.has_named_groups):
        sizes, pictures = np.unique(pool.group, return_counts=True)[1], len(np.unique(pool.content))
        found = f"{len(pool) - pictures:,} copies and {pictures - len(sizes):,} near copies"
        found = f"{len(sizes):,} groups" if data.has_named_groups else found
        largest = f", up to {sizes.max():,} together" if sizes.max() > 1 else ""
        lines.append(f"Kept on one side: {found}{largest}")
    _, pictures_voted, cast = np.unique(data.votes["content"], return_inverse=True, return_counts=True)
    if len(votes := data.votes[cast[pictures_voted] > 1]):
        voted, choices = (len(np.unique(each)) for each in (votes["content"], votes[["content", "label"]]))
        lines.append(
            f"Repeated rows: {len(votes):,} votes on {voted:,} example(s), each of which takes its most "
            f"common label. {choices - voted:,} other label(s) lost"
        )
    return lines


def _vectors(data: Examples) -> list[str]:
    least, greatest = data.survey.least, data.survey.greatest
    return [f"Vectors: {data.info.shape[0]:,} numbers each, from {least:.4g} to {greatest:.4g} in training"]


def _images(config: DataConfig, data: Examples) -> list[str]:
    survey, (channels, height, width) = data.survey, data.info.shape
    found = " to ".join(dict.fromkeys("{}x{}".format(*size) for size in (survey.smallest, survey.largest)))
    stored = f"{width}x{height} {'grey' if channels == 1 else 'RGB'}"
    if isinstance(config, Pictures) and found != f"{width}x{height}":
        stored += " (the central square)" if config.fit == "crop" else " (the whole picture)"
    pixels = f"Pixel range: {survey.least:g} to {survey.greatest:g} of 255"
    if data.pixel_range:
        black, white = data.pixel_range
        pixels += f"; images of more than 8 bits are scaled from {black:g} (black) to {white:g} (white)"
    return [f"Image sizes: found {found}, stored as {stored}", pixels]
