"""The parts of a formula that a fit reports on: its additive terms, and its peaks with their heights and widths."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import jax.numpy as jnp

from jaxgd.model.formula.evaluation import evaluate
from jaxgd.model.formula.expression import (
    SIGNS,
    Expression,
    Formula,
    Instruction,
    applied,
    calls_in,
    names_in,
    operands_of,
    signed_terms,
)
from jaxgd.model.formula.line_shapes import SHAPES, height_and_fwhm

# Returns a peak's height and its full width at half maximum, from the parameters by name.
PeakMeasure = Callable[[Mapping[str, Any]], tuple[Any, Any]]

_ONE = (Instruction("number", 1.0),)


def labelled_terms(formula: Formula) -> dict[str, Expression]:
    """Return the terms of the right side by label, with their signs, so that they add up to it."""
    terms = signed_terms(formula.body)
    labels = _labels(formula, [("-" if sign < 0 else "", term) for sign, term in terms])
    return {label: _signed(sign, term) for label, (sign, term) in zip(labels, terms, strict=True)}


def labelled_peaks(formula: Formula, body: Expression, inputs: Collection[str]) -> dict[str, PeakMeasure]:
    """Return a measure by label for each line shape in `body` whose arguments after x hold none of the `inputs`."""
    input_names = set(inputs)

    def is_constant(part: Expression) -> bool:
        return input_names.isdisjoint(names_in(part))

    peaks = [
        (call, factor)
        for call, factor in _shape_calls(body, is_constant)
        if all(map(is_constant, operands_of(call)[1:]))
    ]
    labels = _labels(formula, [("", call) for call, _ in peaks])
    return {label: functools.partial(_measure, *peak) for label, peak in zip(labels, peaks, strict=True)}


def names_passed_as(body: Expression, arguments: Collection[str]) -> list[str]:
    """Return the names that are passed, by themselves, as one of these `arguments` of a line shape."""
    return [
        operand[0].value
        for shape, operands in calls_in(body, SHAPES.__contains__)
        for argument, operand in zip(SHAPES[shape].arguments, operands[1:], strict=True)
        if argument in arguments and operand[-1].kind == "name"
    ]


def _signed(sign: int, expression: Expression) -> Expression:
    return expression if sign > 0 else applied("negative", expression)


def _labels(formula: Formula, parts: list[tuple[str, Expression]]) -> list[str]:
    """Return a distinct label for each (prefix, subexpression), which is the prefix and then the text.

    A repeated text is numbered as its line shape's parameters are, as in ``gaussian(x) #2``, or else by its position.
    """
    texts = [prefix + formula.source(part) for prefix, part in parts]
    shape_numbers = [max(formula.shape_parameters.get(step.value, 0) for step in part) for _, part in parts]
    numbered = list(zip(texts, shape_numbers, strict=True))
    labels = []
    for position, (text, shape_number) in enumerate(numbered, 1):
        number = shape_number if numbered.count((text, shape_number)) == 1 else position
        labels.append(text if texts.count(text) == 1 else f"{text} #{number}")
    return labels


def _shape_calls(
    body: Expression, is_constant: Callable[[Expression], bool]
) -> Iterator[tuple[Expression, Expression]]:
    """Yield each call of a line shape, with the product of the constant factors and the signs in front of it."""
    pending: list[tuple[Expression, Expression]] = [(body, _ONE)]
    while pending:
        part, factor = pending.pop()
        operation = part[-1].operation
        operands = operands_of(part)
        if operation in SHAPES:
            yield part, factor
        if operation in SIGNS:
            factors = [_signed(sign, factor) for sign in SIGNS[operation]]
        elif operation in ("*", "/") and is_constant(operands[1]):
            factors = [applied(operation, factor, operands[1]), _ONE]
        elif operation == "*" and is_constant(operands[0]):
            factors = [_ONE, applied("*", factor, operands[0])]
        else:
            factors = [_ONE] * len(operands)
        pending += reversed(list(zip(operands, factors, strict=True)))


def _measure(call: Expression, factor: Expression, params: Mapping[str, Any]) -> tuple[Any, Any]:
    arguments = [evaluate(operand, params, jnp) for operand in operands_of(call)[1:]]
    height, fwhm = height_and_fwhm(call[-1].operation, *arguments)
    return evaluate(factor, params, jnp) * height, fwhm
