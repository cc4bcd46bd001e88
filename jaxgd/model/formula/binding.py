"""Decides which of a formula's names are columns of the data, and which are parameters.

A name is a column if the data has one that matches it, and otherwise a parameter. The user can overrule that by
*declaring* a parameter: by giving it a start, a bound or a fixed value. A formula with no parameter at all is a linear
model as in R. Since any typo would silently become a parameter, the likely slips are refused or warned about.
"""

import dataclasses
import functools
from collections.abc import Collection, Sequence

from jaxgd.errors import InputError
from jaxgd.messages import Message
from jaxgd.model.formula import r_style
from jaxgd.model.formula.columns import MissingColumn, columns_named, likeliest_input, similar_column
from jaxgd.model.formula.components import PeakMeasure, labelled_peaks, labelled_terms, names_passed_as
from jaxgd.model.formula.evaluation import CONSTANTS
from jaxgd.model.formula.expression import Expression, Formula, applied, calls_in, names_in, signed_terms
from jaxgd.model.formula.line_shapes import FRACTIONS, POSITIVE
from jaxgd.model.formula.tolerances import CASELESS_FROM_LENGTH, MAX_PARAMETERS


@dataclasses.dataclass(frozen=True, eq=False)
class Binding:
    """A formula whose names have been sorted into columns and parameters."""

    formula: Formula
    body: Expression  # the right side, with the coefficients written out if the formula left them implicit
    columns: dict[str, str]  # from each name that is a column, on either side, to the data's spelling of it
    inputs: tuple[str, ...]  # the names on the right side that are columns
    parameters: tuple[str, ...]
    doubts: tuple[Message, ...]  # warnings about parameters that may be misspelled columns
    terms: dict[str, Expression]  # by label. They add up to the body

    @functools.cached_property
    def natural_bounds(self) -> dict[str, tuple[float, float | None]]:
        """The lower and upper bound of each parameter that is a line shape's width, rate or fraction."""
        bounds: dict[str, tuple[float, float | None]] = {}
        bounds |= dict.fromkeys(names_passed_as(self.body, POSITIVE), (0.0, None))
        bounds |= dict.fromkeys(names_passed_as(self.body, FRACTIONS), (0.0, 1.0))
        return {name: bounds[name] for name in self.parameters if name in bounds}

    @functools.cached_property
    def peaks(self) -> dict[str, PeakMeasure]:
        """For each line shape that is the same in every row, its height and FWHM as a function of the parameters."""
        return labelled_peaks(self.formula, self.body, self.inputs)


@functools.lru_cache(maxsize=256)
def bind(
    formula: Formula,
    available: tuple[str, ...],
    declared: frozenset[str],
    taken: tuple[str, ...] = (),
    *,
    saved: bool = False,
) -> Binding:
    """Return the `Binding` of a formula to the `available` columns.

    Args:
        declared: the names that are parameters, whatever the columns are.
        taken: the columns that other options use. They match only a name that is spelled exactly as they are.
        saved: whether it comes from a saved fit, so that the limit on the number of parameters does not apply.

    Raises:
        MissingColumn: if a name has to be a column, and is not one.
        InputError: if the formula could be read in two ways, or has too many parameters.
    """
    declared = _certain_parameters(formula, available, declared, taken)
    target_names = names_in(formula.target)
    body_names = names_in(formula.body)
    possible_columns = [name for name in formula.names if name not in declared or name in target_names]
    columns = columns_named(formula, possible_columns, available, taken)
    inputs = tuple(name for name in body_names if name in columns and name not in declared)
    parameters = tuple(
        name for name in body_names if name not in inputs and (name not in CONSTANTS or name in declared)
    )
    unused = [column for column in available if column not in columns.values() and column not in taken]

    if not inputs:
        raise MissingColumn(likeliest_input(parameters, unused), is_a_guess=True)
    if not saved:
        _require_few_parameters(len(parameters) or len(signed_terms(formula.body)))
    if not parameters:
        return _with_implicit_coefficients(formula, columns)
    undeclared = [name for name in parameters if name not in declared]
    _refuse_euler_number(formula.body, undeclared, inputs)
    _refuse_missing_r_column(formula, undeclared, inputs)
    return Binding(
        formula=formula,
        body=formula.body,
        columns=columns,
        inputs=inputs,
        parameters=parameters,
        doubts=_typo_warnings(undeclared, unused),
        terms=labelled_terms(formula),
    )


