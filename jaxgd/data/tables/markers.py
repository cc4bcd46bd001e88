"""Recognise a marker: the punctuation at the start of a line that may begin a comment or a header.

A marker alone does not make a comment, since ``#3`` may be a sample's label and ``%RH`` a column's name. `comments.py`
and `header.py` decide what it means.
"""

import re

# These markers begin comments in common languages and file formats, and never begin a value.
COMMENT_MARKERS = ("#", "!", "%", ";", "//")
# The characters that a marker can begin with. The dash is left out, because it also begins numbers.
MARKER_FIRST_CHARACTERS = "#/!%;*~$@&>'\\^:`="

_MARKER = re.compile(
    r"""\s*(
        \#+!?(?!\#|N/A|[A-Z/0]+[!?])     # unlike a spreadsheet's #N/A and #REF!
        | //+ | /\*+ | [!%;*]+
        | [~$@&>'\\^:`]+(?![-+.,\d])     # unlike $5, >100 and ~3
        | [-=]{2,}(?=\ +[^\W\d])         # unlike a sign, a rule, or a dash for a missing value
    )\s*""",
    re.VERBOSE,
)


def split_marker(line: str) -> tuple[str, str]:
    """Return the marker that begins `line`, or "", and the rest of the line. A repeated marker, ##, is given as #."""
    match = _MARKER.match(line)
    if not match:
        return "", line
    marker = "//" if match[1].startswith("//") else match[1][0]
    return marker, line[match.end() :]


def has_detached_marker(line: str) -> bool:
    """Return whether `line` begins with a marker that a space or nothing follows, as "! note" does and "%RH" not."""
    match = _MARKER.match(line)
    return match is not None and (match.end() > match.end(1) or match.end() == len(line))
