"""The table of the operations that a model can hold, with what is known about each.

A row gives an operation's name, the JAX primitive that it is traced to, its functions in NumPy and in JAX, and its
traits. Other modules keep no lists of operations. They ask for a trait, as in ``primitives_with(Trait.ODD)``.

To add a function to formulas, add a row to `_FUNCTIONS`, and name it in docs/formulas.md:

    Operation("entr", None, _scipy("entr"), jsp.entr, T.SCIPY_UFUNC)

The primitive is None if JAX composes the function from others, whose rows then describe it. A mathematical trait is a
promise that some analysis relies on. Leaving one out is safe, and only makes that analysis more cautious.
"""

import enum
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.special as jsp
import numpy as np

from jaxgd.model import special

ArrayFunction = Callable[..., Any]


class Trait(enum.Flag):
    """A property of an operation. Traits combine with ``|``."""

    NONE = 0

    # How users reach it.
    FORMULA_FUNCTION = enum.auto()  # a formula can call it by its name or by an alias
    SCIPY_UFUNC = enum.auto()  # `scipy.special` has it too, and JAX's is as precise, with every derivative

    # Algebra, from which the linear parameters and the symmetries follow.
    SUM = enum.auto()  # it adds or subtracts two operands
    LINEAR = enum.auto()  # it is linear in all its operands together
    BILINEAR = enum.auto()  # it is linear in each of two operands while the other is constant
    ODD = enum.auto()  # f(−u) = −f(u)
    EVEN = enum.auto()  # f(−u) = f(u)
    PERIODIC = enum.auto()  # f(u + 2π) = f(u)
    SINUSOID = enum.auto()  # f(u + π) = −f(u)

    # The shape of its curve, from which the search takes the sizes of parameters.
    OSCILLATING = enum.auto()  # it is a wave, perhaps a damped one
    UNIT_SCALE = enum.auto()  # it bends noticeably when its argument changes by about one
    THRESHOLD = enum.auto()  # it switches where one operand passes the other
    BRANCH_POINT = enum.auto()  # it is real only while its first operand is above some limit

    # Signs and zeros, from which the poles of a fitted curve are found.
    MONOTONE = enum.auto()  # it keeps or reverses the order of one operand while the others are constant
    NEVER_NEGATIVE = enum.auto()
    ZERO_WITH_AN_OPERAND = enum.auto()  # it is zero only where an operand is

    # Derivatives and rounding.
    STEEP = enum.auto()  # its derivative can be infinite or NaN where its value is finite, as for sqrt(0)
    JUMP = enum.auto()  # it is discontinuous, so the last digit of an operand can matter
    COMPARISON = enum.auto()  # it compares two numbers
    LOGICAL = enum.auto()  # it combines truth values

    # What it does to the entries of arrays.
    ELEMENTWISE = enum.auto()  # each entry of the result depends on the same entry of each operand alone
    KEEPS_VALUES = enum.auto()  # it changes only the shape or the type, so the graph leaves it out
    KEEPS_AXES = enum.auto()  # it moves entries about, and mixes none along an axis whose length it keeps
    REDUCTION = enum.auto()  # it combines the entries along some axes, and removes those axes
    OVER_ROWS = enum.auto()  # its NumPy function here works along the rows of a column, which are the last axis
    FUSIBLE = enum.auto()  # it is not elementwise, yet XLA can compile it into one function with arithmetic
    COSTLY = enum.auto()  # it may hold a whole solver, which is too slow to run twice
    SEQUENTIAL = enum.auto()  # it gains nothing from running for many curves side by side


class Operation(NamedTuple):
    """One row of the table."""

    name: str  # in formulas, which is also that in NumPy or `scipy.special`
    primitive: str | None  # in a jaxpr, and so in the model's graph
    numpy: ArrayFunction | None  # None if only JAX computes it
    jax: ArrayFunction | None  # None if no formula and no call of `scipy.special` leads to it
    traits: Trait = Trait.NONE
    arity: int = 1  # the number of its operands
    aliases: tuple[str, ...] = ()  # its other names in formulas
    symbol: str | None = None  # its operator in a parsed formula
    cost: int = 1  # it takes as long to compile as this many plain operations
    degree: float | None = None  # d, if |f(u)| = |u|ᵈ
    inverse: ArrayFunction | None = None  # in NumPy, if it has one operand and no `degree`

    def function(self, xp: Any) -> ArrayFunction:
        """Return its function for arrays of the library `xp`, which is NumPy or `jax.numpy`."""
        function = self.numpy if xp is np else self.jax
        assert function is not None, f"the table has no function for {self.name} in {xp.__name__}"
        return function


