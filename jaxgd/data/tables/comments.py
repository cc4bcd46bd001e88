"""Whether a line that begins with a mark and holds values is a comment or a row."""

from collections.abc import Iterable

from jaxgd.data.tables.cells import quoted
from jaxgd.data.tables.marks import COMMENT_MARKS, stands_apart
from jaxgd.data.tables.rows import Row, Run, value_places
from jaxgd.errors import InputError


class Comments:
    """The comments in and around one run of rows."""

    def __init__(self, run: Run, above: Iterable[Row] = ()) -> None:
        """Plain comments among the lines `above` the run show which marks the file uses for comments."""
        self.run = run
        self.marks_in_use = {row.mark for row in above if row.is_comment and _is_remark(row)}

    def is_comment(self, row: Row) -> bool:
        """Whether the line can only be a comment."""
        if row.is_comment:  # "# calibrated", with no values
            return not self._is_row_without_values(row)
        if not row.mark or row.mark == self.run.label_mark:  # "#3,8,9" among rows that all begin so
            return False
        if not self._has_shape_of_row(row):  # "% run 2"
            return row.mark in COMMENT_MARKS or stands_apart(row.text)
        if not self.run.begins_with_value:  # "% sand,8,9" among rows that begin with a label
            return row.mark in self.marks_in_use and row.mark in COMMENT_MARKS
        return row.mark in COMMENT_MARKS or self._begins_with_text(row)

    def refuse_doubt(self, row: Row, where: str) -> None:
        """Refuse a line that is about to be read as a row, if it could as well be a comment."""
        if not row.mark or row.mark == self.run.label_mark or self._is_part_of_cell(row):
            return
        raise InputError(
            f"{where} {row.line + 1}: {quoted(row.text.strip())} could be a comment or a row, since it begins with "
            f'"{row.mark}". Begin a comment with "# ". In a row, remove the mark or put the cell in quotes. '
            "To leave out lines, name those to read with --lines."
        )

    def _has_shape_of_row(self, row: Row) -> bool:
        has_width = self.run.least_width <= len(row.cells) and row.width <= len(self.run.kinds)
        return has_width and not set(self.run.values).isdisjoint(value_places(row.kinds))

    def _begins_with_text(self, row: Row) -> bool:
        """Whether a space and some text follow the mark, where a row would have values."""
        return row.has_space_after_mark and (not _is_mark_alone(row) or 1 in self.run.words_in(row))

    def _is_row_without_values(self, row: Row) -> bool:
        """Whether a marked line with no values is still a row, such as "#3,NA,NA" or ">LOQ,>LOQ"."""
        if len(row.cells) != len(self.run.kinds):
            return False
        if row.mark == self.run.label_mark and row.is_missing:
            return True
        is_text = row.has_space_after_mark and any(map(str.isalpha, row.text))
        return row.mark not in COMMENT_MARKS and not is_text

    def _is_part_of_cell(self, row: Row) -> bool:
        """Whether the mark belongs to the first cell, as in @lee, >LOQ, or a star for a value that did not fit."""
        if row.mark in COMMENT_MARKS or row.mark in self.marks_in_use:
            return False
        # A star before a row flags it in some files, and takes it out in others.
        return _is_mark_alone(row) or (row.mark != "*" and not row.has_space_after_mark)


def _is_mark_alone(row: Row) -> bool:
    """Whether the first cell holds nothing but the mark."""
    return not row.first_cell.strip().strip(row.mark)


def _is_remark(row: Row) -> bool:
    """Whether a marked line with no values is free text, and not names such as "#,x,y" or "%RH,T"."""
    return row.width == 1 or row.has_space_after_mark
