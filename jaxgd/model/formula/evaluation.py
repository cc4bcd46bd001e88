"""What a formula's operators and functions compute, in JAX or in NumPy."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxgd.model.formula.line_shapes import SHAPES
from jaxgd.model.special import function_named

_UNARY = (
    "exp expm1 exp2 log log2 log10 log1p sqrt cbrt square abs sign floor ceil sin cos tan sinc sinh cosh tanh "
    "arcsin arccos arctan arcsinh arccosh arctanh deg2rad rad2deg erf erfc gamma gammaln expit logit ndtr "
    "erfcx j0 j1 i0e"
)
_BINARY = "arctan2 hypot minimum maximum power mod logaddexp heaviside"
_ALIASES = {
    **{"a" + name: "arc" + name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "ln": "log",
    "min": "minimum",
    "max": "maximum",
    "pow": "power",
    "sigmoid": "expit",
    "lgamma": "gammaln",
    "ifelse": "where",
    "I": "positive",
}
_OPERANDS = {
    **dict.fromkeys([*_UNARY.split(), "positive"], 1),
    **dict.fromkeys(_BINARY.split(), 2),
    "where": 3,
    "clip": 3,
    **{name: 1 + len(shape.arguments) for name, shape in SHAPES.items()},
}

# Each spelling's name in NumPy or SciPy, and its number of arguments.
FUNCTIONS = {name: (_ALIASES.get(name, name), _OPERANDS[_ALIASES.get(name, name)]) for name in [*_OPERANDS, *_ALIASES]}
CONSTANTS = {"pi": np.pi, "π": np.pi}
SMALL_POWER = 64  # up to here a whole power is a few multiplications, where a real one takes a logarithm

_ARITHMETIC: dict[str, Any] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "negative": operator.neg,
}
COMPARISONS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal", "==": "equal", "!=": "not_equal"}
_TESTS = COMPARISONS | {"&": "logical_and", "|": "logical_or"}


def evaluate(expression: Iterable[Any], values: Mapping[str, Any], xp: Any) -> Any:
    """Run postfix instructions with the array library `xp`. Whatever involves only numbers is done at once."""
    stack: list[Any] = []
    with np.errstate(all="ignore"):
        for step in expression:
            if step.kind == "apply":
                operands = [stack.pop() for _ in range(step.operands)][::-1]
                known = all(isinstance(operand, float) for operand in operands)
                stack.append(
                    np.float64(_apply(step.value, operands, np)) if known else _apply(step.value, operands, xp)
                )
            elif step.kind == "name" and step.value in values:
                stack.append(values[step.value])
            else:
                stack.append(np.float64(CONSTANTS.get(step.value, step.value)))
    return stack[0]


def _apply(name: str, operands: list[Any], xp: Any) -> Any:
    if name in _ARITHMETIC:
        return _ARITHMETIC[name](*operands)
    if name in _TESTS:
        return getattr(xp, _TESTS[name])(*operands).astype(float)
    name = "power" if name == "**" else FUNCTIONS[name][0]
    power = operands[-1]
    if name == "power" and isinstance(power, float) and power.is_integer() and abs(power) <= SMALL_POWER:
        return operands[0] ** int(power)
    return SHAPES[name].curve(xp, *operands) if name in SHAPES else function_named(name, xp)(*operands)