def _scipy(name: str) -> ArrayFunction:
    """Return a function of `scipy.special`. That module is slow to import, so it is imported at the first call."""

    def call(*values: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*values)

    return call


def _logistic(value: Any) -> Any:
    """Return SciPy's `expit`, without the import that a common model would otherwise wait for."""
    return 1 / (1 + np.exp(-1.0 * value))


def _faddeeva_real(x: Any, y: Any) -> Any:
    return _scipy("wofz")(x + 1j * y).real


def _select(choice: Any, if_false: Any, if_true: Any, *further_cases: Any) -> Any:
    return np.where(choice, if_true, if_false)


def _over_rows(reduction: ArrayFunction) -> ArrayFunction:
    return functools.partial(reduction, axis=-1, keepdims=True)


def _primitive(name: str, traits: Trait = Trait.NONE, numpy: ArrayFunction | None = None, **fields: Any) -> Operation:
    """Return the row of an operation that users reach only through others, and that has only its primitive's name."""
    return Operation(name, name, numpy, None, traits, **fields)


T = Trait

# The columns are: name, primitive, NumPy function, JAX function, traits.
# fmt: off
_OPERATORS = [
    Operation("add", "add", np.add, operator.add, T.SUM | T.LINEAR | T.MONOTONE, arity=2, symbol="+"),
    Operation("subtract", "sub", np.subtract, operator.sub, T.SUM | T.LINEAR | T.MONOTONE, arity=2, symbol="-"),
    Operation("multiply", "mul", np.multiply, operator.mul, T.BILINEAR | T.MONOTONE | T.ZERO_WITH_AN_OPERAND,
              arity=2, symbol="*"),
    Operation("divide", "div", np.divide, operator.truediv, T.STEEP, arity=2, symbol="/"),
    Operation("negative", "neg", np.negative, operator.neg, T.LINEAR | T.ODD | T.MONOTONE | T.ZERO_WITH_AN_OPERAND,
              symbol="negative", degree=1),
    Operation("less", "lt", np.less, jnp.less, T.COMPARISON | T.JUMP | T.THRESHOLD, arity=2, symbol="<"),
    Operation("less_equal", "le", np.less_equal, jnp.less_equal, T.COMPARISON | T.JUMP | T.THRESHOLD,
              arity=2, symbol="<="),
    Operation("greater", "gt", np.greater, jnp.greater, T.COMPARISON | T.JUMP | T.THRESHOLD, arity=2, symbol=">"),
    Operation("greater_equal", "ge", np.greater_equal, jnp.greater_equal, T.COMPARISON | T.JUMP | T.THRESHOLD,
              arity=2, symbol=">="),
    Operation("equal", "eq", np.equal, jnp.equal, T.COMPARISON | T.JUMP, arity=2, symbol="=="),
    Operation("not_equal", "ne", np.not_equal, jnp.not_equal, T.COMPARISON | T.JUMP, arity=2, symbol="!="),
    Operation("logical_and", "and", np.logical_and, jnp.logical_and, T.LOGICAL, arity=2, symbol="&"),
    Operation("logical_or", "or", np.logical_or, jnp.logical_or, T.LOGICAL, arity=2, symbol="|"),
]

