"""Decides which of a formula's names are columns and which are parameters."""

import dataclasses
import functools
import re
from collections.abc import Iterable

from jaxgd.errors import InputError, fold, listed, nearest, tidy
from jaxgd.model.formula import Expression, Formula, Instruction, names_in
from jaxgd.model.operations import CONSTANTS

# Shorter names are usually parameters, and must not be captured by unrelated columns such as A and B.
CASELESS_FROM = 3
# How alike a parameter and an unused column must be spelled to suspect a slip.
NEAR_MISS = 0.75


class MissingColumn(LookupError):
    """A name that has to be a column is not one. The table can word that better, since it knows its source."""


@dataclasses.dataclass(frozen=True, eq=False)
class Binding:
    formula: Formula
    body: Expression  # with the coefficients written out, if the formula left them implicit
    columns: dict[str, str]  # from each name that is a column to the data's spelling of it
    inputs: tuple[str, ...]  # the names on the right side that are columns
    parameters: tuple[str, ...]
    doubts: tuple[str, ...]


def match_column(name: str, available: Iterable[str], caseless: bool = True) -> str | None:
    """The column that `name` means: the exact one, or else the only one that differs just in spacing or case."""
    available = list(dict.fromkeys(available))
    if name in available:
        return name
    for form in (tidy, fold) if caseless else (tidy,):
        matches = [column for column in available if form(column) == form(name)]
        if len(matches) > 1:
            raise InputError(f'"{name}" could be the column {listed(map(repr, matches))}. Spell it exactly as one is.')
        if matches:
            return matches[0]
    return None


@functools.lru_cache(maxsize=256)
def bind(
    formula: Formula, available: tuple[str, ...], declared: frozenset[str], taken: tuple[str, ...] = ()
) -> Binding:
    """`declared` names are parameters whatever the columns are. `taken` columns serve only a name that is exact."""
    target, body = names_in(formula.target), names_in(formula.body)
    open_names = [name for name in formula.names if name not in declared or name in target]
    columns = {name: name for name in open_names if name in available}

    def match_loosely(caseless: Iterable[str]) -> None:
        caseless = set(caseless)
        for name in open_names:
            unused = [column for column in available if column not in columns.values() and column not in taken]
            if (
                name not in columns
                and name not in CONSTANTS
                and (found := match_column(name, unused, name in caseless))
            ):
                columns[name] = found

    match_loosely([*target, *formula.quoted, *(name for name in body if len(name) >= CASELESS_FROM)])
    if not any(name in columns for name in body):
        _match_one_short_name(body, open_names, columns, [c for c in available if c not in taken])
    for name in open_names:
        if name not in columns and name not in CONSTANTS and (name in target or name in formula.quoted):
            raise MissingColumn(name)

    inputs = tuple(name for name in body if name in columns and name not in declared)
    parameters = tuple(name for name in body if name not in inputs and (name not in CONSTANTS or name in declared))
    unused = [column for column in available if column not in columns.values() and column not in taken]
    if not inputs:
        if declared and _all_columns(body, available):  # y ~ x with a start for the coefficient named x
            return bind(formula, available, frozenset(), taken)
        raise MissingColumn(_likeliest_column(parameters, unused), "no column")
    if not parameters or (declared and _all_columns(body, available) and _is_sum_of_terms(formula)):
        return _linear_model(formula, columns) if not parameters else bind(formula, available, frozenset(), taken)
    doubts = tuple(
        f'"{name}" is fitted as a parameter, but the data has an unused column "{column}". '
        f"If that is what you meant, correct the spelling. If not, name {name} in init."
        for name in parameters
        if name not in declared and len(name) >= CASELESS_FROM and (column := _near_miss(name, unused))
    )
    return Binding(formula, formula.body, columns, inputs, parameters, doubts)


def _match_one_short_name(body: tuple[str, ...], names: list[str], columns: dict[str, str], free: list[str]) -> None:
    """Ignore case for short names too, as `a*x + b` on a column X needs. Columns A and B beside it stay out."""
    unused = [column for column in free if column not in columns.values()]
    found = {name: column for name in body if name in names and (column := match_column(name, unused))}
    if len(found) > 1:
        found = {name: column for name, column in found.items() if re.fullmatch(r"[xtz]\d?", fold(name))} or found
    if len(found) > 1 and not all(re.fullmatch(r"[xtz]\d?", fold(name)) for name in found):
        raise InputError(
            f"The formula's {listed(found)} differ only in case from the columns {listed(found.values())}, so it is "
            "not clear which are parameters. Spell the columns exactly as the data does."
        )
    for name, column in found.items():
        if column not in columns.values():
            columns[name] = column


