"""A parsed formula, and ways to take it apart.

An expression is a flat tuple of instructions in postfix order, so ``a*x + b`` is (a, x, *, b, +). Every subexpression
is a slice of it that ends with its own operation. Unlike a tree, it needs no recursion, however long it is.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, TypeVar

Result = TypeVar("Result")
InstructionKind = Literal["number", "name", "apply", "text"]

# For each operation of which a sum consists, the sign that it gives to each operand.
SIGNS = {"+": (1, 1), "-": (1, -1), "negative": (-1,)}


class Instruction(NamedTuple):
    """One step of an expression. It pushes a value on a stack, or applies an operation to the values on top."""

    kind: InstructionKind  # "text" is a quoted string, which only a test of rows may have
    value: Any  # the number, the name, the text, or the operator or function as it is spelled
    operands: int = 0  # how many values it takes from the stack
    start: int = 0  # where the whole subexpression that it ends stands in the formula's text
    end: int = 0

    @property
    def operation(self) -> str:
        """The operator or the function. It is empty for anything else, since a name may be spelled as a function is."""
        return self.value if self.kind == "apply" else ""


Expression = tuple[Instruction, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Formula:
    """A parsed formula, ``target ~ body``, whose names are not yet known to be columns or parameters."""

    text: str
    target: Expression  # the left side, or empty if there is none
    body: Expression  # the right side
    names: tuple[str, ...]  # of both sides, in order of appearance
    quoted: frozenset[str]  # the names that can only be columns: those in backticks, and others that are no identifier
    shape_parameters: dict[str, int]  # those that a call such as gaussian(x) named, each with that call's number

    def source(self, expression: Expression) -> str:
        """Return the text of one of its subexpressions."""
        return self.text[expression[-1].start : expression[-1].end]


def variable(name: str) -> Expression:
    """Return the expression that is just this name."""
    return (Instruction("name", name),)


def applied(operation: str, *operands: Expression) -> Expression:
    """Return the expression that applies an operation to these operands. It stands nowhere in the text."""
    return *(step for operand in operands for step in operand), Instruction("apply", operation, len(operands))


def names_in(expression: Expression) -> tuple[str, ...]:
    """Return the names in an expression, each once, in order of appearance."""
    return tuple(dict.fromkeys(step.value for step in expression if step.kind == "name"))


def fold(expression: Expression, visit: Callable[[Instruction, list[Result]], Result]) -> Result:
    """Return the result of the last instruction, where ``visit(step, results of its operands)`` gives that of each."""
    stack: list[Result] = []
    for step in expression:
        first_operand = len(stack) - step.operands
        stack[first_operand:] = [visit(step, stack[first_operand:])]
    return stack[0]


def operands_of(expression: Expression) -> list[Expression]:
    """Return the subexpressions that the last instruction applies to, from left to right."""
    later_operands: list[Expression] = []
    start = len(expression) - 1
    for _ in range(expression[-1].operands - 1):
        end = start
        values_missing = 1
        while values_missing:
            start -= 1
            values_missing += expression[start].operands - 1
        later_operands.insert(0, expression[start:end])
    return [expression[:start], *later_operands] if start else []


def calls_in(expression: Expression, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, list[Expression]]]:
    """Yield each operation that `is_wanted` with its operands. The first of those may have earlier steps before it."""
    for end, step in enumerate(expression, 1):
        if is_wanted(step.operation):
            yield step.operation, operands_of(expression[:end])


def signed_terms(expression: Expression) -> list[tuple[int, Expression]]:
    """Return the terms of a sum from left to right, each after its sign, which is 1 or -1."""
    terms = []
    pending = [(1, expression)]
    while pending:
        sign, part = pending.pop()
        if operand_signs := SIGNS.get(part[-1].operation):
            operands = zip(operand_signs, operands_of(part), strict=True)
            pending += reversed([(sign * operand_sign, operand) for operand_sign, operand in operands])
        else:
            terms.append((sign, part))
    return terms
