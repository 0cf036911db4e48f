"""Spells out a table's numbers, dates, categories and free text as vectors."""

from itertools import product

import numpy as np
import pandas as pd

from ..config import InputError

_WIDEST = 128  # vector columns for one column of text
_OFTEN_MISSING = 0.2
_THOUSANDS = r"[-+]?\d{1,3}(,\d{3})+(\.\d*)?"
_DAYS = ("%d/%m/", "%m/%d/", "%d.%m.", "%d-%m-", "%m-%d-", "%d %b ", "%d-%b-", "%b %d, ")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_DATES = ("ISO8601", *map("".join, product(_DAYS, ("%Y", "%y"), _TIMES)))
_DATES_TRIED = 100  # cells that choose among those forms
_LARGEST = 1e15  # a column with greater numbers is scaled down, for float32
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese count by character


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
        if _fits(numbers := _numbers(column).replace([np.inf, -np.inf], np.nan), column):
            parts += [] if _counts_rows(numbers) else _of_numbers(numbers, column)
        else:
            hours = _hours(column)
            parts += _of_numbers(hours, column) if _fits(hours, column) else [_of_text(column)]
    vectors = np.column_stack(parts)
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
        text = column.astype("string")
        tried = text.dropna().drop_duplicates().iloc[:: 1 + text.nunique() // _DATES_TRIED]
        counts = [pd.to_datetime(tried, errors="coerce", utc=True, format=each).count() for each in _DATES]
        column = pd.to_datetime(text, errors="coerce", utc=True, format=_DATES[np.argmax(counts)])
    column = column.dt.as_unit("us")  # nanoseconds span only 292 years
    return (column - column.min()) / pd.Timedelta(hours=1)


def _of_numbers(numbers: pd.Series, column: pd.Series) -> list[np.ndarray]:
    """Missing values become the median. A column marks them only if they are many, or it makes outliers."""
    values = numbers.to_numpy()
    is_known = np.isfinite(values)
    filled = np.where(is_known, values, np.median(values[is_known]))
    filled -= np.median(filled)  # or float32 would round off a small spread, as among timestamps
    filled /= max(1, np.abs(filled).max() / _LARGEST)
    if is_known.mean() > 1 - _OFTEN_MISSING:
        return [filled]
    words = column.mask(is_known)  # several may be categories
    return [filled, ~is_known, _of_text(words)] if words.nunique() > 1 else [filled, ~is_known]


def _of_text(column: pd.Series) -> np.ndarray:
    """A few values that repeat are categories. Other text counts by the words that several rows have."""
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer

    text = column.astype("string").fillna("")
    if text.nunique() <= min(_WIDEST, len(text) / 4):
        return pd.get_dummies(text).to_numpy(float)
    try:
        word = rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+"
        words = TfidfVectorizer(token_pattern=word, min_df=2, sublinear_tf=True).fit_transform(text)
    except ValueError:  # no word comes twice, as among identifiers
        return np.empty((len(text), 0))
    if words.shape[1] <= _WIDEST:
        return np.asarray(words.toarray())
    return np.asarray(TruncatedSVD(_WIDEST, random_state=0).fit_transform(words))
