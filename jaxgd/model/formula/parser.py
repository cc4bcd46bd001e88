"""Reads a formula into postfix instructions, by precedence climbing. The text is never executed.

    formula      [expression "~"] expression
    expression   operand {binary operator, operand}
    operand      ("-" | "+") expression  |  "(" expression ")"  |  number  |  name  |  name "(" expression {"," …} ")"

Precedence is Python's, except that comparisons bind tighter than & and |. A name in backticks may hold any character.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from jaxgd.errors import InputError
from jaxgd.model.formula import tolerances
from jaxgd.model.formula.evaluation import COMPARISONS, FUNCTIONS, OPERATORS_AND_FUNCTIONS
from jaxgd.model.formula.expression import SIGNS, Expression, Formula, Instruction, InstructionKind, fold, names_in
from jaxgd.model.formula.line_shapes import SHAPES
from jaxgd.names import suggestion

# A higher precedence binds tighter. A sign lies between a product and a power, so -x^2 is -(x^2).
COMPARISON_PRECEDENCE = 3
SIGN_PRECEDENCE = 6
PRECEDENCE = {
    "|": 1,
    "&": 2,
    **dict.fromkeys(COMPARISONS, COMPARISON_PRECEDENCE),
    "+": 4,
    "-": 4,
    "*": 5,
    "/": 5,
    "**": 7,
}
# Other ways to write a symbol, as people type them or paste them from a paper.
SPELLINGS = {"^": "**", "−": "-", "–": "-", "×": "*", "·": "*", "÷": "/", "≤": "<=", "≥": ">=", "=": "~", "～": "~"}

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | `(?P<quoted>[^`]+)`
      | (?P<text>'[^']*'|"[^"]*")
      | (?P<symbol>\*\*|[<>=!]=|[-+*/^(),<>~=&|−–×·÷≤≥～])
      | (?P<name>(?:[\w.]|[^\x00-\x7f\s−–×·÷≤≥～])+)
      | (?P<other>\S)""",
    re.VERBOSE,
)


@functools.lru_cache(maxsize=256)
def parse(text: str, with_text: bool = False, saved: bool = False) -> Formula:
    """Return the `Formula` for ``target ~ expression``, or for an expression alone.

    Args:
        with_text: whether an operand may be text in quotes, as in a test of rows.
        saved: whether it comes from a saved fit, so that the limits on the work of fitting it do not apply.

    Raises:
        InputError: if it cannot be read, or is too large.
    """
    if len(text) > tolerances.MAX_LENGTH:
        raise InputError(
            "The formula has {length:,} characters, and the limit is {limit:,}. Use a function.",
            code="formula_too_long",
            length=len(text),
            limit=tolerances.MAX_LENGTH,
        )
    formula = _Parser(text, with_text).formula()
    if not saved:
        _require_quick_to_compile(formula.body)
    return formula


def _require_quick_to_compile(body: Expression) -> None:
    """Raise `InputError` if the expression or its derivatives would take too long to compile."""
    operations = 0
    chain_rule_steps = 0

    def names_beneath(step: Instruction, of_operands: list[set[str]]) -> set[str]:
        nonlocal operations, chain_rule_steps
        names = {step.value} if step.kind == "name" else set().union(*of_operands)
        cost = OPERATORS_AND_FUNCTIONS[step.operation].cost if step.operation else 0
        operations += cost
        chain_rule_steps += 0 if step.operation in SIGNS else cost * len(names)
        return names

    fold(body, names_beneath)
    for size, limit, measure in (
        (operations, tolerances.MAX_OPERATIONS, "operations"),
        (chain_rule_steps, tolerances.MAX_CHAIN_RULE_STEPS, "steps of the chain rule"),
    ):
        if size > limit:
            raise InputError(
                "The formula counts as {size:,} {measure}, and the limit is {limit:,}. "
                "Use a function, with an array for the parameters of like terms.",
                code="formula_too_large",
                size=size,
                measure=measure,
                limit=limit,
            )


class _Token(NamedTuple):
    kind: str  # the name of a group in `_TOKEN`, or "start" or "end"
    value: str
    start: int  # its span in the text
    end: int


def _tokens(text: str) -> Iterator[_Token]:
    for match in _TOKEN.finditer(text):
        kind = match.lastgroup or ""
        value = SPELLINGS.get(match[kind], match[kind]) if kind == "symbol" else match[kind]
        yield _Token(kind, value, start=match.start(), end=match.end())
    yield _Token("end", "", start=len(text), end=len(text))


