"""Small bodies that ask for a great deal of memory."""

import json

from daemon import csv_of


def sparse_json(rows=15_000, columns=10_000):
    """Rows of one cell each, which as a table are `rows` by `columns`."""
    return json.dumps([{f"c{row % columns}": 1} for row in range(rows)]).encode()


def categories_table(rows=4000, columns=250, levels=20):
    """Each column becomes one input for each of its levels."""
    table = {
        f"c{column}": [
            chr(97 + (row * (column + 1) + row // levels) % levels) for row in range(rows)
        ]
        for column in range(columns)
    }
    return csv_of(table | {"y": [row % 101 / 7 for row in range(rows)]})
