"""Dates count in days and durations in seconds. This finds the places in an expression where the two meet."""

from collections.abc import Mapping
from typing import NamedTuple

from jaxgd.data.tables import Column
from jaxgd.errors import InputError
from jaxgd.model.formula import FUNCTIONS, Expression, Instruction, applied

SECONDS_PER_DAY = 86_400
_ONE_DAY = (Instruction("number", float(SECONDS_PER_DAY), 0, 0, 0),)
# A product with one of these converts a time to a unit of the user's own. With any other number it keeps its unit.
_CONVERSIONS = {SECONDS_PER_DAY, 3600, 1440, 60, 24}
# The result of these is in the unit of their operands.
_KEEP_THE_UNIT = {"+", "-", "negative", "positive", "abs", "minimum", "maximum", "clip", "where"}


class _Term(NamedTuple):
    """A part of an expression, with the columns that give it its unit."""

    code: Expression
    dates: tuple[str, ...] = ()
    durations: tuple[str, ...] = ()


class Meeting(NamedTuple):
    """A column of dates and one of durations that meet in any operation but a product."""

    date: str
    duration: str


def in_common_units(expression: Expression, columns: Mapping[str, Column]) -> tuple[Expression, list[Meeting]]:
    """The expression with its durations turned into days wherever they meet dates, and those meetings.

    Raises:
        InputError: where dates in a time zone meet dates that have none.
    """
    stack: list[_Term] = []
    meetings: list[Meeting] = []
    for step in expression:
        if step.kind != "apply":
            stack.append(_leaf(step, columns))
            continue
        operands = [stack.pop() for _ in range(step.operands)][::-1]
        dates = tuple(name for operand in operands for name in operand.dates)
        durations = tuple(name for operand in operands for name in operand.durations)
        if step.value != "*":
            _require_one_clock(dates, columns)
            if dates and durations:
                meetings.append(Meeting(dates[0], durations[0]))
                operands, durations = [_in_days(operand) for operand in operands], ()
        code = (*(each for operand in operands for each in operand.code), step)
        operation = FUNCTIONS[step.value][0] if step.value in FUNCTIONS else step.value
        keeps_unit = operation in _KEEP_THE_UNIT or _is_scaling(operation, operands)
        stack.append(_Term(code, dates, durations) if keeps_unit else _Term(code))
    return (stack[0].code if stack else ()), meetings


def _is_scaling(operation: str, operands: list[_Term]) -> bool:
    """Whether it multiplies or divides by a plain number that converts no unit, as in 2*pause."""
    factors = operands if operation == "*" else operands[1:] if operation == "/" else []
    numbers = [each.code[0].value for each in factors if len(each.code) == 1 and each.code[0].kind == "number"]
    return bool(numbers) and _CONVERSIONS.isdisjoint(numbers)


def _leaf(step: Instruction, columns: Mapping[str, Column]) -> _Term:
    kind = columns[step.value].values.dtype.kind if step.kind == "name" and step.value in columns else ""
    return _Term((step,), dates=(step.value,) if kind == "M" else (), durations=(step.value,) if kind == "m" else ())


def _in_days(term: _Term) -> _Term:
    return _Term(applied("/", term.code, _ONE_DAY)) if term.durations else term


def _require_one_clock(dates: tuple[str, ...], columns: Mapping[str, Column]) -> None:
    """Dates with no zone could be in the others' local time or in UTC."""
    without_zone = [name for name in dates if not columns[name].has_zone]
    local = [name for name in dates if columns[name].differs_from_utc]
    if without_zone and local:
        raise InputError(
            f"{local[0]} has a time zone and {without_zone[0]} has none, so the time between them is not known. "
            "Give both a zone, or neither: in pandas, with .dt.tz_localize."
        )


def keeps_its_unit(expression: Expression) -> bool:
    """Whether it is in the unit of its columns, as ``end - start`` is and ``24*(end - start)`` is not."""
    operations = {FUNCTIONS.get(step.value, (step.value,))[0] for step in expression if step.kind == "apply"}
    return operations <= _KEEP_THE_UNIT