_FUNCTIONS = [
    # Powers. A real power counts as never negative, since it is negative only where its exponent happens to be odd.
    Operation("power", "pow", np.power, jnp.power, T.STEEP | T.MONOTONE | T.NEVER_NEGATIVE | T.BRANCH_POINT,
              arity=2, aliases=("pow",), symbol="**"),
    Operation("square", "square", np.square, jnp.square, T.EVEN | T.NEVER_NEGATIVE | T.ZERO_WITH_AN_OPERAND, degree=2),
    Operation("sqrt", "sqrt", np.sqrt, jnp.sqrt, T.STEEP | T.MONOTONE | T.NEVER_NEGATIVE, degree=1 / 2),
    Operation("cbrt", "cbrt", np.cbrt, jnp.cbrt, T.STEEP | T.ODD | T.SCIPY_UFUNC, degree=1 / 3),
    Operation("hypot", None, np.hypot, jnp.hypot, arity=2, cost=4),

    # Exponentials and logarithms.
    Operation("exp", "exp", np.exp, jnp.exp, T.STEEP | T.UNIT_SCALE | T.MONOTONE | T.NEVER_NEGATIVE, inverse=np.log),
    Operation("exp2", "exp2", np.exp2, jnp.exp2, T.STEEP | T.UNIT_SCALE | T.MONOTONE | T.NEVER_NEGATIVE | T.SCIPY_UFUNC,
              inverse=np.log2),
    Operation("expm1", "expm1", np.expm1, jnp.expm1, T.STEEP | T.UNIT_SCALE | T.MONOTONE | T.SCIPY_UFUNC,
              inverse=np.log1p),
    Operation("log", "log", np.log, jnp.log, T.STEEP | T.MONOTONE | T.BRANCH_POINT, aliases=("ln",), inverse=np.exp),
    Operation("log1p", "log1p", np.log1p, jnp.log1p, T.STEEP | T.MONOTONE | T.BRANCH_POINT | T.SCIPY_UFUNC,
              inverse=np.expm1),
    Operation("log2", "log2", np.log2, special.log2, T.STEEP),
    Operation("log10", None, np.log10, special.log10),
    Operation("logaddexp", None, np.logaddexp, jnp.logaddexp, arity=2, cost=4),

    # Trigonometric and hyperbolic functions.
    Operation("sin", "sin", np.sin, jnp.sin, T.ODD | T.PERIODIC | T.SINUSOID | T.OSCILLATING | T.UNIT_SCALE),
    Operation("cos", "cos", np.cos, jnp.cos, T.EVEN | T.PERIODIC | T.SINUSOID | T.OSCILLATING | T.UNIT_SCALE),
    Operation("tan", "tan", np.tan, jnp.tan, T.ODD | T.PERIODIC | T.UNIT_SCALE, inverse=np.arctan),
    Operation("sinc", None, np.sinc, jnp.sinc, cost=4),
    Operation("arcsin", "asin", np.arcsin, jnp.arcsin, T.STEEP | T.ODD, aliases=("asin",)),
    Operation("arccos", "acos", np.arccos, jnp.arccos, T.STEEP, aliases=("acos",)),
    Operation("arctan", "atan", np.arctan, jnp.arctan, T.STEEP | T.ODD | T.UNIT_SCALE, aliases=("atan",)),
    Operation("arctan2", "atan2", np.arctan2, jnp.arctan2, T.STEEP, arity=2, aliases=("atan2",)),
    Operation("deg2rad", None, np.deg2rad, jnp.deg2rad),
    Operation("rad2deg", None, np.rad2deg, jnp.rad2deg),
    Operation("sinh", "sinh", np.sinh, jnp.sinh, T.ODD | T.UNIT_SCALE),
    Operation("cosh", "cosh", np.cosh, jnp.cosh, T.EVEN | T.UNIT_SCALE | T.NEVER_NEGATIVE),
    Operation("tanh", "tanh", np.tanh, jnp.tanh, T.STEEP | T.ODD | T.UNIT_SCALE),
    Operation("arcsinh", "asinh", np.arcsinh, jnp.arcsinh, T.ODD | T.UNIT_SCALE, aliases=("asinh",)),
    Operation("arccosh", "acosh", np.arccosh, jnp.arccosh, T.STEEP, aliases=("acosh",)),
    Operation("arctanh", "atanh", np.arctanh, jnp.arctanh, T.ODD, aliases=("atanh",)),

    # Kinks, steps and choices.
    Operation("positive", None, np.positive, jnp.positive, aliases=("I",)),
    Operation("abs", "abs", np.abs, jnp.abs, T.EVEN | T.NEVER_NEGATIVE | T.ZERO_WITH_AN_OPERAND, degree=1),
    Operation("sign", "sign", np.sign, jnp.sign, T.ODD | T.JUMP),
    Operation("floor", "floor", np.floor, jnp.floor, T.JUMP),
    Operation("ceil", "ceil", np.ceil, jnp.ceil, T.JUMP),
    Operation("mod", None, np.mod, jnp.mod, arity=2, cost=4),
    Operation("heaviside", None, np.heaviside, jnp.heaviside, arity=2),
    Operation("minimum", "min", np.minimum, jnp.minimum, T.THRESHOLD, arity=2, aliases=("min",)),
    Operation("maximum", "max", np.maximum, jnp.maximum, T.THRESHOLD, arity=2, aliases=("max",)),
    Operation("clip", None, np.clip, jnp.clip, arity=3),
    Operation("where", None, np.where, jnp.where, arity=3, aliases=("ifelse",)),

    # Special functions.
    Operation("erf", "erf", _scipy("erf"), jsp.erf, T.STEEP | T.ODD | T.UNIT_SCALE | T.SCIPY_UFUNC),
    Operation("erfc", "erfc", _scipy("erfc"), jsp.erfc, T.STEEP | T.UNIT_SCALE | T.NEVER_NEGATIVE | T.SCIPY_UFUNC),
    Operation("erfcx", "erfcx", _scipy("erfcx"), special.erfcx, T.UNIT_SCALE | T.SCIPY_UFUNC, cost=15),
    Operation("ndtr", None, _scipy("ndtr"), jsp.ndtr, T.SCIPY_UFUNC, cost=4),
    Operation("expit", "logistic", _logistic, jsp.expit, T.STEEP | T.UNIT_SCALE | T.NEVER_NEGATIVE | T.SCIPY_UFUNC,
              aliases=("sigmoid",)),
    Operation("logit", None, _scipy("logit"), jsp.logit, T.SCIPY_UFUNC),
    Operation("gamma", None, _scipy("gamma"), jsp.gamma, T.SCIPY_UFUNC, cost=15),
    Operation("gammaln", "lgamma", _scipy("gammaln"), jsp.gammaln, T.SCIPY_UFUNC, aliases=("lgamma",), cost=15),
    Operation("j0", "j0", _scipy("j0"), special.j0, T.OSCILLATING | T.UNIT_SCALE | T.SCIPY_UFUNC, cost=15),
    Operation("j1", "j1", _scipy("j1"), special.j1, T.OSCILLATING | T.UNIT_SCALE | T.SCIPY_UFUNC, cost=15),
    Operation("i0e", "bessel_i0e", _scipy("i0e"), jsp.i0e, T.EVEN | T.UNIT_SCALE | T.SCIPY_UFUNC, cost=15),
]

