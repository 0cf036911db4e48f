from .facts import (
    AT_SELECTED_EPOCH,
    MEASURE_COLUMNS,
    MEASURES,
    MEASURES_OF_TOP5,
    METRICS,
    RESERVED_COLUMNS,
    RUN_COLUMNS,
    TEST_SIZES,
    Metric,
    column_of,
    columns_of,
)

__all__ = [
    "AT_SELECTED_EPOCH",
    "MEASURES",
    "MEASURES_OF_TOP5",
    "MEASURE_COLUMNS",
    "METRICS",
    "RESERVED_COLUMNS",
    "RUN_COLUMNS",
    "TEST_SIZES",
    "Metric",
    "column_of",
    "columns_of",
]
