"""Each row of the table of operations tells the truth, since the analyses of a model take it on trust."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxgd.model.jaxprs import primitives
from jaxgd.model.operations import BY_NAME, BY_PRIMITIVE, OPERATIONS, Trait, operations_with

POSITIVE = np.linspace(0.1, 0.9, 9)
EITHER_SIGN = np.concatenate([-POSITIVE[::-1], POSITIVE])
IDENTITIES = {
    Trait.ODD: lambda f: np.allclose(f(-POSITIVE), -f(POSITIVE)),
    Trait.EVEN: lambda f: np.allclose(f(-POSITIVE), f(POSITIVE)),
    Trait.PERIODIC: lambda f: np.allclose(f(POSITIVE + 2 * np.pi), f(POSITIVE)),
    Trait.SINUSOID: lambda f: np.allclose(f(POSITIVE + np.pi), -f(POSITIVE)),
    Trait.MONOTONE: lambda f: len(set(np.sign(np.diff(f(POSITIVE))))) == 1,
    Trait.NEVER_NEGATIVE: lambda f: not np.any(f(EITHER_SIGN) < 0),
    Trait.ZERO_WITH_AN_OPERAND: lambda f: f(np.zeros(1)) == 0 and np.all(f(EITHER_SIGN) != 0),
    Trait.BRANCH_POINT: lambda f: np.isnan(f(np.array([-2.0]))),
}


def of_first_operand(operation):
    return lambda values: operation.numpy(values, *[0.7] * (operation.arity - 1))


def test_no_name_or_primitive_has_two_rows():
    assert len(BY_NAME) == len(OPERATIONS)
    assert len(BY_PRIMITIVE) == sum(operation.primitive is not None for operation in OPERATIONS)


@pytest.mark.parametrize("trait", IDENTITIES, ids=lambda trait: trait.name)
def test_a_mathematical_trait_holds(trait):
    operations = [operation for operation in operations_with(trait) if operation.numpy]
    with np.errstate(all="ignore"):
        wrong = [operation.name for operation in operations if not IDENTITIES[trait](of_first_operand(operation))]
    assert operations and not wrong


def test_degrees_and_inverses_are_right():
    for operation in OPERATIONS:
        if operation.degree:
            assert np.abs(operation.numpy(POSITIVE)) == pytest.approx(POSITIVE**operation.degree), operation.name
        if operation.inverse:
            assert operation.inverse(operation.numpy(POSITIVE)) == pytest.approx(POSITIVE), operation.name


def test_a_function_is_traced_to_the_primitive_in_its_row(float64):
    for operation in OPERATIONS:
        if operation.primitive and operation.jax and operation.name != "log2":  # jaxgd has a log2 of its own
            traced = jax.make_jaxpr(operation.jax)(*[jnp.asarray(POSITIVE)] * operation.arity)
            assert operation.primitive in primitives(traced.jaxpr), operation.name
