"""Files for ParaView: images and points, as legacy `.vtk`, and images also as XML `.vti`."""

from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.errors import InputError

XML_SUFFIXES = (".vti", ".vtp", ".vtu", ".vtr", ".vts")


def write_image(box: Box, fields: Mapping[str, FloatArray], title: str, path: Path) -> None:
    """Fields as values at the cell centres, which ParaView can contour and render as they are."""
    spacing = " ".join(repr(cell) for cell in box.cell_size)
    origin = " ".join(repr(cell / 2) for cell in box.cell_size)
    with path.open("wb") as file:
        if not _is_xml(path, ".vti"):
            shape = " ".join(map(str, box.shape))
            mesh = f"DIMENSIONS {shape}\nORIGIN {origin}\nSPACING {spacing}"
            _start(file, title, f"STRUCTURED_POINTS\n{mesh}")
            _point_data(file, {name: values.T for name, values in fields.items()}, box.cells)
            return
        extent = " ".join(f"0 {cells - 1}" for cells in box.shape)
        size = 4 * box.cells
        arrays = "".join(
            f'<DataArray type="Float32" Name={quoteattr(name)} format="appended" '
            f'offset="{number * (size + 8)}"/>\n'
            for number, name in enumerate(fields)
        )
        file.write(
            '<VTKFile type="ImageData" version="1.0" byte_order="LittleEndian" '
            f'header_type="UInt64" title={quoteattr(title)}>\n'
            f'<ImageData WholeExtent="{extent}" Origin="{origin}" Spacing="{spacing}">\n'
            f'<Piece Extent="{extent}">\n'
            f"<PointData Scalars={quoteattr(next(iter(fields)))}>\n{arrays}</PointData>\n"
            '</Piece>\n</ImageData>\n<AppendedData encoding="raw">_'.encode()
        )
        for values in fields.values():
            file.write(size.to_bytes(8, "little"))
            file.write(np.ascontiguousarray(values.T, "<f4").data)
        file.write(b"\n</AppendedData>\n</VTKFile>\n")


def write_points(
    position: FloatArray, columns: Mapping[str, FloatArray], title: str, path: Path
) -> None:
    """Points in Mpc/h, each with one value from every column."""
    _is_xml(path, None)
    count = len(position)
    with path.open("wb") as file:
        _start(file, title, f"POLYDATA\nPOINTS {count} double")
        file.write(np.ascontiguousarray(position, ">f8").tobytes())
        file.write(f"\nVERTICES {count} {2 * count}\n".encode())
        file.write(np.column_stack([np.ones(count), np.arange(count)]).astype(">i4").tobytes())
        file.write(b"\n")
        _point_data(file, columns, count)


def _is_xml(path: Path, own: str | None) -> bool:
    """Whether the path ends in this data's `own` XML suffix. The other XML suffixes are refused."""
    suffix = path.suffix.lower()
    if suffix in XML_SUFFIXES and suffix != own:
        allowed = f".vtk or {own}" if own else ".vtk"
        raise InputError(f"ParaView would misread {path.name}. End it in {allowed}.")
    return suffix == own


def _start(file: BinaryIO, title: str, dataset: str) -> None:
    title = ascii(title)[1:-1][:250]
    file.write(f"# vtk DataFile Version 3.0\n{title}\nBINARY\nDATASET {dataset}\n".encode())


def _point_data(file: BinaryIO, fields: Mapping[str, FloatArray], count: int) -> None:
    file.write(f"POINT_DATA {count}\n".encode())
    for name, values in fields.items():
        file.write(f"SCALARS {quote(name)} float\nLOOKUP_TABLE default\n".encode())
        file.write(np.ascontiguousarray(values, ">f4").tobytes() + b"\n")
