"""Linear models written as in R, such as ``y ~ x1 + log(x2)``, where the coefficients are left implicit.

A formula with no parameter is read that way, but only if it is a plain sum of terms. In R's notation, which is that of
Wilkinson and Rogers (1973), the operators *, /, ^ and - combine terms and do no arithmetic. A formula that uses them
could mean two things. It is refused, and the message writes out what R would fit.
"""

import functools
import itertools
import re
from collections.abc import Collection, Iterable

from jaxgd.errors import InputError
from jaxgd.messages import Message
from jaxgd.model.formula.evaluation import CONSTANTS
from jaxgd.model.formula.expression import (
    SIGNS,
    Expression,
    Formula,
    applied,
    names_in,
    operands_of,
    signed_terms,
    variable,
)
from jaxgd.model.formula.tolerances import MAX_R_PRODUCT_LENGTH, MAX_R_TERMS

INTERCEPT = "intercept"

# One of R's terms, as the text of each of its factors.
_RTerm = tuple[str, ...]


def coefficient(name: str) -> str:
    """Return how an expression refers to the coefficient of the term `name`.

    The coefficient has the same name as its column, so it carries a mark that no name in a formula can have.
    """
    return f"`{name}"


def terms_with_coefficients(formula: Formula, columns: Collection[str]) -> dict[str, Expression]:
    """Return each term times its coefficient, by the coefficient's name, and last the intercept.

    Raises:
        InputError: unless the formula is a plain sum of the `columns` and of functions of them.
    """
    if not is_plain_sum(formula):
        raise InputError(
            '"{body}" has no parameter, and is not a plain sum of columns, so R and '
            "arithmetic would read it differently. Write the coefficients out{r_reading}. "
            "For arithmetic on columns, put it inside I(), as in I(x^2).",
            code="ambiguous_r_formula",
            body=formula.source(formula.body),
            r_reading=_r_reading(formula, columns),
        )
    terms = {term[0].value if len(term) == 1 else formula.source(term): term for _, term in signed_terms(formula.body)}
    if INTERCEPT in terms:
        raise InputError(
            'A column named "intercept" clashes with the constant term. Write the coefficients out.',
            code="column_named_intercept",
        )
    products = {name: applied("*", variable(coefficient(name)), term) for name, term in terms.items()}
    return products | {INTERCEPT: variable(coefficient(INTERCEPT))}


def is_plain_sum(formula: Formula) -> bool:
    """Return whether the right side only adds up names and function calls."""
    return all(itertools.starmap(_is_plain_term, signed_terms(formula.body)))


def _is_plain_term(sign: int, term: Expression) -> bool:
    """Return whether R and arithmetic read a term alike: it is added, and is a name or a function of names."""
    is_name_or_call = term[-1].kind == "name" or term[-1].operation.isidentifier()
    return sign > 0 and bool(names_in(term)) and is_name_or_call


def would_be_r_style(formula: Formula, inputs: Collection[str]) -> bool:
    """Return whether the formula would be one of R's if all its names were columns, and not just the `inputs`.

    In ``y ~ x + log(year) - 1``, year is more likely a missing column than a parameter.
    """
    terms = [(sign, term) for sign, term in signed_terms(formula.body) if names_in(term)]

    def reads_as_r(sign: int, term: Expression) -> bool:
        is_column = [name in inputs for name in names_in(term) if name not in CONSTANTS]
        if all(is_column):
            is_interaction = all(step.operation == "*" or step.kind == "name" for step in term)
            return _is_plain_term(sign, term) or is_interaction
        is_protected_arithmetic = term[-1].operation == "I" and len(terms) > 1
        return _is_plain_term(sign, term) and (not any(is_column) or is_protected_arithmetic)

    return all(itertools.starmap(reads_as_r, terms))


class _NotExpandable(Exception):
    """R would refuse the formula, or it has too many terms to show."""


def _r_reading(formula: Formula, columns: Collection[str]) -> str:
    """Return a clause with the explicit formula that R would fit, or nothing if there is none to show."""
    try:
        terms = sorted(_r_terms(formula, formula.body, outermost=True), key=len)
    except _NotExpandable:
        return ""
    if not terms:
        return ""
    prefix = "coefficient" if any(re.fullmatch(r"b\d+", name) for name in columns) else "b"
    intercept = [f"{prefix}0"] if _keeps_intercept(formula.body) else []
    products = ["*".join([f"{prefix}{number}", *term]) for number, term in enumerate(terms, 1)]
    left_side = f"{formula.source(formula.target)} ~ " if formula.target else ""
    return Message(': R reads it as "{formula}"', formula=left_side + " + ".join([*intercept, *products]))


def _is_intercept_switch(term: Expression) -> bool:
    return term[-1].kind == "number" and term[-1].value in (0, 1)


def _keeps_intercept(body: Expression) -> bool:
    """Return whether R fits an intercept. ``+ 0`` and ``- 1`` drop it, ``+ 1`` keeps it, and the last wins."""
    switches = [(sign > 0) == (term[0].value == 1) for sign, term in signed_terms(body) if _is_intercept_switch(term)]
    return switches[-1] if switches else True


def _r_terms(formula: Formula, expression: Expression, outermost: bool = False) -> list[_RTerm]:
    """Return R's terms for a subexpression. A minus removes, a product or a power crosses, and a quotient nests."""
    position_in_text = formula.source(formula.body).find

    def union(*groups: Iterable[_RTerm]) -> list[_RTerm]:
        in_order = (tuple(sorted(set(term), key=position_in_text)) for term in itertools.chain(*groups))
        terms = list(dict.fromkeys(in_order))
        if len(terms) > MAX_R_TERMS:
            raise _NotExpandable
        return terms

    def crossed(left: list[_RTerm], right: list[_RTerm]) -> list[_RTerm]:
        return union(left, right, (one + other for one in left for other in right))

    def nested(left: list[_RTerm], right: list[_RTerm]) -> list[_RTerm]:
        return union(left, (sum(left, ()) + term for term in right))

    operation = expression[-1].operation
    if operation in SIGNS:
        total: list[_RTerm] = []
        for sign, part in signed_terms(expression):
            terms = [] if outermost and _is_intercept_switch(part) else _r_terms(formula, part)
            total = union(total, terms) if sign > 0 else [term for term in total if term not in terms]
        return total
    if _is_plain_term(1, expression):
        return [(formula.source(expression),)]
    if operation == "**":
        base, exponent = operands_of(expression)
        if exponent[-1].kind == "number" and exponent[-1].value in range(1, MAX_R_TERMS):
            return functools.reduce(crossed, [_r_terms(formula, base)] * int(exponent[-1].value))
    if operation not in ("*", "/") or len(expression) > MAX_R_PRODUCT_LENGTH:
        raise _NotExpandable
    left, right = (_r_terms(formula, operand) for operand in operands_of(expression))
    return crossed(left, right) if operation == "*" else nested(left, right)
