"""Decides which of a formula's names are columns and which are parameters, and finds its terms and peaks."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax.numpy as jnp

from jaxgd.errors import InputError
from jaxgd.messages import listed
from jaxgd.model.formula.evaluation import CONSTANTS, evaluate
from jaxgd.model.formula.line_shapes import POSITIVE, SHAPES, height_and_fwhm
from jaxgd.model.formula.parser import (
    SIGNS,
    Expression,
    Formula,
    Instruction,
    applied,
    names_in,
    operands_of,
    signed_terms,
    variable,
)
from jaxgd.names import fold, nearest, tidy

# Shorter names are usually parameters, and must not be captured by unrelated columns such as A and B.
CASELESS_FROM = 3
# How alike a parameter and an unused column must be spelled to suspect a slip.
NEAR_MISS = 0.75
# Each parameter adds a column of derivatives to compile. This many hold 40 peaks of four, and a baseline.
MAX_PARAMETERS = 200
# R's terms double with each factor, and a message with more would not be read.
MOST_TERMS_SHOWN = 32


class MissingColumn(LookupError):
    """A name that has to be a column is not one. The table can word that better, since it knows its source."""

    def __init__(self, *args: str, advice: str = "") -> None:
        super().__init__(*args)
        self.advice = advice  # a sentence to follow the table's


@dataclasses.dataclass(frozen=True, eq=False)
class Binding:
    formula: Formula
    body: Expression  # with the coefficients written out, if the formula left them implicit
    columns: dict[str, str]  # from each name that is a column to the data's spelling of it
    inputs: tuple[str, ...]  # the names on the right side that are columns
    parameters: tuple[str, ...]
    doubts: tuple[str, ...]
    terms: dict[str, Expression]  # by label. They sum to the body

    @functools.cached_property
    def natural_bounds(self) -> dict[str, tuple[float, float | None]]:
        """Of the parameters that are a line shape's width, rate or fraction."""
        bounds: dict[str, Any] = dict.fromkeys(_standing_as(self.body, POSITIVE), (0.0, None))
        bounds |= dict.fromkeys(_standing_as(self.body, ["fraction"]), (0.0, 1.0))
        return {name: bounds[name] for name in self.parameters if name in bounds}

    @functools.cached_property
    def peaks(self) -> dict[str, Callable[[Mapping[str, Any]], tuple[Any, Any]]]:
        """For each line shape that is the same in every row, its height and FWHM as a function of the parameters."""
        inputs = set(self.inputs)
        calls = [
            (call, factor)
            for call, factor in _shape_calls(self.body, inputs)
            if all(inputs.isdisjoint(names_in(argument)) for argument in operands_of(call)[1:])
        ]
        labels = _labels(self.formula, [("", call) for call, _ in calls])
        return {label: functools.partial(_measure, *pair) for label, pair in zip(labels, calls, strict=True)}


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
    formula: Formula,
    available: tuple[str, ...],
    declared: frozenset[str],
    taken: tuple[str, ...] = (),
    *,
    saved: bool = False,
) -> Binding:
    """`declared` names are parameters whatever the columns are. `taken` columns serve only a name that is exact."""
    target, body = names_in(formula.target), names_in(formula.body)
    if (
        declared
        and _all_columns(body, available)
        and (declared.issuperset(set(body) - set(CONSTANTS)) or _is_sum_of_terms(formula))
    ):
        declared = frozenset()  # y ~ x with a start for the coefficient named x
    # A column of errors called sigma is not the width in gaussian(x, area, center, sigma).
    declared = declared.union(formula.own, set(taken) & set(_standing_as(formula.body, POSITIVE)))
    columns = _columns(
        formula, available, [name for name in formula.names if name not in declared or name in target], taken
    )
    inputs = tuple(name for name in body if name in columns and name not in declared)
    parameters = tuple(name for name in body if name not in inputs and (name not in CONSTANTS or name in declared))
    unused = [column for column in available if column not in columns.values() and column not in taken]
    if not inputs:
        raise MissingColumn(_likeliest_column(parameters, unused), "no column")
    if (count := len(parameters) or len(signed_terms(formula.body))) > MAX_PARAMETERS and not saved:
        raise InputError(
            f"The formula has {count:,} parameters, and the limit is {MAX_PARAMETERS}. Use a function of an array."
        )
    if not parameters:
        return _linear_model(formula, columns)
    unknown = [name for name in parameters if name not in declared]
    _refuse_euler(formula.body, unknown, inputs)
    if (words := [name for name in unknown if len(name) > 1]) and _lacks_a_column(formula, inputs):
        raise MissingColumn(words[0], advice=f" To fit {words[0]} as a parameter, name it in init.")
    doubts = tuple(
        f'"{name}" is fitted as a parameter, but the data has an unused column "{column}". '
        f"If that is what you meant, correct the spelling. If not, name {name} in init."
        for name in unknown
        if len(name) >= CASELESS_FROM and (column := _near_miss(name, unused))
    )
    return Binding(formula, formula.body, columns, inputs, parameters, doubts, _terms(formula))