_OTHER_ELEMENTWISE = [
    # What a Python function may call in `scipy.special`, besides the above.
    Operation("erfinv", "erf_inv", None, jsp.erfinv, T.ODD | T.SCIPY_UFUNC),
    Operation("ndtri", None, None, jsp.ndtri, T.SCIPY_UFUNC),
    Operation("log_expit", None, None, jax.nn.log_sigmoid, T.SCIPY_UFUNC),
    Operation("psi", "digamma", None, jsp.digamma, T.SCIPY_UFUNC),
    Operation("gammainc", "igamma", None, jsp.gammainc, T.SCIPY_UFUNC, arity=2),
    Operation("gammaincc", "igammac", None, jsp.gammaincc, T.SCIPY_UFUNC, arity=2),
    Operation("xlogy", None, None, jsp.xlogy, T.SCIPY_UFUNC, arity=2),
    Operation("xlog1py", None, None, jsp.xlog1py, T.SCIPY_UFUNC, arity=2),
    Operation("i0", None, None, jsp.i0, T.SCIPY_UFUNC),
    Operation("i1", None, None, jsp.i1, T.SCIPY_UFUNC),
    Operation("i1e", "bessel_i1e", None, jsp.i1e, T.SCIPY_UFUNC),
    Operation("voigt_profile", None, _scipy("voigt_profile"), special.voigt_profile, T.SCIPY_UFUNC, arity=3),

    # What other operations are traced to. The exponent of integer_pow is an option of its equation, not an operand.
    _primitive("integer_pow", T.ZERO_WITH_AN_OPERAND),
    _primitive("rsqrt", T.STEEP | T.NEVER_NEGATIVE, lambda value: value**-0.5, degree=-1 / 2),
    _primitive("faddeeva_real", T.UNIT_SCALE, _faddeeva_real, arity=2),
    _primitive("add_any", T.LINEAR, arity=2),
    _primitive("rem", T.JUMP, np.fmod, arity=2),
    _primitive("round", T.JUMP),
    _primitive("select_n", numpy=_select, arity=3),
    _primitive("clamp", arity=3),
    _primitive("not", T.LOGICAL, np.logical_not),
    _primitive("xor", T.LOGICAL, arity=2),
    _primitive("is_finite"),
    _primitive("convert_element_type", T.KEEPS_VALUES),
    _primitive("copy", T.KEEPS_VALUES),
    _primitive("copy_p", T.KEEPS_VALUES),
    _primitive("stop_gradient"),
    _primitive("real"),
    _primitive("imag"),
    _primitive("conj"),
    _primitive("complex", arity=2),
]

