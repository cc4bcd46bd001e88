"""Messages keep their parts, and every template in the package gets the fields that it names."""

import ast
import pickle
import string

from conftest import ROOT

from jaxgd import InputError
from jaxgd.messages import Message, Option, sentences


def as_flag(option):
    return f"--{option.name}" + ("" if option.value is None else f" {option.value}")


def test_options_are_spelled_for_the_reader_and_users_text_is_left_alone():
    cause = Message("Give {option.init}.", code="inner")
    message = Message(
        "{names:list} in {rows:count row}: use {option.loss:huber} or {other}. {cause}",
        code="outer",
        names=["{option.init}", "init", "c"],
        rows=2000,
        other=Option("seed"),
        cause=cause,
    )
    assert message == '{option.init}, init and c in 2,000 rows: use loss="huber" or seed. Give init.'
    assert (
        message.spelled(as_flag) == "{option.init}, init and c in 2,000 rows: use --loss huber or --seed. Give --init."
    )


def test_joined_sentences_keep_the_code_of_the_first():
    joined = sentences(Message("No {what}.", code="first", what="rows"), "", "A {brace}.")
    assert (joined, joined.code, joined.fields["what"]) == ("No rows. A {brace}.", "first", "rows")


def test_an_error_survives_the_trip_from_another_process():
    error = pickle.loads(pickle.dumps(InputError("Raise {option.starts} from {count}.", code="few", count=3)))
    assert (str(error), error.code, error.fields) == ("Raise starts from 3.", "few", {"count": 3})
    assert error.message.spelled(as_flag) == "Raise --starts from 3."


def test_each_template_is_given_its_fields():
    """Many are of rare errors, where a missing field would raise `KeyError` in place of the message."""
    missing = []
    for path in (ROOT / "jaxgd").rglob("*.py"):
        for call in ast.walk(ast.parse(path.read_bytes())):
            given = {keyword.arg for keyword in call.keywords} if isinstance(call, ast.Call) else set()
            if "code" in given and None not in given and call.args:
                assert not isinstance(call.args[0], ast.JoinedStr), f"{path}:{call.lineno} has text in its template"
                texts = (node.value for node in ast.walk(call.args[0]) if isinstance(node, ast.Constant))
                named = {field for text in texts for _, field, _, _ in string.Formatter().parse(str(text)) if field}
                missing += [(path.name, name) for name in named if name.split(".")[0] not in given | {"option"}]
    assert not missing