class _Parser:
    """Has a method for each rule of the grammar, which consumes its tokens and appends its instructions.

    Only nesting recurses, so a sum can be as long as the text.
    """

    def __init__(self, text: str, with_text: bool) -> None:
        self.text = text
        self.with_text = with_text
        self.tokens = _tokens(text)
        self.token = _Token("start", "", start=0, end=0)  # the next one to be consumed
        self.consumed_to = 0  # the end of the last one that was
        self.instructions: list[Instruction] = []
        self.quoted: set[str] = set()
        self.shape_parameters: dict[str, int] = {}
        self.advance()

    def formula(self) -> Formula:
        target: Expression = ()
        body = self.side()
        if self.accept("~"):
            target = body
            body = self.side()
        if self.token.kind == "symbol" and self.token.value != "(":
            self.fail('"{symbol}" is out of place', "misplaced_symbol", symbol=self.token.value)
        if self.token.kind != "end":
            self.fail("an operator such as * is missing here", "missing_operator")
        return Formula(
            text=self.text,
            target=target,
            body=body,
            names=names_in(target + body),
            quoted=frozenset(self.quoted),
            shape_parameters=self.shape_parameters,
        )

    def side(self) -> Expression:
        self.instructions = []
        self.expression(min_precedence=0, depth=0)
        return tuple(self.instructions)

    def expression(self, min_precedence: int, depth: int) -> None:
        """Consume operands, and the operators between them as long as those have at least this precedence."""
        if depth > tolerances.MAX_DEPTH:
            self.fail(
                "it is nested too deep, over {limit} levels. Simplify it, or use a function",
                "formula_too_deep",
                limit=tolerances.MAX_DEPTH,
            )
        start = self.token.start
        self.operand(depth)
        last_precedence = None
        while self.token.kind == "symbol" and PRECEDENCE.get(self.token.value, -1) >= min_precedence:
            precedence = PRECEDENCE[self.token.value]
            if precedence == last_precedence == COMPARISON_PRECEDENCE:
                self.fail("comparisons cannot be chained. Write (a < x) & (x < b)", "chained_comparison")
            last_precedence = precedence
            operator = self.advance().value
            # A power groups to the right and may have a signed exponent. All the others group to the left.
            self.expression(SIGN_PRECEDENCE if operator == "**" else precedence + 1, depth + 1)
            self.emit("apply", operator, start, operands=2)

    def operand(self, depth: int) -> None:
        start = self.token.start
        if self.accept("-"):
            self.expression(SIGN_PRECEDENCE, depth + 1)
            self.emit("apply", "negative", start, operands=1)
        elif self.accept("+"):
            self.expression(SIGN_PRECEDENCE, depth + 1)
        elif self.accept("("):
            self.expression(0, depth + 1)
            self.closing_bracket()
        elif self.token.kind == "number":
            self.emit("number", float(self.advance().value), start)
        elif self.token.kind == "text":
            self.emit("text", self.advance().value[1:-1], start)
        elif self.token.kind in ("name", "quoted"):
            self.name_or_call(depth)
        else:
            self.fail("a number or a name is missing", "missing_operand")

    def name_or_call(self, depth: int) -> None:
        name = self.advance()
        if name.kind == "name" and self.accept("("):
            self.call(name, depth)
            return
        if name.kind == "quoted" or not name.value.isidentifier():
            self.quoted.add(name.value)
        self.emit("name", name.value, name.start)

    def call(self, function: _Token, depth: int) -> None:
        """Consume the arguments of a function, whose name and opening bracket have been consumed."""
        if function.value not in FUNCTIONS:
            self.fail(
                '"{function}" is not a function that formulas have.{suggestion} To multiply, write *',
                "unknown_function",
                function.start,
                function=function.value,
                suggestion=suggestion(function.value.rpartition(".")[2], FUNCTIONS),  # np.exp suggests exp
            )
        given = 0
        while given == 0 or self.accept(","):
            self.expression(0, depth + 1)
            given += 1
        self.closing_bracket()
        arity = FUNCTIONS[function.value].arity
        if function.value in SHAPES and given != arity:
            self.supply_shape_parameters(function, given)
        elif given != arity:
            self.fail(
                "{function} takes {arity:count argument}, not {given}",
                "wrong_argument_count",
                function.start,
                function=function.value,
                arity=arity,
                given=given,
            )
        self.emit("apply", function.value, function.start, operands=arity)

    def supply_shape_parameters(self, shape: _Token, given: int) -> None:
        """Complete the first call such as gaussian(x) to gaussian(x, area1, center1, sigma1), and the next with 2."""
        arguments = SHAPES[shape.value].arguments
        if given != 1:
            self.fail(
                "write {function}(x) or {function}(x, {arguments})",
                "wrong_line_shape_arguments",
                shape.start,
                function=shape.value,
                arguments=", ".join(arguments),
            )
        number = max(self.shape_parameters.values(), default=0) + 1
        for argument in arguments:
            self.shape_parameters[f"{argument}{number}"] = number
            self.emit("name", f"{argument}{number}", shape.start)

    def closing_bracket(self) -> None:
        if not self.accept(")"):
            self.fail('an operator or a closing ")" is missing', "unclosed_bracket")

    def accept(self, symbol: str) -> bool:
        """Consume the next token if it is this symbol, and return whether it was."""
        is_next = self.token.kind == "symbol" and self.token.value == symbol
        if is_next:
            self.advance()
        return is_next

    def advance(self) -> _Token:
        """Consume the next token and return it."""
        consumed = self.token
        self.consumed_to = consumed.end
        self.token = next(self.tokens)
        if self.token.kind == "other" and self.token.value == ":":
            self.fail(
                "for R's interaction a:b, write I(a*b). A column with such a name goes in backticks", "r_interaction"
            )
        if self.token.kind == "other" or (self.token.kind == "text" and not self.with_text):
            self.fail(
                "{character!r} is not arithmetic. A column with such a name goes in backticks",
                "unexpected_character",
                character=self.token.value[0],
            )
        return consumed

    def emit(self, kind: InstructionKind, value: Any, start: int, operands: int = 0) -> None:
        """Append the instruction that ends the subexpression from `start` to the last token that was consumed."""
        self.instructions.append(Instruction(kind, value, operands=operands, start=start, end=self.consumed_to))

    def fail(self, cause: str, code: str, offset: int | None = None, **fields: Any) -> NoReturn:
        """Raise `InputError` for the text at `offset`, or else at the next token. `cause` is a template."""
        offset = self.token.start if offset is None else offset
        reach = tolerances.QUOTED_CHARACTERS
        raise InputError(
            'The formula cannot be read at character {position} of "{excerpt}": ' + cause + ".",
            code=code,
            position=offset + 1,
            excerpt=self.text[max(0, offset - reach) : offset + reach].strip(),
            **fields,
        )
