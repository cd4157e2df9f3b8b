"""The one reader of tables: FITS, ECSV, IPAC or text as people save it, gzipped or not."""

import csv
import gzip
import re
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from astropy.io import ascii as astropy_ascii
from astropy.table import Column, Table

from lyamap.core.errors import InputError
from lyamap.io.columns import GAPS, SEXAGESIMAL, is_number, repair_numbers

LARGEST_FILE = 1e9  # bytes, once unpacked
FITS = (".fits", ".fit")
HDF5 = b"\x89HDF"  # how such a file starts
DELIMITERS = (",", ";", "\t", "|", " ")
TITLE_LINES = 1000
# A spreadsheet's #N/A or #DIV/0! does not start a comment.
COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?])|%|!|//|```)")
FILLER = ' \t,;|"-=+:'  # all that an empty row or a rule is made of
SUMMARY = re.compile(r"\W*(grand )?(totals?|sum|mean|average)\b", re.IGNORECASE)
BRACKETS = r"\[[^\]]*\]|\((?:[^()]|\([^()]*\))*\)(?:\^?-?\d)?"
LABEL = re.compile(rf"""(?:"[^"]*"|[^\s(\["]+)(?:\s*(?:{BRACKETS}))*""")

Names = Mapping[str, Sequence[str]]
"""For each column, the names that it may have in a file."""


def extension(path: Path) -> str:
    """A file's extension in lower case, before any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def name_of(label: str) -> str:
    """A column's name without its case, quotes, number, spaces or unit."""
    bare = re.sub(r"^\d+:|[(\[].*", "", label.strip(" \t\"'#"))
    return re.sub(r"[\s_-]+", "", bare).lower()


def read_table(
    path: Path, required: Names, *, headerless: bool = False, largest: float = LARGEST_FILE
) -> Table:
    """The table in a file. Its columns keep their labels; `find_columns` looks them up.

    In text, the header is the first line that names the `required` columns, and `meta["comments"]`
    holds the lines above it. A `headerless` table may instead start with those columns, in order.
    """
    if path.stat().st_size > largest:
        raise InputError(f"It is larger than {largest / 1e6:g} MB. Split it, or keep fewer rows.")
    if extension(path) in FITS:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*did not parse as fits unit")
            warnings.filterwarnings("error", "File may have been truncated")
            table = Table.read(path, format="fits", hdu=1)
        table.meta = {key.lower(): value for key, value in table.meta.items()}
        return table
    lines = _read_lines(path, largest)
    first = next((line for line in lines if line.strip()), "")
    if first.startswith("# %ECSV"):
        return Table.read([line for line in lines if line.strip()], format="ascii.ecsv")
    if _is_ipac(lines):
        return Table.read(lines, format="ascii.ipac")
    return _read_text(lines, required, headerless)


def find_columns(table: Table, aliases: Sequence[str]) -> list[Column]:
    """The columns that have any of these names, in the order of the names."""
    keys = [name_of(alias) for alias in aliases]
    return [column for key in keys for label, column in table.items() if name_of(label) == key]


def _read_lines(path: Path, largest: float) -> list[str]:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        pieces = []
        while piece := file.read(2**24):
            pieces.append(piece)
            if file.tell() > largest:
                raise InputError(f"It unpacks to more than {largest / 1e6:g} MB. Split it.")
    if pieces and pieces[0].startswith(HDF5):
        raise InputError("It is an HDF5 file. Give a FITS, ECSV or text table.")
    text = b"".join(pieces).decode("utf-8-sig")
    if "\0" in text:  # at which astropy would start a new cell, and shift the rest of the column
        raise InputError("It holds NUL bytes, so it is not plain text. Save it as UTF-8.")
    if not text.strip():
        raise InputError("It is empty. Give a table.")
    return text.splitlines()


def _is_ipac(lines: list[str]) -> bool:
    """IPAC's header has bars, and its rows have none."""
    rows = [line for line in lines[:TITLE_LINES] if line.strip() and not line.startswith("\\")]
    return len(rows) > 1 and rows[0].startswith("|") and "|" not in rows[-1]


def _read_text(lines: list[str], required: Names, headerless: bool) -> Table:
    start, delimiter, labels = _find_header(lines, required, headerless)
    header = lines[start - 1] if labels else None
    rows = {
        number: _trimmed(line, delimiter)
        for number, line in enumerate(lines[start:], start + 1)
        if line.strip(FILLER) and line != header and not COMMENT.match(line)
    }
    first = _cells(next(iter(rows.values()), ""), delimiter)
    if not labels:
        labels = [*required, *[""] * (len(first) - len(required))]
    elif _starts_with_units([_cells(row, delimiter) for row in islice(rows.values(), 2)]):
        units = [cell.strip(" []") for cell in first]
        if len(units) == len(labels):
            labels = [f"{a} [{b}]" if b else a for a, b in zip(labels, units, strict=True)]
            del rows[next(iter(rows))]
    labels = _unique([label or f"column {number}" for number, label in enumerate(labels, 1)])
    table = _parse(_even_rows(rows, delimiter, len(labels)), delimiter, labels)
    table.meta["comments"] = lines[:start]
    if header is None:
        table.meta["is_headerless"] = True
    return table


