"""Reading samples from the files that people save."""

import csv
import io
import itertools
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import pandas as pd

_SEPARATORS = ",;\t|"
_LINES_SEARCHED_FOR_HEADER = 100
_PARQUET = b"PAR1\x15"  # its mark, and the first byte of the header that follows, which no text holds
_MISSING = r"(?:|na|#?n/a|<na>|null|none|\.|[+-]?nan(?:\(\w*\))?|-?1\.#(?:ind|qnan)0*)"
_FLAGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_LIKE_A_NUMBER = r"[^\w]*\d[\d.,' ]*(?:e[+-]?\d+)?\D*|[+-]?inf(?:inity)?"  # perhaps with units or marks
_TOTALS = ("total", "totals", "grand total", "sum")
_GROUPED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")


@dataclass(frozen=True)
class Format:
    """What the user has said about the files."""

    encoding: str = "utf-8-sig"
    decimal: str | None = None
    omit_missing: bool = False
    takes_text: bool = False
    """Whether a column of text is data, as it is to a model."""
    weights: str | None = None


def as_text(argument: str) -> str:
    """Where the locale is ASCII, Python leaves an argument's accents as bytes."""
    return argument.encode(errors="surrogateescape").decode(errors="replace")


def read_groups(paths: Sequence[str], by: str | None, values: Sequence[str], form: Format) -> dict[str, pd.DataFrame]:
    """The ``values`` columns of each sample: one for each label in the column ``by``, or else one for each file."""
    by, values = by and as_text(by), [as_text(name) for name in values]
    values += [form.weights] if form.weights and form.weights not in values else []
    wanted = [*values, *([] if by is None else [by])]
    if len({_plain(name) for name in wanted}) < len(wanted):
        raise ValueError(f"A column is named twice among {', '.join(wanted)}. Give --by and each --value its own.")
    if len(set(paths)) < len(paths):
        raise ValueError("A file is listed twice. List each once.")
    tables, labels = [], []
    for path in paths:
        cells, source = _read_cells(path, wanted, form)
        cells = _without_totals(cells, values, source, form)
        tables.append(pd.DataFrame({name: _values(cells[name], source, form) for name in values}))
        labels.append(pd.Series(as_text(path), index=cells.index) if by is None else _labels(cells[by], source))
    grouped = pd.concat(tables, ignore_index=True).groupby(pd.concat(labels).to_numpy(), sort=False)
    return {str(label): rows for label, rows in grouped}


@dataclass(frozen=True)
class _Source:
    name: str
    unit: str = "line"
    separator: str = ","
    totals: tuple[int, ...] = ()
    """The lines whose first cell, whether or not it is wanted, says that they are totals."""

    def at(self, cells: pd.Series, found: pd.Series) -> str:
        """Where the first of the cells that were ``found`` is."""
        return f"{self.name}, {self.unit} {found.idxmax()}: column {cells.name!r}"


def _plain(name: object) -> str:
    return " ".join(str(name).split()).casefold()


def _read_cells(path: str, wanted: Sequence[str], form: Format) -> tuple[pd.DataFrame, _Source]:
    """The wanted columns, indexed by line number."""
    name = "standard input" if path == "-" else path
    with io.BufferedReader(sys.stdin.buffer if path == "-" else io.FileIO(path)) as file:  # type: ignore[type-var]
        if file.peek().startswith(_PARQUET):
            table, source = _read_parquet(file, name, wanted), _Source(name, "row")
        else:
            try:
                table, source = _read_text(io.TextIOWrapper(file, form.encoding), name, wanted)
            except UnicodeError:
                raise ValueError(
                    f"{name} is not {form.encoding.removesuffix('-sig')} text. Save it as CSV in UTF-8, "
                    "or name its encoding, as in --encoding cp1252 or --encoding utf-16."
                ) from None
    if table.empty:
        raise ValueError(f"{name} has no rows of data. Check that it is the right file.")
    return table, source


def _read_parquet(file: BinaryIO, name: str, wanted: Sequence[str]) -> pd.DataFrame:
    try:
        from pyarrow import parquet
    except ImportError:
        raise ValueError(f"{name} is a Parquet file, and reading one needs pyarrow: pip install pyarrow.") from None
    opened = parquet.ParquetFile(file if file.seekable() else io.BytesIO(file.read()))
    stored = opened.schema_arrow.names
    table = opened.read(
        [own for own in stored if _plain(own) in map(_plain, wanted)], use_pandas_metadata=True
    ).to_pandas()
    table = table.reset_index(drop=not any(table.index.names))
    header = [*table, *(own for own in stored if _plain(own) not in map(_plain, table))]
    return pd.DataFrame({own: table.iloc[:, _find(own, header, name)] for own in wanted}).set_axis(table.index + 1)


