"""Dimensional analysis of dates and durations in an expression.

Dates are read as days and durations as seconds, so ``start + pause`` would add seconds to days. `in_common_units` walks
an expression in postfix order with a stack of terms, and tracks the time columns that give each term its unit. Where
days meet seconds, it reports the clash and converts the seconds. A test in `where` uses the converted expression. A
model's formula is refused, since a silent conversion would change the units of its parameters.
"""

from collections.abc import Mapping
from typing import NamedTuple

from jaxgd.data.tables import Column
from jaxgd.errors import InputError
from jaxgd.model.formula import FUNCTIONS, Expression, Instruction, applied

SECONDS_PER_DAY = 86_400

_DAY_INSTRUCTIONS = (Instruction(kind="number", value=float(SECONDS_PER_DAY), operands=0, start=0, end=0),)

# The ratios between days, hours, minutes and seconds. Multiplying or dividing by one of these converts a time to a unit
# of the user's choice. Any other number only scales the time, which keeps its unit.
_UNIT_RATIOS = {SECONDS_PER_DAY, 3600, 1440, 60, 24}

# The operations whose result has the unit of their operands.
_UNIT_PRESERVING = {"+", "-", "negative", "positive", "abs", "minimum", "maximum", "clip", "where"}


class _ExpressionWithUnit(NamedTuple):
    """A subexpression, with the names of the columns that give it its unit."""

    expression: Expression
    dates: tuple[str, ...] = ()
    durations: tuple[str, ...] = ()


class UnitClash(NamedTuple):
    """A column of dates and a column of durations that meet in an operation other than a product."""

    date: str
    duration: str


def in_common_units(expression: Expression, columns: Mapping[str, Column]) -> tuple[Expression, list[UnitClash]]:
    """Return the expression with its durations converted to days wherever they meet dates, and a list of those clashes.

    `columns` holds the columns of dates and durations, by the expression's names for them.

    Raises:
        InputError: where dates with a time zone meet dates that have none.
    """
    stack: list[_ExpressionWithUnit] = []
    clashes: list[UnitClash] = []
    for step in expression:
        if step.kind != "apply":
            stack.append(_leaf_term(step, columns))
            continue
        operands = [stack.pop() for _ in range(step.operands)][::-1]
        dates = tuple(name for operand in operands for name in operand.dates)
        durations = tuple(name for operand in operands for name in operand.durations)
        if step.value != "*":
            _require_one_clock(dates, columns)
            if dates and durations:
                clashes.append(UnitClash(date=dates[0], duration=durations[0]))
                operands = [_in_days(operand) for operand in operands]
                durations = ()
        combined = (*(instruction for operand in operands for instruction in operand.expression), step)
        operation = _operation_of(step)
        keeps_unit = operation in _UNIT_PRESERVING or _is_scaling(operation, operands)
        stack.append(_ExpressionWithUnit(combined, dates, durations) if keeps_unit else _ExpressionWithUnit(combined))
    return (stack[0].expression if stack else ()), clashes


def keeps_its_unit(expression: Expression) -> bool:
    """Return whether an expression has the unit of its columns: ``end - start`` has, ``24*(end - start)`` has not."""
    return all(_operation_of(step) in _UNIT_PRESERVING for step in expression if step.kind == "apply")


def _operation_of(step: Instruction) -> str:
    """Return the operator of an instruction, or the standard name of its function, which may have several."""
    return FUNCTIONS[step.value].name if step.value in FUNCTIONS else step.value


def _is_scaling(operation: str, operands: list[_ExpressionWithUnit]) -> bool:
    """Return whether an operation multiplies or divides by a number that converts no unit, as in ``2*pause``."""
    if operation not in ("*", "/"):
        return False
    factors = operands if operation == "*" else operands[1:]
    leaves = [factor.expression[0] for factor in factors if len(factor.expression) == 1]
    numbers = [leaf.value for leaf in leaves if leaf.kind == "number"]
    return bool(numbers) and _UNIT_RATIOS.isdisjoint(numbers)


def _leaf_term(step: Instruction, columns: Mapping[str, Column]) -> _ExpressionWithUnit:
    """Return the term for a number or a name."""
    if step.kind != "name" or step.value not in columns:
        return _ExpressionWithUnit((step,))
    if columns[step.value].values.dtype.kind == "M":
        return _ExpressionWithUnit((step,), dates=(step.value,))
    return _ExpressionWithUnit((step,), durations=(step.value,))


def _in_days(term: _ExpressionWithUnit) -> _ExpressionWithUnit:
    """Return a term that is in seconds divided by the seconds in a day, and any other term unchanged."""
    return _ExpressionWithUnit(applied("/", term.expression, _DAY_INSTRUCTIONS)) if term.durations else term


def _require_one_clock(dates: tuple[str, ...], columns: Mapping[str, Column]) -> None:
    """Raise `InputError` if dates with no zone meet dates with one. They could be in that zone or in UTC."""
    unzoned = [name for name in dates if not columns[name].has_zone]
    zoned = [name for name in dates if columns[name].differs_from_utc]
    if unzoned and zoned:
        raise InputError(
            "{zoned} has a time zone and {unzoned} has none, so the time between them is not known. "
            "Give both a zone, or neither: in pandas, with .dt.tz_localize.",
            code="mixed_time_zones",
            zoned=zoned[0],
            unzoned=unzoned[0],
        )