def _starts_with_units(rows: list[list[str]]) -> bool:
    """Whether a row without numbers comes before one with them, as a header's second line does."""
    number = re.compile(r"\d(?<!\^\d)(?<!-\d)|nan")
    if len(rows) < 2 or any(map(number.search, rows[0])):
        return False
    if all(is_number(cell) or cell.strip().lower() in GAPS for cell in rows[0]):
        return False
    return any(is_number(cell) or SEXAGESIMAL.search(cell) for cell in rows[1])


def _find_header(lines: list[str], required: Names, headerless: bool) -> tuple[int, str, list[str]]:
    """The index of the first line after the header, the delimiter, and the labels if any."""
    wanted = [{name_of(alias) for alias in aliases} for aliases in required.values()]
    top = [line[:100_000] for line in lines[:TITLE_LINES]]
    commented = None
    for number, line in enumerate(top):
        for delimiter in DELIMITERS:
            text = _trimmed(line.lstrip("#%! "), delimiter)
            labels = LABEL.findall(text) if delimiter == " " else _cells(text, delimiter)
            keys = {name_of(label) for label in labels}
            if all(keys & names for names in wanted):
                header = number + 1, delimiter, [label.strip(' \t"') for label in labels]
                if _fits_next_row(top[number + 1 :], delimiter, len(labels)):
                    return header
                commented = header  # perhaps only a title that mentions the columns
    if headerless:
        return _find_first_row(top, len(required))
    if commented:
        return commented
    names = ", ".join(" or ".join(aliases) for aliases in required.values())
    raise InputError(f"No line names the columns {names}. Add that header.")


def _fits_next_row(lines: list[str], delimiter: str, width: int) -> bool:
    row = next((line for line in lines if line.strip(FILLER) and not COMMENT.match(line)), None)
    return row is None or len(_cells(_trimmed(row, delimiter), delimiter)) == width


def _find_first_row(lines: list[str], width: int) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines):
        for delimiter in (*DELIMITERS[1:], ","):  # commas last, since they may be decimal marks
            cells = _cells(_trimmed(line, delimiter), delimiter)
            if len(cells) >= width and all(is_number(cell) for cell in cells[:width]):
                return number, delimiter, []
    raise InputError(f"It has no rows of {width} or more numbers. Give a table.")


def _trimmed(line: str, delimiter: str) -> str:
    """A line without a comment at its end, a Markdown table's outer bars, or repeated spaces."""
    if "#" in line:
        line = re.sub(r"\s+#\s[^\"]*$", "", line)
    if delimiter == " ":
        return " ".join(line.split())
    bare = line.strip()
    return bare[1:-1] if delimiter == "|" and bare[:1] == bare[-1:] == "|" else line


def _cells(line: str, delimiter: str) -> list[str]:
    if '"' not in line:
        return line.split(delimiter)
    line = line[: csv.field_size_limit()]
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _unique(labels: list[str]) -> list[str]:
    """A repeated label gets trailing spaces, so that both columns are found under its name."""
    seen: dict[str, int] = {}
    unique = []
    for label in labels:
        seen[label] = seen.get(label, -1) + 1
        unique.append(label + " " * seen[label])
    return unique


def _even_rows(rows: dict[int, str], delimiter: str, width: int) -> list[str]:
    """The rows without spare empty cells at their ends. A missing cell would shift the others."""
    even = []
    for number, row in rows.items():
        cells = _cells(row, delimiter)
        if len(cells) < width or any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"Line {number} has {len(cells)} cell(s), but the table has {width} columns: "
                f"{row[:60]!r}.\nFill in every row, with nan for a missing value. With decimal "
                "commas, part the columns by semicolons."
            )
        if SUMMARY.match(row):
            raise InputError(f"Line {number} is a summary, not data: {row[:60]!r}. Remove it.")
        if len(cells) > width:
            row = row.rsplit(delimiter, len(cells) - width)[0]
        if delimiter == "\t":  # astropy would strip the tab beside an empty first or last cell
            if row.startswith("\t"):
                row = '""' + row
            if row.endswith("\t"):
                row += '""'
        even.append(row)
    return even


def _parse(rows: list[str], delimiter: str, labels: list[str]) -> Table:
    if not rows:
        return Table(names=labels)
    names = [str(number) for number in range(len(labels))]
    options = {"format": "no_header", "delimiter": delimiter, "names": names, "guess": False}
    read = partial(astropy_ascii.read, rows, comment=None, **options)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "OverflowError")  # such a column is kept as text
        table = read()
    if any(column.dtype.kind == "U" for column in table.itercols()):
        table = repair_numbers(table, partial(read, converters={"*": str}))
    table.rename_columns(names, labels)
    return table
