"""Gives a workbook's rows to `workbook.py`, as a process of its own.

calamine holds a sheet as a rectangle, and aborts if it has no room for that. One cell in the far corner of a
sheet would so end a whole ingest. This file imports nothing of dirscand, so that it starts quickly.
"""

import io
import pickle
import resource
import sys
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import Any

_MEMORY = 2 * 2**30


def _value(cell: Any) -> Any:
    if type(cell) is float:
        return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
    if type(cell) in (time, timedelta):
        return str(cell)
    return None if cell == "" else cell


def _column(cells: tuple[Any, ...]) -> Sequence[Any]:
    types = set(map(type, cells))
    if {date, datetime} <= types:  # calamine gives a date for midnight, in a column of times too
        return [datetime.combine(own, time()) if type(own) is date else _value(own) for own in cells]
    return cells if types == {str} and "" not in cells else list(map(_value, cells))


def main() -> None:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    most = resource.getrlimit(resource.RLIMIT_DATA)[1]
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY if most < 0 else min(most, _MEMORY), most))
    book: Any = None
    sheet: Any = None
    rows: Any = None
    answer: Any
    place = None  # the sheet and row that `rows` has come to
    while True:
        question = pickle.load(sys.stdin.buffer)
        try:
            if book is None:
                book = CalamineWorkbook.from_filelike(io.BytesIO(question))
                sheets = [own for own in book.sheets_metadata if own.typ == SheetTypeEnum.WorkSheet]
                answer = [(own.name, own.visible == SheetVisibleEnum.Visible) for own in sheets]
            else:
                name, start, count = question
                if place != (name, start):
                    sheet = sheet if place and place[0] == name else book.get_sheet_by_name(name)
                    rows = islice(sheet.iter_rows() if sheet.start else (), start, None)
                place = name, start + count
                answer = list(zip(*map(_column, zip(*islice(rows, count)))))
        except Exception as error:
            answer = str(error) or type(error).__name__
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