def _columns(formula: Formula, available: tuple[str, ...], names: list[str], taken: tuple[str, ...]) -> dict[str, str]:
    """The data's spelling of each of `names` that is a column."""
    target, body = names_in(formula.target), names_in(formula.body)
    columns = {name: name for name in names if name in available}
    free = [column for column in available if column not in taken]
    for name in (name for name in names if name not in columns and name not in CONSTANTS):
        required = name in target or name in formula.quoted
        unused = [column for column in free if column not in columns.values()]
        if found := match_column(name, unused, required or len(name) >= CASELESS_FROM):
            columns[name] = found
        elif required:
            raise MissingColumn(name)
    if not any(name in columns for name in body):
        _match_one_short_name(body, names, columns, free)
    return columns


def _terms(formula: Formula) -> dict[str, Expression]:
    terms = signed_terms(formula.body)
    labels = _labels(formula, [("-" if sign < 0 else "", term) for sign, term in terms])
    return {
        label: applied("negative", term) if sign < 0 else term
        for label, (sign, term) in zip(labels, terms, strict=True)
    }


def _labels(formula: Formula, parts: list[tuple[str, Expression]]) -> list[str]:
    """Each part's text after its prefix. Repeats are numbered as their own parameters are, or else by place."""
    texts = [prefix + formula.source(part) for prefix, part in parts]
    numbers = [max(formula.own.get(step.value, 0) for step in part) for _, part in parts]
    pairs = list(zip(texts, numbers, strict=True))
    return [
        text if texts.count(text) == 1 else f"{text} #{number if pairs.count((text, number)) == 1 else place}"
        for place, (text, number) in enumerate(pairs, 1)
    ]


def _standing_as(body: Expression, roles: Iterable[str]) -> list[str]:
    """The names that are, by themselves, one of these arguments of a line shape."""
    return [
        argument[0].value
        for end, step in enumerate(body, 1)
        if step.operation in SHAPES
        for role, argument in zip(SHAPES[step.value].arguments, operands_of(body[:end])[1:], strict=True)
        if role in roles and argument[-1].kind == "name"
    ]


def _shape_calls(body: Expression, inputs: set[str]) -> Iterator[tuple[Expression, Expression]]:
    """Each call of a line shape, and the factor in front of it, as far out as that is free of columns."""
    one = (Instruction("number", 1.0, 0, 0, 0),)
    pending: list[tuple[Expression, Expression]] = [(body, one)]
    while pending:
        part, factor = pending.pop()
        operation, operands = part[-1].operation, operands_of(part)
        if operation in SIGNS:
            factors = [factor if sign > 0 else applied("negative", factor) for sign in SIGNS[operation]]
        elif operation in ("*", "/") and inputs.isdisjoint(names_in(operands[1])):
            factors = [applied(operation, factor, operands[1]), one]
        elif operation == "*" and inputs.isdisjoint(names_in(operands[0])):
            factors = [one, applied("*", factor, operands[0])]
        else:
            factors = [one] * len(operands)
        if operation in SHAPES:
            yield part, factor
        pending += reversed(list(zip(operands, factors, strict=True)))


def _measure(call: Expression, factor: Expression, values: Mapping[str, Any]) -> tuple[Any, Any]:
    height, fwhm = height_and_fwhm(call[-1].value, *(evaluate(part, values, jnp) for part in operands_of(call)[1:]))
    return evaluate(factor, values, jnp) * height, fwhm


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


def _refuse_euler(body: Expression, unknown: list[str], inputs: tuple[str, ...]) -> None:
    """A fitted e would absorb the rate beside it. E is often an energy, so it counts only with data in its exponent."""
    for end, step in enumerate(body, 1):
        if step.operation in ("**", "pow", "power"):
            base, exponent = operands_of(body[:end])
            name = base[-1].value
            if name in unknown and (name == "e" or (name == "E" and set(inputs) & set(names_in(exponent)))):
                raise InputError(
                    f"In a formula {name} is a parameter, not 2.718. Write exp(...) for {name}^(...). "
                    f"To fit {name}, name it in init or give it another name."
                )


def _is_term(sign: int, term: Expression) -> bool:
    """Whether R would read it as we do: a column, or a function of columns."""
    return sign > 0 and bool(names_in(term)) and (term[-1].kind == "name" or term[-1].operation.isidentifier())


def _is_sum_of_terms(formula: Formula) -> bool:
    return all(itertools.starmap(_is_term, signed_terms(formula.body)))


