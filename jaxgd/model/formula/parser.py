"""Reads a formula into postfix instructions. It is parsed here and never executed."""

import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from jaxgd.errors import InputError
from jaxgd.messages import counted
from jaxgd.model.formula.evaluation import FUNCTIONS
from jaxgd.model.formula.line_shapes import SHAPES
from jaxgd.names import suggestion

MAX_LENGTH = 10_000
MAX_DEPTH = 100
# Compiling takes about a second for 200 operations. This many hold 40 Gaussians, written out with their areas.
MAX_OPERATIONS = 800
# XLA compiles an operation again for each name beneath it, unless it is a sum. A long product would take minutes.
MAX_LINKS = 4_000
# What takes as long to compile as this many plain operations.
COSTS = {"gaussian": 10, "lorentzian": 10, "pseudo_voigt": 18, "voigt": 25, "emg": 25}
COSTS |= dict.fromkeys("j0 j1 erfcx i0e gamma gammaln lgamma".split(), 15)
COSTS |= dict.fromkeys("hypot logaddexp mod sinc ndtr".split(), 4)

# Each binary operator's precedence. Powers bind tighter than a sign, and to the right.
BINARY = {
    "|": 1,
    "&": 2,
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], 3),
    "+": 4,
    "-": 4,
    "*": 5,
    "/": 5,
    "**": 7,
}
COMPARISON, SIGN = 3, 6
SIGNS = {"+": (1, 1), "-": (1, -1), "negative": (-1,)}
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


class Instruction(NamedTuple):
    kind: str  # "number", "name", "apply", or in a test of rows "text"
    value: Any  # the number, the name, or the operator or function
    operands: int
    start: int  # where the whole subexpression stands in the text
    end: int

    @property
    def operation(self) -> str:
        """Empty for a number or a name, since a name may be spelled as a function is."""
        return self.value if self.kind == "apply" else ""