_ON_WHOLE_ARRAYS = [
    _primitive("broadcast_in_dim", T.KEEPS_VALUES | T.KEEPS_AXES | T.FUSIBLE),
    _primitive("squeeze", T.KEEPS_VALUES | T.KEEPS_AXES | T.FUSIBLE),
    _primitive("reshape", T.KEEPS_VALUES | T.FUSIBLE),
    _primitive("transpose", T.KEEPS_VALUES | T.KEEPS_AXES),
    _primitive("slice", T.LINEAR | T.KEEPS_AXES | T.FUSIBLE),
    _primitive("concatenate", T.LINEAR | T.KEEPS_AXES),
    _primitive("stack", T.LINEAR | T.KEEPS_AXES),
    _primitive("unstack", T.KEEPS_AXES),
    _primitive("split", T.KEEPS_AXES),
    _primitive("pad", T.LINEAR),
    _primitive("rev", T.LINEAR),
    _primitive("cumsum", T.LINEAR | T.OVER_ROWS, functools.partial(np.cumsum, axis=-1)),
    _primitive("reduce_sum", T.LINEAR | T.REDUCTION | T.OVER_ROWS, _over_rows(np.sum)),
    _primitive("reduce_max", T.REDUCTION | T.OVER_ROWS, _over_rows(np.max)),
    _primitive("reduce_min", T.REDUCTION | T.OVER_ROWS, _over_rows(np.min)),
    _primitive("reduce_prod", T.REDUCTION),
    _primitive("argmax", T.REDUCTION),
    _primitive("argmin", T.REDUCTION),
    _primitive("dot_general", T.BILINEAR, arity=2),
    _primitive("conv_general_dilated", T.BILINEAR, arity=2),
    _primitive("while", T.COSTLY | T.SEQUENTIAL),
    _primitive("scan", T.COSTLY),
    _primitive("custom_vmap_call", T.COSTLY | T.SEQUENTIAL),
    _primitive("custom_jvp_call", T.COSTLY),
    _primitive("pure_callback", T.COSTLY),
]
# fmt: on


def _all_having(traits: Trait, operations: list[Operation]) -> list[Operation]:
    return [operation._replace(traits=operation.traits | traits) for operation in operations]


OPERATIONS = (
    *_all_having(Trait.ELEMENTWISE, _OPERATORS),
    *_all_having(Trait.ELEMENTWISE | Trait.FORMULA_FUNCTION, _FUNCTIONS),
    *_all_having(Trait.ELEMENTWISE, _OTHER_ELEMENTWISE),
    *_ON_WHOLE_ARRAYS,
)
BY_NAME = {operation.name: operation for operation in OPERATIONS}
BY_PRIMITIVE = {operation.primitive: operation for operation in OPERATIONS if operation.primitive}


def operations_with(traits: Trait) -> list[Operation]:
    """Return the rows that have any of these traits."""
    return [operation for operation in OPERATIONS if operation.traits & traits]


def primitives_with(traits: Trait) -> frozenset[str]:
    """Return the names of the JAX primitives that have any of these traits."""
    return frozenset(operation.primitive for operation in operations_with(traits) if operation.primitive)


def numpy_functions_with(traits: Trait) -> dict[str, ArrayFunction]:
    """Return the NumPy function of each primitive that has one, and that has any of these traits."""
    rows = operations_with(traits)
    return {operation.primitive: operation.numpy for operation in rows if operation.primitive and operation.numpy}