def _all_columns(names: Iterable[str], available: tuple[str, ...]) -> bool:
    return all(name in CONSTANTS or name in available for name in names)


def _near_miss(name: str, unused: list[str]) -> str | None:
    """An unused column that is spelled almost as `name`, or as `name` with a unit after it."""
    with_unit = (column for column in unused if re.fullmatch(rf"{re.escape(fold(name))} ?[(\[/].*", fold(column)))
    return next(with_unit, None) or nearest(name, unused, NEAR_MISS)


def _likeliest_column(names: tuple[str, ...], unused: list[str]) -> str:
    close = [name for name in names if _near_miss(name, unused)]
    return (close or [name for name in names if name in ("x", "t")] or sorted(names, key=len)[-1:] or ["x"])[0]


def _terms(body: Expression) -> list[Expression]:
    """The operands of the outermost sum."""
    starts: list[int] = []  # where the instructions of each value on the stack begin
    begins = []
    for index, step in enumerate(body):
        starts[len(starts) - step.operands :] = [starts[-step.operands] if step.operands else index]
        begins.append(starts[-1])
    terms, end = [], len(body)
    while body[end - 1][:2] == ("apply", "+"):
        terms.append(body[begins[end - 2] : end - 1])
        end = begins[end - 2]
    return [body[:end], *reversed(terms)]


def _is_term(term: Expression) -> bool:
    """Whether R would read it as we do: a column, or a function of columns."""
    return (
        bool(names_in(term))
        and (term[-1].kind == "name" or term[-1].value.isidentifier())
        and term[-1].value != "negative"
    )


def _is_sum_of_terms(formula: Formula) -> bool:
    return all(map(_is_term, _terms(formula.body)))


def _linear_model(formula: Formula, columns: dict[str, str]) -> Binding:
    """``y ~ x1 + log(x2)``: a coefficient named after each term, and an intercept."""
    terms = _terms(formula.body)
    if not all(map(_is_term, terms)):
        raise InputError(
            f'"{formula.source(formula.body)}" has no parameter, and is not a plain sum of columns, so R and '
            f"arithmetic would read it differently. Write the coefficients out, as in {_explicit(formula, terms)}"
        )
    named = {term[0].value if len(term) == 1 else formula.source(term): term for term in terms}
    if "intercept" in named:
        raise InputError('A column named "intercept" clashes with the constant term. Write the coefficients out.')

    def instruction(kind: str, value: str, operands: int = 0) -> Instruction:
        return Instruction(kind, value, operands, 0, 0)

    # A coefficient shares its name with a column, so inside the expression it carries a mark that no name can have.
    body = [instruction("name", coefficient("intercept"))]
    for name, term in named.items():
        body += [
            instruction("name", coefficient(name)),
            *term,
            instruction("apply", "*", 2),
            instruction("apply", "+", 2),
        ]
    inputs = tuple(name for name in names_in(formula.body) if name in columns)
    return Binding(formula, tuple(body), columns, inputs, (*named, "intercept"), ())


def coefficient(name: str) -> str:
    return f"`{name}"


def _explicit(formula: Formula, terms: list[Expression]) -> str:
    """The formula that was probably meant."""
    left = f"{formula.source(formula.target)} ~ " if formula.target else ""
    parts: list[str] = []
    through_zero = False
    for term in terms:
        if term[-1].value == "-" and term[-2][:2] == ("number", 1.0):
            through_zero, pieces = True, _terms(term[:-2])
        else:
            through_zero, pieces = through_zero or term[-1][:2] == ("number", 0.0), [term]
        for piece in filter(names_in, pieces):
            if len(piece) == 3 and piece[-1].value == "*" and len(names_in(piece)) == 2:
                parts += [formula.source(piece[:1]), formula.source(piece[1:2])]
            parts.append(f"({formula.source(piece)})" if piece[-1].value in "+-" else formula.source(piece))
    written = [f"b{index}*{part}" for index, part in enumerate(dict.fromkeys(parts), 1)]
    return f'"{left}{" + ".join(written if through_zero else ["b0", *written])}".'