Expression = tuple[Instruction, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Formula:
    text: str
    target: Expression  # empty if there is no left side
    body: Expression
    names: tuple[str, ...]  # in order of appearance
    quoted: frozenset[str]  # the names that can only be columns
    own: dict[str, int]  # the parameters that line shapes named themselves, each with its shape's number

    def source(self, expression: Expression) -> str:
        return self.text[expression[-1].start : expression[-1].end]


def names_in(expression: Expression) -> tuple[str, ...]:
    return tuple(dict.fromkeys(step.value for step in expression if step.kind == "name"))


def operands_of(expression: Expression) -> list[Expression]:
    """What the last instruction applies to."""
    found: list[Expression] = []
    start = len(expression) - 1
    for _ in range(expression[-1].operands - 1):
        end, wanted = start, 1
        while wanted:
            start -= 1
            wanted += expression[start].operands - 1
        found.insert(0, expression[start:end])
    return [expression[:start], *found] if start else []


def applied(operation: str, *operands: Expression) -> Expression:
    """A new expression, which stands nowhere in the text."""
    return *(step for operand in operands for step in operand), Instruction("apply", operation, len(operands), 0, 0)


def variable(name: str) -> Expression:
    return (Instruction("name", name, 0, 0, 0),)


def signed_terms(expression: Expression) -> list[tuple[int, Expression]]:
    """The terms of a sum from left to right, each with its sign, 1 or -1."""
    terms, pending = [], [(1, expression)]
    while pending:
        sign, part = pending.pop()
        if signs := SIGNS.get(part[-1].operation):
            pending += reversed([(sign * each, term) for each, term in zip(signs, operands_of(part), strict=True)])
        else:
            terms.append((sign, part))
    return terms


@functools.lru_cache(maxsize=256)
def parse(text: str, with_text: bool = False, saved: bool = False) -> Formula:
    """Parse ``target ~ expression``, or an expression alone. `with_text` allows operands in quotes.

    A `saved` one has been fitted already, so the limits on the work of fitting it do not apply.
    """
    if len(text) > MAX_LENGTH:
        raise InputError(f"The formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}. Use a function.")
    parser = _Parser(text, with_text)
    target: Expression = ()
    body = parser.side()
    if parser.take("~"):
        target, body = body, parser.side()
    if parser.token.kind != "end":
        missing = parser.token.kind != "symbol" or parser.token.value == "("
        parser.fail("an operator such as * is missing here" if missing else f'"{parser.token.value}" is out of place')
    if not saved:
        _require_short(body)
    return Formula(text, target, body, names_in(target + body), frozenset(parser.quoted), parser.own)


def _require_short(body: Expression) -> None:
    operations = links = 0
    beneath: list[set[str]] = []
    for step in body:
        operands = [beneath.pop() for _ in range(step.operands)]
        beneath.append({step.value} if step.kind == "name" else set().union(*operands))
        cost = COSTS.get(step.value, 1) if step.operation else 0
        operations += cost
        links += 0 if step.operation in SIGNS else cost * len(beneath[-1])
    for size, limit, what in (operations, MAX_OPERATIONS, "operations"), (links, MAX_LINKS, "steps of the chain rule"):
        if size > limit:
            raise InputError(
                f"The formula counts as {size:,} {what}, and the limit is {limit:,}. "
                "Use a function, with an array for the parameters of like terms."
            )


class _Token(NamedTuple):
    kind: str
    value: str
    start: int
    end: int


def _tokens(text: str) -> Iterator[_Token]:
    for match in _TOKEN.finditer(text):
        kind = match.lastgroup or ""
        value = SPELLINGS.get(match[kind], match[kind]) if kind == "symbol" else match[kind]
        yield _Token(kind, value, *match.span())
    yield _Token("end", "", len(text), len(text))


class _Parser:
    """Precedence climbing. Only nesting recurses, so a sum can be as long as the text."""

    def __init__(self, text: str, with_text: bool) -> None:
        self.text, self.tokens, self.end, self.with_text = text, _tokens(text), 0, with_text
        self.token = _Token("start", "", 0, 0)
        self.code: list[Instruction] = []
        self.quoted: set[str] = set()
        self.own: dict[str, int] = {}
        self.next()

    def fail(self, cause: str, at: int | None = None) -> NoReturn:
        at = self.token.start if at is None else at
        near = self.text[max(0, at - 30) : at + 30].strip()
        raise InputError(f'The formula cannot be read at character {at + 1} of "{near}": {cause}.')

    def next(self) -> _Token:
        token, self.token, self.end = self.token, next(self.tokens), self.token.end
        if self.token.value == ":" and self.token.kind == "other":
            self.fail("for R's interaction a:b, write I(a*b). A column with such a name goes in backticks")
        if self.token.kind == "other" or (self.token.kind == "text" and not self.with_text):
            self.fail(f"{self.token.value[0]!r} is not arithmetic. A column with such a name goes in backticks")
        return token

    def take(self, symbol: str) -> bool:
        return self.token[:2] == ("symbol", symbol) and bool(self.next())

    def close(self) -> None:
        if not self.take(")"):
            self.fail('an operator or a closing ")" is missing')

    def emit(self, kind: str, value: Any, operands: int, start: int) -> None:
        self.code.append(Instruction(kind, value, operands, start, self.end))

    def side(self) -> Expression:
        self.code = []
        self.expression(0, 0)
        return tuple(self.code)

    def expression(self, weakest: int, depth: int) -> None:
        if depth > MAX_DEPTH:
            self.fail(f"it is nested too deep, over {MAX_DEPTH} levels. Simplify it, or use a function")
        start, compared = self.token.start, False
        self.operand(depth)
        while self.token.kind == "symbol" and BINARY.get(self.token.value, -1) >= weakest:
            level = BINARY[self.token.value]
            if compared and level == COMPARISON:
                self.fail("comparisons cannot be chained. Write (a < x) & (x < b)")
            compared, operator = level == COMPARISON, self.next().value
            self.expression(SIGN if operator == "**" else level + 1, depth + 1)
            self.emit("apply", operator, 2, start)

    def operand(self, depth: int) -> None:
        start = self.token.start
        if self.take("-"):
            self.expression(SIGN, depth + 1)
            self.emit("apply", "negative", 1, start)
        elif self.take("+"):
            self.expression(SIGN, depth + 1)
        elif self.take("("):
            self.expression(0, depth + 1)
            self.close()
        elif self.token.kind == "number":
            self.emit("number", float(self.next().value), 0, start)
        elif self.token.kind == "text":
            self.emit("text", self.next().value[1:-1], 0, start)
        elif self.token.kind in ("name", "quoted"):
            token = self.next()
            if token.kind == "name" and self.take("("):
                return self.call(token, depth)
            if token.kind == "quoted" or not token.value.isidentifier():
                self.quoted.add(token.value)
            self.emit("name", token.value, 0, start)
        else:
            self.fail("a number or a name is missing")
        return None

    def call(self, name: _Token, depth: int) -> None:
        if name.value not in FUNCTIONS:
            hint = suggestion(name.value.rpartition(".")[2], FUNCTIONS)
            self.fail(f'"{name.value}" is not a function that formulas have.{hint} To multiply, write *', name.start)
        count = 0
        while count == 0 or self.take(","):
            self.expression(0, depth + 1)
            count += 1
        self.close()
        wanted = FUNCTIONS[name.value][1]
        if name.value in SHAPES and count != wanted:
            self.name_parameters(name, count)
        elif count != wanted:
            self.fail(f"{name.value} takes {counted(wanted, 'argument')}, not {count}", name.start)
        self.emit("apply", name.value, wanted, name.start)

    def name_parameters(self, shape: _Token, count: int) -> None:
        roles, number = SHAPES[shape.value].arguments, max(self.own.values(), default=0) + 1
        if count != 1:
            self.fail(f"write {shape.value}(x) or {shape.value}(x, {', '.join(roles)})", shape.start)
        for role in roles:
            self.own[f"{role}{number}"] = number
            self.emit("name", f"{role}{number}", 0, shape.start)
