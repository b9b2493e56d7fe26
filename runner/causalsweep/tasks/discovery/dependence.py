"""Pairwise association and conditional-independence tests on records."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, ndtr

from causalsweep.graphs.algorithms.dag import Edge
from causalsweep.tasks.discovery.evidence import ABSENT, MAX_NUMERIC_STATES, Column, Records

Codes = NDArray[np.int64]
Floats = NDArray[np.float64]

MAX_GIVEN = 2
CANDIDATES = 5
"""With `MAX_GIVEN`, this bounds the work at 16 tests a pair, whatever the size of the graph."""
_CELLS_AT_ONCE = 50_000


def associations(records: Records) -> dict[Edge, float]:
    """Cramér's V for each pair of variables."""
    codes, pairs = _coded(records)
    return _by_pair(records, _cramers_v(codes, pairs))


def largest_p_values(records: Records) -> dict[Edge, float]:
    """Each pair's largest p-value, given small sets of the variables most associated with both."""
    codes, pairs = _coded(records)
    candidates = _candidates(codes, pairs)
    largest = np.full(len(pairs), np.nan)
    for size in range(MAX_GIVEN + 1):
        sets = combinations(range(candidates.shape[1]), size)
        if tests := [np.hstack([candidates[:, list(given)], pairs]) for given in sets]:
            for batch, tables in _crosstabs(codes, np.vstack(tests)):
                np.fmax.at(largest, batch % len(pairs), _chi_squared(tables)[1])
    # With no test at all a variable is constant, so nothing speaks against independence.
    return _by_pair(records, np.nan_to_num(largest, nan=1.0))


def is_continuous(records: Records) -> bool:
    """Whether some variable is a number with many values, and every other is one too or binary."""
    many = [column for column in records.values() if _has_many_values(column)]
    return bool(many) and len(many) == sum(len(column.states) > 2 for column in records.values())


def as_matrix(records: Records) -> tuple[list[str], Floats, bool]:
    """The variables, the records that have them all, and whether those are continuous.

    A constant has no correlation, so among continuous variables it is left out.
    """
    nodes = sorted(records)
    whole = (np.array([records[node].values for node in nodes]) != ABSENT).all(axis=0)
    if not is_continuous(records):
        return nodes, _coded(records)[0].T[whole].astype(float), False
    data = np.array([_numbers(records[node]) for node in nodes]).T[whole]
    varied = np.flatnonzero((data != data[:1]).any(axis=0))
    return [nodes[column] for column in varied], data[:, varied], True


def independence_p_values(records: Records, tests: Sequence[Sequence[str]]) -> list[float]:
    """For each `(*given, a, b)`, Fisher's z test or else the chi-squared test. NaN if neither fits.

    Each test uses the records that have all its variables.
    """
    row = {node: position for position, node in enumerate(sorted(records))}
    rows = ([row[node] for node in test] for test in tests)
    if is_continuous(records):
        numbers = np.array([_numbers(records[node]) for node in row])
        return [_fisher_z(numbers[test]) for test in rows]
    codes = _coded(records)[0]
    return [_stratified(codes[test]) for test in rows]


@np.errstate(all="ignore")
def _fisher_z(values: Floats) -> float:
    values = values[:, ~np.isnan(values).any(axis=0)]
    if (freedom := values.shape[1] - len(values) - 1) <= 0:
        return np.nan
    values = (values - values.mean(axis=1, keepdims=True)).T
    given, pair = values[:, :-2], values[:, -2:]
    left = pair - given @ np.linalg.lstsq(given, pair)[0]
    return float(2 * ndtr(-abs(np.arctanh(np.corrcoef(left.T)[0, 1])) * freedom**0.5))


def _stratified(codes: Codes) -> float:
    """Counts only the strata that occur, since many variables may be given."""
    codes = codes[:, (codes != ABSENT).all(axis=0)]
    if not codes.size:
        return np.nan
    strata = np.zeros_like(codes[0])
    for given in codes[:-2]:
        strata = np.unique(strata * (given.max() + 1) + given, return_inverse=True)[1]
    ((_, table),) = _crosstabs(np.vstack([strata, codes[-2:]]), np.array([[0, 1, 2]]))
    return float(_chi_squared(table)[1][0])


def _has_many_values(column: Column) -> bool:
    return column.is_numeric and len(column.states) > MAX_NUMERIC_STATES


