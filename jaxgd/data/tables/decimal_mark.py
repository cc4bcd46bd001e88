"""Choose the decimal mark of a column, which decides whether 1,234 is about one or about a thousand.

The evidence is used in this order: a number in the column that has only one reading, such as 0,5; such a number in
another column; and the custom that goes with the file's separator. If none of these settles it, the column is refused.
"""

from collections.abc import Iterable, Sequence

from jaxgd.data.tables.cells import is_ambiguous, normalized, possible_decimal_marks


def proven_decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return each decimal mark without which one of `cells` could not be read as a number."""
    return {possible_decimal_marks(normalized(cell)) for cell in cells} & {".", ","}


def mark_from_column(texts: Sequence[str]) -> str | None:
    """Return the decimal mark that a column's normalized `texts` prove, "." if it does not matter, or else None."""
    for marks in map(possible_decimal_marks, texts):
        if len(marks) == 1:
            return marks
    return None if any(map(is_ambiguous, texts)) else "."


def mark_from_file(texts: Sequence[str], proven_marks: set[str], separator: str) -> str | None:
    """Return the decimal mark of an ambiguous column, or None if the rest of the file does not settle it.

    Args:
        texts: the column's normalized cells.
        proven_marks: the decimal marks that other cells of the file prove.
        separator: the character between cells.
    """
    has_ambiguous_comma = any("," in text and is_ambiguous(text) for text in texts)
    # Semicolons go with decimal commas, and commas with decimal points. Other columns do not overrule that custom: a
    # version number 1.2 must not turn a German 1,234 into 1234.
    if proven_marks == {"."} and not (has_ambiguous_comma and separator == ";"):
        return "."
    if proven_marks == {","} and (has_ambiguous_comma or separator != ","):
        return ","
    if proven_marks or has_ambiguous_comma or separator == ";":
        return None
    # A program that prints three decimals prints them in every row. So 931 beside 1.497 suggests thousands.
    return "." if separator == "," or all("." in text for text in texts if text) else None
