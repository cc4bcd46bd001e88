"""Matches the names in a formula to the columns of the data.

An exact spelling always wins. Failing that, spacing and Unicode form are ignored, and then letter case. Case is ignored
for a short name only if the formula would otherwise have no input, since a and b are usually parameters even where the
table has columns A and B.
"""

import re
from collections.abc import Iterable, Sequence

from jaxgd.errors import InputError
from jaxgd.model.formula.evaluation import CONSTANTS
from jaxgd.model.formula.expression import Formula, names_in
from jaxgd.model.formula.tolerances import CASELESS_FROM_LENGTH, TYPO_SIMILARITY
from jaxgd.names import fold, nearest, tidy


class MissingColumn(LookupError):
    """A name that has to be a column is not one. The caller words the error, since it knows the data's source.

    Attributes:
        name: as the formula spells it.
        is_a_guess: whether the formula uses no column at all, and this is only the name most likely to be one.
        advice: a sentence to follow the caller's, after a space.
    """

    def __init__(self, name: str, *, is_a_guess: bool = False, advice: str = "") -> None:
        super().__init__(name)
        self.name = name
        self.is_a_guess = is_a_guess
        self.advice = advice


def match_column(name: str, available: Iterable[str], caseless: bool = True) -> str | None:
    """Return the column that `name` means: the exact one, or else the only one that differs just in spacing or case.

    Raises:
        InputError: if several match equally well.
    """
    available = list(dict.fromkeys(available))
    if name in available:
        return name
    for normalise in (tidy, fold) if caseless else (tidy,):
        matches = [column for column in available if normalise(column) == normalise(name)]
        if len(matches) > 1:
            raise InputError(
                '"{name}" could be the column {columns:list}. Spell it exactly as one is.',
                code="ambiguous_column",
                name=name,
                columns=[repr(column) for column in matches],
            )
        if matches:
            return matches[0]
    return None


def columns_named(
    formula: Formula, names: Sequence[str], available: Sequence[str], taken: Sequence[str]
) -> dict[str, str]:
    """Return the data's spelling of each of the formula's `names` that is a column.

    A column that is `taken` for another purpose matches only its exact name.

    Raises:
        MissingColumn: if a name on the left side or in backticks is no column.
    """
    target_names = names_in(formula.target)
    body_names = names_in(formula.body)
    columns = {name: name for name in names if name in available}

    def unused_columns() -> list[str]:
        return [column for column in available if column not in taken and column not in columns.values()]

    for name in names:
        if name in columns or name in CONSTANTS:
            continue
        is_required = name in target_names or name in formula.quoted
        if column := match_column(name, unused_columns(), caseless=is_required or len(name) >= CASELESS_FROM_LENGTH):
            columns[name] = column
        elif is_required:
            raise MissingColumn(name)

    if columns.keys().isdisjoint(body_names):
        candidates = [name for name in body_names if name in names]
        for name, column in _matches_in_any_case(candidates, unused_columns()).items():
            if column not in columns.values():
                columns[name] = column
    return columns


def _matches_in_any_case(names: list[str], unused: list[str]) -> dict[str, str]:
    """Return the column for a short name, as ``a*x + b`` needs on a column X. Columns A and B beside it stay out."""
    matches = {name: column for name in names if (column := match_column(name, unused))}
    if len(matches) <= 1:
        return matches
    usual_inputs = {name: column for name, column in matches.items() if re.fullmatch(r"[xtz]\d?", fold(name))}
    if not usual_inputs:
        raise InputError(
            "The formula's {names:list} differ only in case from the columns {columns:list}, so it is "
            "not clear which are parameters. Spell the columns exactly as the data does.",
            code="ambiguous_letter_case",
            names=list(matches),
            columns=list(matches.values()),
        )
    return usual_inputs


def similar_column(name: str, unused: Sequence[str]) -> str | None:
    """Return an unused column that is spelled as `name` with a unit after it, or almost as `name`."""
    with_unit = (column for column in unused if re.fullmatch(rf"{re.escape(fold(name))} ?[(\[/].*", fold(column)))
    return next(with_unit, None) or nearest(name, unused, TYPO_SIMILARITY)


def likeliest_input(names: Sequence[str], unused: Sequence[str]) -> str:
    """Return the one of `names` that was most likely meant as a column, for a formula in which none is."""
    misspelled = [name for name in names if similar_column(name, unused)]
    customary = [name for name in names if name in ("x", "t")]
    longest = sorted(names, key=len)[-1:]
    return [*misspelled, *customary, *longest, "x"][0]
