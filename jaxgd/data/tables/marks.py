"""The punctuation that begins a comment, or stands before a line of names."""

import re

# These begin comments in common languages and file formats, and never a value.
COMMENT_MARKS = ("#", "!", "%", ";", "//")
_MARK = re.compile(
    r"""\s*(
        \#+!?(?!\#|N/A|[A-Z/0]+[!?])     # unlike a spreadsheet's #N/A and #REF!
        | //+ | /\*+ | [!%;*]+
        | [~$@&>'\\^:`]+(?![-+.,\d])     # unlike $5, >100 and ~3
        | [-=]{2,}(?=\ +[^\W\d])         # unlike a sign, a rule, or a dash for a gap
    )\s*""",
    re.VERBOSE,
)
FIRST_CHARACTERS = "#/!%;*~$@&>'\\^:`="  # of the marks, but for the dash, which also begins numbers


def split_mark(text: str) -> tuple[str, str]:
    """The mark that `text` begins with, or nothing, and the text after it. ## and # are one mark."""
    match = _MARK.match(text)
    if not match:
        return "", text
    return "//" if match[1].startswith("//") else match[1][0], text[match.end() :]


def stands_apart(text: str) -> bool:
    """Whether `text` begins with a mark that has a space or nothing after it, as in "! note" but not in "%RH"."""
    match = _MARK.match(text)
    return match is not None and (match.end() > match.end(1) or match.end() == len(text))