def _read_text(text: Iterable[str], name: str, wanted: Sequence[str]) -> tuple[pd.DataFrame, _Source]:
    """Line by line, so that only the wanted cells are ever held."""
    top = list(itertools.islice(text, _LINES_SEARCHED_FOR_HEADER))
    skipped, separator = _find_header(top, name, wanted)
    latest = ""
    lines = (latest := line for line in itertools.chain(top[skipped:], text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    cells, numbers, totals = {column: list[str]() for column in wanted}, [], []
    try:
        header = next(reader)
        width = max(index for index, cell in enumerate(header) if cell.strip()) + 1
        places = {column: _find(column, header, name) for column in wanted}
        for row in reader:
            is_quoted_cell = width == 1 and '"' in latest  # as a missing value is written in a lone column
            if not ("".join(row).strip() or is_quoted_cell) or row == header:
                continue
            if len(row) != width and (len(row) < width or "".join(row[width:]).strip()):
                raise ValueError(
                    f"{name}, line {skipped + reader.line_num}: the row has {len(row)} fields, "
                    f"but the header has {width}. "
                    f"Remove the line if it is not data, or put quotes around any value that holds {separator!r}."
                )
            for column, place in places.items():
                cells[column].append(row[place])
            numbers.append(skipped + reader.line_num)
            if _says_total(row[0]):
                totals.append(numbers[-1])
    except csv.Error as error:
        raise ValueError(f"{name}, line {skipped + reader.line_num}: {error}. Check its quotation marks.") from None
    return pd.DataFrame(cells, index=numbers, dtype=str), _Source(name, "line", separator, tuple(totals))


def _find_header(lines: Sequence[str], name: str, wanted: Sequence[str]) -> tuple[int, str]:
    """The number of lines above the header, and the separator: the first that show all the wanted columns."""
    names, nearest = {_plain(column) for column in wanted}, (-1, 0, [""])
    for number, line in enumerate(lines):
        # A lone column has no separator, and its values may hold decimal commas.
        for separator in [s for s in _SEPARATORS if s in line] or ["\t"]:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
            hits = len(names & set(map(_plain, cells)))
            if hits == len(names):
                return number, separator
            if (hits, len(cells)) > nearest[:2]:
                nearest = hits, len(cells), cells
    if not "".join(lines).strip():
        raise ValueError(f"{name} is empty. Check that it is the right file.")
    for column in wanted:
        _find(column, nearest[2], name)
    raise AssertionError("a header with every column would have been returned")


def _find(column: str, header: Sequence[object], name: str) -> int:
    """The position of a column; stray spaces and letter case matter only if they tell two apart."""
    exact = [index for index, cell in enumerate(header) if cell == column]
    matches = exact or [index for index, cell in enumerate(header) if _plain(cell) == _plain(column)]
    if len(matches) > 1:
        raise ValueError(f"{name} has {len(matches)} columns named {column!r}. Rename all but one.")
    if not matches:
        shown = ", ".join(repr(str(cell)[:40]) for cell in header[:30])
        raise ValueError(
            f"{name} has no column {column!r}; its header seems to be {shown}. "
            "Check --by and --value, and that commas, semicolons or tabs separate the columns."
        )
    return matches[0]


def _labels(cells: pd.Series, source: _Source) -> pd.Series:
    labels = cells.astype(str).str.strip()
    blank = cells.isna() | (labels == "")
    if blank.any():
        raise ValueError(f"{source.at(cells, blank)} is empty. Give every row the label of its sample.")
    return labels


def _says_total(cell: object) -> bool:
    return str(cell).strip(" :").casefold() in _TOTALS


def _without_totals(cells: pd.DataFrame, values: Sequence[str], source: _Source, form: Format) -> pd.DataFrame:
    """A last row that alone is marked as totals is no data, if each of its numbers is the sum of those above."""
    line, above = cells.index[-1], cells.iloc[:-1]
    marks = [name for name, cell in cells.iloc[-1].items() if _says_total(cell) and not above[name].eq(cell).any()]
    if above.empty or not (marks or source.totals == (line,)):
        return cells
    for name in (name for name in values if name not in marks):
        rest, last = _parse(above[name], source, form), _parse(cells[name].iloc[-1:], source, form).item()
        if not (
            pd.isna(last)
            or (rest.dtype == float and isinstance(last, float) and abs(last - rest.sum()) <= 0.01 * rest.abs().sum())
        ):
            raise ValueError(
                f"{source.name}, {source.unit} {line} is marked as a row of totals, but column {name!r} does not add "
                "up to it. Remove it, or relabel it if it is data."
            )
    print(f"likeliest: note: {source.name}, {source.unit} {line} is a row of totals, and is left out.", file=sys.stderr)
    return above


def _values(cells: pd.Series, source: _Source, form: Format) -> pd.Series:
    values = _parse(cells, source, form)
    if values.dtype == float and np.isinf(values).any():
        raise ValueError(f"{source.at(cells, np.isinf(values))} is infinite. Correct or remove that row.")
    if cells.name == form.weights and (values < 0).any():
        raise ValueError(f"{source.at(cells, values < 0)} is a negative weight. Correct or remove that row.")
    if values.isna().any() and not form.omit_missing:
        raise ValueError(
            f"{source.at(cells, values.isna())} has no value. Pass --nan-policy omit to leave such rows out."
        )
    return values


def _parse(cells: pd.Series, source: _Source, form: Format) -> pd.Series:
    """Numbers, flags as 1 and 0, or text; with NaN for what is missing. Most of a column's cells decide which."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.astype(float)
    typed = cells.astype(str).mask(cells.isna(), "").str.strip()
    plain = typed.str.casefold()
    missing, is_flag = plain.str.fullmatch(_MISSING), plain.isin(_FLAGS)
    if is_flag.any() and is_flag[~missing].mean() > 0.5:
        if (unread := ~(missing | is_flag | plain.isin(["0", "1"]))).any():
            raise ValueError(
                f"{source.at(cells, unread)} holds {typed[unread].iloc[0][:40]!r} among flags. "
                "Write each as true or false, yes or no, or 1 or 0."
            )
        return plain.replace(_FLAGS).mask(missing, "nan").astype(float)
    if form.takes_text and cells.name != form.weights:
        kinds = pd.Series(plain[~missing].unique())
        if kinds.str.fullmatch(_LIKE_A_NUMBER).mean() <= 0.5 and pd.to_numeric(kinds, errors="coerce").isna().all():
            _refuse_respelled(typed[~missing].drop_duplicates(), source)
            has_order = isinstance(cells.dtype, pd.CategoricalDtype)
            return cells if has_order else typed.mask(missing & (plain != "none"))  # as a treatment, that is a level
    return _parse_numbers(typed, missing, source, form)


def _refuse_respelled(levels: pd.Series, source: _Source) -> None:
    """A second spelling would shift the codes. Short levels, such as the genotypes AA and Aa, differ by case alone."""
    plain = levels.str.normalize("NFKC").str.casefold().str.rstrip(".")
    if (again := plain.duplicated() & (plain.str.len() > 2)).any():
        first, second = levels[plain == plain[again].iloc[0]].iloc[:2]
        raise ValueError(
            f"{source.at(levels, again)} holds {second!r}, and earlier {first!r}. Spell each level one way."
        )


def _parse_numbers(typed: pd.Series, missing: pd.Series, source: _Source, form: Format) -> pd.Series:
    text = typed.str.replace("\N{MINUS SIGN}", "-").mask(missing, "nan")
    if form.decimal == ",":
        text = text.str.replace(".", "?").str.replace(",", ".")
    elif form.decimal is None and source.separator == ";":
        # Those who separate with semicolons may write a thousand as 1.000.
        dotted = text[text.str.contains(".", regex=False)]
        if len(dotted) and dotted.str.fullmatch(_GROUPED_THOUSANDS).all():
            raise ValueError(
                f"{source.at(typed, text == dotted.iloc[0])} holds {dotted.iloc[0]!r}, where the point may mark "
                "decimals or thousands. Pass --decimal . for decimals, or remove the thousands marks."
            )
    unread = pd.to_numeric(text, errors="coerce").isna() & ~missing
    if unread.any():
        value = typed[unread].iloc[0]
        has_comma = form.decimal != "," and re.fullmatch(r"\D?\d*,\d+(e[+-]?\d+)?", value, re.IGNORECASE)
        remedy = (
            "Pass --decimal , if the comma marks decimals; remove it if it marks thousands"
            if has_comma
            else "Write it without units or thousands marks"
        )
        raise ValueError(f"{source.at(typed, unread)} holds {value[:40]!r}, which is not a number. {remedy}.")
    return text.astype(float)  # unlike to_numeric, this rounds correctly
