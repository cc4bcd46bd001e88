"""Read tables: the one reader behind `fit`, `read_table` and the command.

`open_table` returns a `Table`, whose columns are converted to arrays of shape (rows,) when they are asked for. A file
passes through these stages:

1. `files` loads the bytes and recognises the format. Typed formats, like tables in memory, go to `typed_table`.
2. `text` and `records`, or `workbook`, split the first lines into `rows` of `cells`.
3. `layout_search` finds the header and the pattern of the rows, with the help of `runs` and `header`.
4. `body` picks out the rows of data. For a long text file, `long_text` leaves most of them to pandas.
5. `grid` converts a column, with the help of `decimal_mark`, `times` and `totals`.

The reader does not guess where a wrong guess would change the numbers. It raises an `InputError` that names the line,
the value and the option that settles the doubt. Those messages spell the options as the command's flags, such as
``--decimal``, in Python too. pandas and the libraries for binary formats are imported only when a file needs them.
"""

from jaxgd.data.tables.column import Column
from jaxgd.data.tables.index_order import require_same_order
from jaxgd.data.tables.reader import open_table, read_table
from jaxgd.data.tables.table import Table
from jaxgd.data.tables.values import as_column_values, as_numbers, read_values, to_numbers

__all__ = [
    "Column",
    "Table",
    "as_column_values",
    "as_numbers",
    "open_table",
    "read_table",
    "read_values",
    "require_same_order",
    "to_numbers",
]
