"""Spells out a table's numbers, dates, categories and free text as vectors."""

import numpy as np
import pandas as pd

from ..config import InputError

_WIDEST = 128  # vector columns for one column of text
_OFTEN_MISSING = 0.2
_THOUSANDS = r"[-+]?\d{1,3}(,\d{3})+(\.\d*)?"
_DATES = ("ISO8601", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y")


def as_vectors(table: pd.DataFrame, labels: np.ndarray) -> np.ndarray:
    """Returns a vector for each row. Any value may be missing. No column may give the `labels` away."""
    if len(table) != len(labels):
        raise InputError(f"x has {len(table):,} rows, but y has {len(labels):,}")
    parts, classes = [np.empty((len(table), 0))], pd.factorize(labels)[0]
    for name, column in table.items():
        column = column if column.dtype.kind in "biufmM" else column.astype("string")
        if classes.any() and np.array_equal(column.factorize()[0], classes):
            raise InputError(
                f"the column {name!r} holds the labels, which would vouch for themselves; drop it"
            )
        if _fits(numbers := _numbers(column), column):
            parts += [] if _counts_rows(numbers) else [_of_numbers(numbers)]
        else:
            parts.append(_of_numbers(hours) if _fits(hours := _hours(column), column) else _of_text(column))
    vectors = np.hstack(parts)
    if not vectors.shape[1]:
        raise InputError("the table has no column that says anything about its rows; add numbers or text")
    return vectors


def _fits(read: pd.Series, column: pd.Series) -> bool:
    """Among numbers or dates, a few words such as `n/a` stand for missing values."""
    return read.nunique() > column[read.isna()].nunique()


def _numbers(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "biuf":
        return column.astype(float)
    text = column.astype("string").str.normalize("NFKC").str.replace(r"[\s'’%$€£]", "", regex=True)
    text = text.str.replace(r"^\((.*)\)$|^(.*)-$|^−(.*)", r"-\1\2\3", regex=True)
    # Where commas part thousands, taking one for a decimal mark would put 1,200 below 900.
    if text[text.str.fullmatch(r"[-+\d.]*,[\d.,]*", na=False)].str.fullmatch(_THOUSANDS).all():
        text = text.str.replace(",", "")
    else:
        text = text.str.replace(r"\.(?=\d{3}\b)", "", regex=True).str.replace(",", ".")
    return pd.to_numeric(text, errors="coerce").astype(float)


def _counts_rows(numbers: pd.Series) -> bool:
    """Such numbers would give the labels away, if the table is sorted by those."""
    known = numbers.dropna()
    return 2 * len(known) > len(numbers) and bool((known % 1 == 0).all() and (np.diff(known) > 0).all())


def _hours(column: pd.Series) -> pd.Series:
    if column.dtype.kind not in "mM":
        readings = (pd.to_datetime(column, errors="coerce", utc=True, format=each) for each in _DATES)
        column = max(readings, key=pd.Series.count)
    return (column - column.min()) / pd.Timedelta(hours=1)


def _of_numbers(numbers: pd.Series) -> np.ndarray:
    """Missing values become the median. A column marks them only if they are many, or it makes outliers."""
    values = numbers.to_numpy()
    is_known = np.isfinite(values)
    filled = np.where(is_known, values, np.median(values[is_known]))
    filled -= np.median(filled)  # or float32 would round off a small spread, as among timestamps
    return filled[:, None] if is_known.mean() > 1 - _OFTEN_MISSING else np.column_stack([filled, ~is_known])


def _of_text(column: pd.Series) -> np.ndarray:
    """A few values that repeat are categories. Other text counts by the words that several rows have."""
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer

    text = column.astype("string").fillna("")
    if text.nunique() <= min(_WIDEST, len(text) / 4):
        return pd.get_dummies(text).to_numpy(float)
    try:
        words = TfidfVectorizer(token_pattern=r"\w+", min_df=2, sublinear_tf=True).fit_transform(text)
    except ValueError:  # no word comes twice, as among identifiers
        return np.empty((len(text), 0))
    if words.shape[1] <= _WIDEST:
        return np.asarray(words.toarray())
    return np.asarray(TruncatedSVD(_WIDEST, random_state=0).fit_transform(words))
