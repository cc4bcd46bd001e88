"""Runs a formula's instructions in NumPy or in JAX, and lists the operators and functions that it may use.

The lists are views of the table of operations and of the table of line shapes.
"""

import functools
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxgd.model.formula.expression import Expression, Instruction, fold
from jaxgd.model.formula.line_shapes import SHAPES, LineShape
from jaxgd.model.formula.tolerances import MAX_WHOLE_EXPONENT
from jaxgd.model.operations import OPERATIONS, Operation, Trait, operations_with


def _as_operation(name: str, shape: LineShape) -> Operation:
    return Operation(
        name=name,
        primitive=None,
        numpy=functools.partial(shape.curve, np),
        jax=functools.partial(shape.curve, jnp),
        arity=1 + len(shape.arguments),
        cost=shape.cost,
    )


CONSTANTS = {"pi": np.pi, "π": np.pi}
# The row of each function, under each of its spellings.
FUNCTIONS = {
    spelling: operation
    for operation in (*operations_with(Trait.FORMULA_FUNCTION), *map(_as_operation, SHAPES, SHAPES.values()))
    for spelling in (operation.name, *operation.aliases)
}
# The row of whatever an instruction can apply.
OPERATORS_AND_FUNCTIONS = FUNCTIONS | {operation.symbol: operation for operation in OPERATIONS if operation.symbol}
# The name in NumPy of each comparison, by its symbol.
COMPARISONS = {operation.symbol: operation.name for operation in operations_with(Trait.COMPARISON) if operation.symbol}

# In a formula the result of a test is the number 0 or 1.
_TESTS = frozenset(operation.name for operation in operations_with(Trait.COMPARISON | Trait.LOGICAL))


def evaluate(expression: Expression, values: Mapping[str, Any], xp: Any) -> Any:
    """Return the value of an expression, given the `values` of its names, which broadcast together.

    `xp` is NumPy or `jax.numpy`. Whatever involves only plain numbers is computed at once in NumPy, and is not traced.
    """

    def value_of(step: Instruction, operands: list[Any]) -> Any:
        if step.kind == "name" and step.value in values:
            return values[step.value]
        if step.kind != "apply":
            return np.float64(CONSTANTS.get(step.value, step.value))
        operation = OPERATORS_AND_FUNCTIONS[step.value]
        if all(isinstance(operand, float) for operand in operands):
            return np.float64(_apply(operation, operands, np))
        return _apply(operation, operands, xp)

    with np.errstate(all="ignore"):
        return fold(expression, value_of)


def _apply(operation: Operation, operands: list[Any], xp: Any) -> Any:
    if operation.name == "power" and _is_small_whole_number(operands[1]):
        return operands[0] ** int(operands[1])
    result = operation.function(xp)(*operands)
    return result.astype(float) if operation.name in _TESTS else result


def _is_small_whole_number(exponent: Any) -> bool:
    return isinstance(exponent, float) and exponent.is_integer() and abs(exponent) <= MAX_WHOLE_EXPONENT