def _numbers(column: Column) -> Floats:
    states = column.states if column.is_numeric else range(len(column.states))
    return np.array([*states, np.nan], float)[list(column.values)]  # `ABSENT` picks the last


def _coded(records: Records) -> tuple[Codes, Codes]:
    """A row of categories for each variable in sorted order, and every pair of those rows."""
    codes = np.array([_categories(records[node]) for node in sorted(records)])
    return codes, np.column_stack(np.triu_indices(len(codes), 1))


def _by_pair(records: Records, values: Floats) -> dict[Edge, float]:
    return dict(zip(combinations(sorted(records), 2), values.tolist(), strict=True))


def _categories(column: Column) -> Codes:
    """The states, or for a number with many values the third of the records that it falls in."""
    values = np.array(column.values, dtype=np.int64)
    present = values != ABSENT
    if _has_many_values(column) and present.any():
        cuts = np.quantile(values[present], [1 / 3, 2 / 3], method="lower")
        # Where most records are at the top of a scale, a cut there would make the column constant.
        values[present] = np.searchsorted(cuts.clip(max=values.max() - 1), values[present])
    return values


def _candidates(codes: Codes, pairs: Codes) -> Codes:
    """For each pair, the other variables that are most associated with both."""
    strength = np.full((len(codes), len(codes)), np.nan)  # NaN sorts last: none is its own
    # Rounded, so that the last bits of a sum can't change the candidates, and with them the prompt.
    strength[*pairs.T] = strength[*pairs.T[::-1]] = _cramers_v(codes, pairs).round(9)
    wanted = min(CANDIDATES, len(codes) - 2)
    return np.vstack(
        [
            np.argsort(-strength[first] * strength[first + 1 :], kind="stable")[:, :wanted].copy()
            for first in range(len(codes))
        ]
    )


def _cramers_v(codes: Codes, pairs: Codes) -> Floats:
    values = np.zeros(len(pairs))
    for tests, tables in _crosstabs(codes, pairs):
        sides = [tables.any(axis=(1, other)).sum(axis=1) for other in (2, 3)]
        largest_possible = tables.sum(axis=(1, 2, 3)) * (np.minimum(*sides) - 1)
        values[tests] = np.sqrt(_chi_squared(tables)[0] / largest_possible.clip(1))
    return values


def _crosstabs(codes: Codes, tests: Codes) -> Iterator[tuple[Codes, Codes]]:
    """Batches of tests of one shape: their positions, and their counts by stratum, `a` and `b`.

    A test is a row of variables, `(*given, a, b)`. It counts the records that have them all.
    """
    shapes = (codes.max(axis=1).clip(0) + 1)[tests]
    kinds = np.ravel_multi_index(tuple(shapes.T), shapes.max(axis=0) + 1)
    for kind in np.unique(kinds):
        alike = np.flatnonzero(kinds == kind)
        shape = shapes[alike[0]]
        cells = shape.prod()
        step = max(1, _CELLS_AT_ONCE // max(cells, codes.shape[1]))
        for batch in np.split(alike, range(step, len(alike), step)):
            cell, known = np.arange(len(batch))[:, None], np.True_
            for variables, states in zip(tests[batch].T, shape, strict=True):
                values = codes[variables]
                cell, known = cell * states + values, known & (values != ABSENT)
            counts = np.bincount(cell[known], minlength=len(batch) * cells)
            yield batch, counts.reshape(len(batch), -1, *shape[-2:])


def _chi_squared(tables: Codes) -> tuple[Floats, Floats]:
    """Pearson's statistic for each table, summed over its strata, and its p-value or else NaN."""
    rows, columns = tables.sum(axis=3, keepdims=True), tables.sum(axis=2, keepdims=True)
    expected = rows * columns / rows.sum(axis=2, keepdims=True).clip(1)
    free_rows, free_columns = ((side > 0).sum(axis=(2, 3)) - 1 for side in (rows, columns))
    freedom = (free_rows.clip(0) * free_columns.clip(0)).sum(axis=1)
    statistic = ((tables - expected) ** 2 / np.where(expected > 0, expected, 1)).sum(axis=(1, 2, 3))
    return statistic, np.where(freedom > 0, chdtrc(freedom, statistic.clip(0)), np.nan)