def _certain_parameters(
    formula: Formula, available: Collection[str], declared: frozenset[str], taken: Collection[str]
) -> frozenset[str]:
    """Return the names that are parameters even if a column matches them."""
    if declared and _declares_implicit_coefficients(formula, available, declared):
        declared = frozenset()
    # A column of errors called sigma is not the width in gaussian(x, area, center, sigma).
    widths = set(taken).intersection(names_passed_as(formula.body, POSITIVE))
    return declared.union(formula.shape_parameters, widths)


def _declares_implicit_coefficients(formula: Formula, available: Collection[str], declared: frozenset[str]) -> bool:
    """Return whether the `declared` names are those of R's coefficients, as for ``y ~ x`` with a start for x."""
    names = set(names_in(formula.body)) - set(CONSTANTS)
    return names.issubset(available) and (names <= declared or r_style.is_plain_sum(formula))


def _with_implicit_coefficients(formula: Formula, columns: dict[str, str]) -> Binding:
    """Return the binding of ``y ~ x1 + log(x2)``, with a coefficient named after each term, and an intercept."""
    terms = r_style.terms_with_coefficients(formula, columns)
    *products, intercept = terms.values()
    return Binding(
        formula=formula,
        body=functools.reduce(functools.partial(applied, "+"), products, intercept),
        columns=columns,
        inputs=tuple(name for name in names_in(formula.body) if name in columns),
        parameters=tuple(terms),
        doubts=(),
        terms=terms,
    )


def _require_few_parameters(count: int) -> None:
    if count > MAX_PARAMETERS:
        raise InputError(
            "The formula has {count:,} parameters, and the limit is {limit}. Use a function of an array.",
            code="too_many_parameters",
            count=count,
            limit=MAX_PARAMETERS,
        )


def _refuse_euler_number(body: Expression, undeclared: Collection[str], inputs: Collection[str]) -> None:
    """Raise `InputError` for a power of e, since a fitted e would absorb the rate beside it.

    E is often an energy, so it counts only with data in its exponent.
    """
    for _, (base, exponent) in calls_in(body, lambda operation: operation in ("**", "pow", "power")):
        name = base[-1].value
        has_data_in_exponent = any(used in inputs for used in names_in(exponent))
        if name in undeclared and (name == "e" or (name == "E" and has_data_in_exponent)):
            raise InputError(
                "In a formula {name} is a parameter, not 2.718. Write exp(...) for {name}^(...). "
                "To fit {name}, name it in {option.init} or give it another name.",
                code="euler_number_as_parameter",
                name=name,
            )


def _refuse_missing_r_column(formula: Formula, undeclared: Sequence[str], inputs: Collection[str]) -> None:
    """Raise `MissingColumn` if the formula looks like one of R's, in which a word was meant as a column."""
    words = [name for name in undeclared if len(name) > 1]
    if words and r_style.would_be_r_style(formula, inputs):
        advice = Message(" To fit {name} as a parameter, name it in {option.init}.", name=words[0])
        raise MissingColumn(words[0], advice=advice)


def _typo_warnings(undeclared: Sequence[str], unused: Sequence[str]) -> tuple[Message, ...]:
    """Return a warning for each parameter that is spelled almost as an unused column is."""
    return tuple(
        Message(
            '"{name}" is fitted as a parameter, but the data has an unused column "{column}". '
            "If that is what you meant, correct the spelling. If not, name {name} in {option.init}.",
            code="parameter_resembles_column",
            name=name,
            column=column,
        )
        for name in undeclared
        if len(name) >= CASELESS_FROM_LENGTH and (column := similar_column(name, unused))
    )
