"""The option `where`: which rows are fitted.

It is an array of flags, or a test of columns such as ``(state == 'treated') & (day >= '2024-05-01')``. A test is parsed
as a formula, into instructions in postfix order, and evaluated with NumPy in two passes:

1. Each comparison of a column with quoted text (a label, a date or a duration) is replaced by its flags.
2. What remains is arithmetic. Where a duration meets a date in it, the duration is converted to days.
"""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxgd.data.columns import ColumnReader
from jaxgd.data.inputs import missing_column
from jaxgd.data.tables import Column, Table, read_values
from jaxgd.data.time_units import in_common_units
from jaxgd.errors import InputError
from jaxgd.messages import counted
from jaxgd.model.formula import (
    COMPARISONS,
    CONSTANTS,
    Expression,
    Formula,
    Instruction,
    MissingColumn,
    evaluate,
    match_column,
    names_in,
    parse,
    variable,
)
from jaxgd.model.parameters import Shape
from jaxgd.names import suggestion
from jaxgd.option_types import Where


def select_rows(reader: ColumnReader, where: Where | None, y_shape: Shape, many: bool) -> np.ndarray | None:
    """Return flags for the rows that `where` selects, or None if there is no `where`.

    The flags have the shape of y, of one curve's y, or of the first or last axis of that. With `many` curves along the
    first axis of y, flags without that axis apply to every curve.
    """
    if where is None:
        return None
    flags = _evaluate_test(reader, parse(where, with_text=True)) if isinstance(where, str) else np.asarray(where)
    curve_shape = y_shape[1:] if many else y_shape
    if flags.dtype != bool or flags.shape not in (y_shape, curve_shape, curve_shape[-1:], curve_shape[:1]):
        raise InputError(
            '{option.where} must be a test of columns, such as "(x > 1) & (x < 5)", or True or False for each row.',
            code="where_not_a_test",
        )
    if not flags.any():
        raise InputError(
            "{option.where} leaves none of the {rows:count row} to fit.", code="where_selects_nothing", rows=flags.size
        )
    condition = f" where {where}" if isinstance(where, str) else ""
    reader.add_note(f"Fitted {int(flags.sum()):,} of {counted(flags.size, 'row')}{condition}.")
    return flags


