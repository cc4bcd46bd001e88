"""Decide whether a line that begins with a marker is a comment or a row of data.

``% run 2`` is a comment, ``#3,8,9`` is a row among other numbered samples, and ``*8,9`` could be either. The decision
compares the line with the rows around it, and uses the markers of the comments above the table. A line that remains in
doubt is an error, because a wrong guess would drop a row or fit one that the user had commented out.
"""

from collections.abc import Iterable

from jaxgd.data.tables.errors import quoted
from jaxgd.data.tables.markers import COMMENT_MARKERS, has_detached_marker
from jaxgd.data.tables.rows import Row, value_indices
from jaxgd.data.tables.runs import RowRun
from jaxgd.errors import InputError


class Comments:
    """Classifies the marked lines in and around one run of rows."""

    def __init__(self, run: RowRun, rows_above: Iterable[Row] = ()) -> None:
        """The plain comments among `rows_above` show which markers this file uses for comments."""
        self.run = run
        self.markers_in_use = {row.marker for row in rows_above if row.is_plain_comment and _is_free_text(row)}

    def is_comment(self, row: Row) -> bool:
        """Return whether the line can only be a comment."""
        if row.is_plain_comment:  # "# calibrated", with no values
            return not self._is_row_without_values(row)
        if not row.marker or row.marker == self.run.label_marker:  # "#3,8,9" among rows that all begin with #
            return False
        if not self._has_shape_of_row(row):  # "% run 2"
            return row.marker in COMMENT_MARKERS or has_detached_marker(row.raw)
        if not self.run.begins_with_value:  # "% sand,8,9" among rows that begin with a label
            return row.marker in self.markers_in_use and row.marker in COMMENT_MARKERS
        return row.marker in COMMENT_MARKERS or self._begins_with_text(row)

    def refuse_possible_comment(self, row: Row, line_prefix: str) -> None:
        """Raise `InputError` if a line that is about to be read as data could as well be a comment."""
        if not row.marker or row.marker == self.run.label_marker or self._marker_is_part_of_cell(row):
            return
        raise InputError(
            '{location}: {text} could be a comment or a row, since it begins with "{marker}". '
            'Begin a comment with "# ". In a row, remove the mark or put the cell in quotes. '
            "To leave out lines, name those to read with --lines.",
            code="comment_or_row",
            location=f"{line_prefix} {row.line + 1}",
            text=quoted(row.raw.strip()),
            marker=row.marker,
        )

    def _has_shape_of_row(self, row: Row) -> bool:
        """Return whether the line is as wide as a row, and has a value in a field where the rows have one."""
        has_row_width = self.run.min_width <= len(row.cells) and row.width <= len(self.run.kinds)
        return has_row_width and not set(self.run.value_indices).isdisjoint(value_indices(row.kinds))

    def _begins_with_text(self, row: Row) -> bool:
        """Return whether a space and some text follow the marker, where a row would have values."""
        return row.has_space_after_marker and (not _is_marker_alone(row) or 1 in self.run.word_indices(row))

    def _is_row_without_values(self, row: Row) -> bool:
        """Return whether a marked line with no values is still a row, such as "#3,NA,NA" or ">LOQ,>LOQ"."""
        if len(row.cells) != len(self.run.kinds):
            return False
        if row.marker == self.run.label_marker and row.is_all_missing:
            return True
        is_text = row.has_space_after_marker and any(map(str.isalpha, row.raw))
        return row.marker not in COMMENT_MARKERS and not is_text

    def _marker_is_part_of_cell(self, row: Row) -> bool:
        """Return whether the marker belongs to the first cell, as in @lee, >LOQ, or *** for an overflow."""
        if row.marker in COMMENT_MARKERS or row.marker in self.markers_in_use:
            return False
        # A star before a row highlights it in some files and excludes it in others, so it stays in doubt.
        return _is_marker_alone(row) or (row.marker != "*" and not row.has_space_after_marker)


def _is_marker_alone(row: Row) -> bool:
    """Return whether the first cell holds nothing but the marker."""
    return not row.first_cell.strip().strip(row.marker)


def _is_free_text(row: Row) -> bool:
    """Return whether a marked line with no values is free text, and not a header such as "#,x,y" or "%RH,T"."""
    return row.width == 1 or row.has_space_after_marker