def _lacks_a_column(formula: Formula, inputs: tuple[str, ...]) -> bool:
    """Whether the formula would be R's, if its other names were columns too, as in ``y ~ x + log(year) - 1``."""

    def reads_as_r(sign: int, term: Expression) -> bool:
        known = [name in inputs for name in names_in(term) if name not in CONSTANTS]
        if all(known):
            return _is_term(sign, term) or all(step.operation == "*" or step.kind == "name" for step in term)
        return _is_term(sign, term) and (not any(known) or (term[-1].operation == "I" and len(terms) > 1))

    terms = [(sign, term) for sign, term in signed_terms(formula.body) if names_in(term)]
    return all(itertools.starmap(reads_as_r, terms))


def _linear_model(formula: Formula, columns: dict[str, str]) -> Binding:
    """``y ~ x1 + log(x2)``: a coefficient named after each term, and an intercept."""
    if not _is_sum_of_terms(formula):
        raise InputError(
            f'"{formula.source(formula.body)}" has no parameter, and is not a plain sum of columns, so R and '
            f"arithmetic would read it differently. Write the coefficients out{_as_r_reads(formula, columns)}. "
            "For arithmetic on columns, put it inside I(), as in I(x^2)."
        )
    named = {term[0].value if len(term) == 1 else formula.source(term): term for _, term in signed_terms(formula.body)}
    if "intercept" in named:
        raise InputError('A column named "intercept" clashes with the constant term. Write the coefficients out.')
    terms = {name: applied("*", variable(coefficient(name)), term) for name, term in named.items()}
    intercept = variable(coefficient("intercept"))
    body = functools.reduce(functools.partial(applied, "+"), terms.values(), intercept)
    inputs = tuple(name for name in names_in(formula.body) if name in columns)
    return Binding(formula, body, columns, inputs, (*named, "intercept"), (), terms | {"intercept": intercept})


def coefficient(name: str) -> str:
    """A coefficient shares its name with a column, so inside the expression it carries a mark that no name can have."""
    return f"`{name}"


def _as_r_reads(formula: Formula, columns: dict[str, str]) -> str:
    """A clause with the explicit formula that R would fit, or nothing if R would refuse it."""
    switches = [sign * (term[0].value or -1) for sign, term in signed_terms(formula.body) if _is_switch(term)]
    try:
        terms = sorted(_r_terms(formula, formula.body, outermost=True), key=len)
    except ValueError:
        return ""
    prefix = "coefficient" if any(re.fullmatch(r"b\d+", name) for name in columns) else "b"
    products = ["*".join([f"{prefix}{number}", *term]) for number, term in enumerate(terms, 1)]
    written = " + ".join(products if switches[-1:] == [-1] else [f"{prefix}0", *products])
    left = f"{formula.source(formula.target)} ~ " if formula.target else ""
    return f': R reads it as "{left}{written}"' if terms else ""


def _is_switch(term: Expression) -> bool:
    """Whether it is the 0 or 1 with which R drops or keeps the intercept."""
    return term[-1].kind == "number" and term[-1].value in (0, 1)


def _r_terms(formula: Formula, expression: Expression, outermost: bool = False) -> list[tuple[str, ...]]:
    """R's terms, each as its factors: a minus removes, a product or a power crosses, and a quotient nests."""

    def merged(*groups: Iterable[tuple[str, ...]]) -> list[tuple[str, ...]]:
        terms = list(
            dict.fromkeys(
                tuple(sorted(set(t), key=formula.source(formula.body).find)) for t in itertools.chain(*groups)
            )
        )
        if len(terms) > MOST_TERMS_SHOWN:
            raise ValueError
        return terms

    def crossed(left: list[tuple[str, ...]], right: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
        return merged(left, right, (one + other for one in left for other in right))

    operation, operands = expression[-1].operation, operands_of(expression)
    if operation in SIGNS:
        total: list[tuple[str, ...]] = []
        for sign, term in signed_terms(expression):
            terms = [] if outermost and _is_switch(term) else _r_terms(formula, term)
            total = merged(total, terms) if sign > 0 else [kept for kept in total if kept not in terms]
        return total
    if _is_term(1, expression):
        return [(formula.source(expression),)]
    if operation == "**" and operands[1][-1].kind == "number" and operands[1][-1].value in range(1, MOST_TERMS_SHOWN):
        return functools.reduce(crossed, [_r_terms(formula, operands[0])] * int(operands[1][-1].value))
    if operation not in ("*", "/") or len(expression) > 4 * MOST_TERMS_SHOWN:
        raise ValueError
    left, right = (_r_terms(formula, operand) for operand in operands)
    return crossed(left, right) if operation == "*" else merged(left, (sum(left, ()) + term for term in right))