def label_tests(reader: ColumnReader, where: Where | None, selected: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the flags of each test in `where` of the form ``run == 'B'`` that all the `selected` rows pass.

    Such a test may name one series in a table that holds several: see `series`.
    """
    if not isinstance(where, str):
        return ()
    test = parse(where, with_text=True)
    all_flags = []
    for index, step in enumerate(test.body):
        operands = test.body[index - 2 : index]
        if step.operation == "==" and _kinds(operands) in ({"name", "text"}, {"name", "number"}):
            flags = _evaluate_test(reader, dataclasses.replace(test, body=(*operands, step)))
            if flags.shape == selected.shape and flags[selected].all():
                all_flags.append(flags)
    return tuple(all_flags)


def _kinds(instructions: Sequence[Instruction]) -> set[str]:
    return {instruction.kind for instruction in instructions}


def _evaluate_test(reader: ColumnReader, test: Formula) -> np.ndarray:
    """Return the value of a test in each row: flags if every value is 0 or 1, and otherwise the numbers."""
    if test.target:
        raise InputError(
            '{option.where} cannot read "{text}". To test for equality, write ==.',
            code="where_with_assignment",
            text=test.text,
        )
    expression, text_flags = _resolve_text(reader, test)
    columns = {
        name: _column_in_where(reader, name)
        for name in names_in(expression)
        if name not in text_flags and (name not in CONSTANTS or match_column(name, reader.names))
    }
    arrays = text_flags | {name: reader.numbers(column) for name, column in columns.items()}
    expression, _ = in_common_units(expression, reader.time_columns(columns))
    values = np.asarray(evaluate(expression, arrays, np))
    return values == 1 if np.isin(values, (0, 1)).all() else values


def _resolve_text(reader: ColumnReader, test: Formula) -> tuple[Expression, dict[str, np.ndarray]]:
    """Return the test with a new variable for each comparison with text, and each such variable's 0s and 1s."""
    instructions: list[Instruction] = []
    text_flags: dict[str, np.ndarray] = {}
    for step in test.body:
        operands = instructions[-2:]
        if step.operation in COMPARISONS and _kinds(operands) == {"name", "text"}:
            name = f"`{len(text_flags)}"  # no name in a formula can hold a backtick
            text_flags[name] = _compare_with_text(reader, step.operation, *operands).astype(float)
            instructions[-2:] = variable(name)
        else:
            instructions.append(step)
    if "text" in _kinds(instructions):
        raise InputError(
            '{option.where} cannot read "{text}". Compare a column with the text, as in '
            "\"(state == 'treated') & (day >= '2024-05-01')\".",
            code="where_with_stray_text",
            text=test.text,
        )
    return tuple(instructions), text_flags


def _column_in_where(reader: ColumnReader, name: str) -> str:
    """Return the data's spelling of the column `name`. A name that is no column may be a label without its quotes."""
    column = match_column(name, reader.names)
    if column is not None:
        return column
    cause = missing_column(MissingColumn(name), reader.table, reader.names)
    if reader.table is None:
        raise InputError(cause)
    raise InputError(
        "{cause} In {option.where}, text goes in quotes, as '{name}'.",
        code="where_with_unknown_name",
        cause=cause,
        name=name,
    )


def _compare_with_text(reader: ColumnReader, comparison: str, left: Instruction, right: Instruction) -> np.ndarray:
    """Return the flags of a comparison between a column and a quoted label, date or duration, in either order."""
    is_column_first = left.kind == "name"
    name = _column_in_where(reader, left.value if is_column_first else right.value)
    text = right.value if is_column_first else left.value
    is_equality = comparison in ("==", "!=")
    compare = getattr(np, COMPARISONS[comparison])
    try:
        column = reader.column(name)
    except InputError:  # the column holds text, which can be tested only for equality
        if not is_equality:
            raise
        column = None
    if column is not None and column.values.dtype.kind in "mM":
        times, moment = _on_one_clock(column, name, text)
        return compare(times, moment) if is_column_first else compare(moment, times)
    if reader.table is None or not is_equality:
        raise InputError(
            "{name} holds numbers, so in {option.where} write {text} without quotes.",
            code="where_with_quoted_number",
            name=name,
            text=text,
        )
    return compare(_labels_including(reader.table, name, text), text)


def _labels_including(table: Table, name: str, required: str) -> np.ndarray:
    """Return a column as strings. Raise `InputError` if no row has the `required` label, which is then a typo."""
    labels = np.array(["" if label is None else str(label) for label in table.labels(name).tolist()])
    if required not in labels:
        distinct = list(dict.fromkeys(labels.tolist()))
        raise InputError(
            'No row has {name} "{label}". Its values are {labels:list}.{suggestion}',
            code="where_with_unknown_label",
            name=name,
            label=required,
            labels=distinct,
            suggestion=suggestion(required, distinct),
        )
    return labels


def _on_one_clock(column: Column, name: str, text: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the (rows,) times of a column and the (1,) time in `text`, on one clock so that they can be compared.

    A date that is written with no time zone is in the zone of the column.
    """
    moment = _parse_time(text, name, column.values.dtype.kind)
    if moment.differs_from_utc and not column.has_zone:
        raise InputError(
            '{option.where} cannot compare {name}, which has no time zone, with "{text}". Leave out the zone.',
            code="where_with_time_zone",
            name=name,
            text=text,
        )
    if column.passes_midnight and moment.values[0] < np.nanmin(column.values):
        raise InputError(
            'In {option.where}, "{text}" could be before {name} begins or after it passes midnight. For a time on the '
            "next day add 24 hours, as in '25:30:00'.",
            code="where_with_ambiguous_time",
            name=name,
            text=text,
        )
    times = column.values if moment.has_zone else column.local_values
    return times, moment.values


def _parse_time(text: str, name: str, kind: str) -> Column:
    """Return `text` as a column of one date or one duration, to match the dtype `kind` of the column `name`."""
    with contextlib.suppress(InputError):
        moment = read_values([text], "where")
        if moment.values.dtype.kind == kind:
            return moment
    raise InputError(
        '{option.where} cannot compare {name} with "{text}". It holds {contents}.',
        code="where_with_invalid_time",
        name=name,
        text=text,
        contents="dates, written as '2024-05-01'" if kind == "M" else "durations, written as '1:30:00'",
    )
