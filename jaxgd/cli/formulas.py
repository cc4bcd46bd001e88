"""Apply one set of flags to several formulas, as ``jaxgd fit FILE FORMULA FORMULA ...`` must.

The formulas may have different parameters. So a value that is given by name, as in ``--bounds b=0:``, goes only to the
formulas that have that parameter. If none has it, all of them get it, and the library reports the unknown name.
"""

import dataclasses
import fnmatch
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxgd.data.given import Given
from jaxgd.data.reading import read_source
from jaxgd.data.tables import Table
from jaxgd.errors import InputError
from jaxgd.inference.delta import require_known_names
from jaxgd.model.formula import parse
from jaxgd.options import Options

# The keyword arguments of `jaxgd.fit` or `jaxgd.fit_many`.
FitOptions = dict[str, Any]


def column_hints(formulas: Sequence[str], options: FitOptions) -> list[str]:
    """Return the names that may be columns of the file, the first formula's target first."""
    hints: list[str] = []
    for formula in map(parse, formulas):
        if not formula.target:
            hints.append("y")
        hints += formula.names
    return [*hints, *_given(None, options).hints]


def options_for_each(formulas: Sequence[str], options: FitOptions, table: Table) -> list[FitOptions]:
    """Return the options with which to fit each of the formulas."""
    if len(formulas) == 1:
        return [options]
    declared = _declared_parameters(options)
    all_parameters = [read_source(formula, Given(data=table), declared).parameters for formula in formulas]
    return [_restricted_options(options, parameters, all_parameters) for parameters in all_parameters]


def _restricted_options(
    options: FitOptions, parameters: Sequence[str], all_parameters: Sequence[Sequence[str]]
) -> FitOptions:
    """Return `options` without the names that belong to other formulas, and are not among `parameters`."""

    def applies(name: str) -> bool:
        return _matches(name, parameters) or not any(_matches(name, others) for others in all_parameters)

    def restricted(by_name: Mapping[str, object]) -> dict[str, object]:
        return {name: value for name, value in by_name.items() if applies(name)}

    options = dict(options)
    for keyword in "bounds", "fixed", "learning_rate":
        if isinstance(options.get(keyword), dict):
            options[keyword] = restricted(options[keyword]) or None
    if options.get("init"):
        options["init"] = [start for start in map(restricted, options["init"]) if start] or None
    if options.get("shared"):
        options["shared"] = list(filter(applies, options["shared"])) or None
    return options


def _matches(name_or_pattern: str, parameters: Sequence[str]) -> bool:
    return name_or_pattern in parameters or bool(fnmatch.filter(parameters, name_or_pattern))


def require_derivable(expressions: Iterable[str], formulas: Sequence[str], options: FitOptions, table: Table) -> None:
    """Raise `InputError` for an expression of ``--derive`` that suits none of the formulas.

    This catches a mistyped name before the time of a fit is spent, and so before the best formula is known.
    """
    given = _given(table, options)
    sources = [read_source(formula, given, _declared_parameters(options)) for formula in formulas]
    for expression in expressions:
        errors = []
        for source in sources:
            try:
                require_known_names(expression, source.description, source.parameters)
            except InputError as error:
                errors.append(error)
        if len(errors) == len(sources):
            raise InputError("--derive: {cause}", code="invalid_derive", cause=errors[0].message)


def _given(table: Table | None, options: FitOptions) -> Given:
    """Return `table` together with the options that name its columns."""
    field_names = {field.name for field in dataclasses.fields(Given)}
    return Given(data=table, **{keyword: value for keyword, value in options.items() if keyword in field_names})


def _declared_parameters(options: FitOptions) -> frozenset[str]:
    """Return the names that the options declare to be parameters, even if the file has such a column."""
    return Options.of(**{key: options.get(key) for key in ("init", "bounds", "fixed", "shared")}).declared
