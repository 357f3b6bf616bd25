"""Draws docs/performance.svg from the tables of docs/performance.md. With --check, fails if it is out of date."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
WIDTH, LINE, LABELS_END, LEVEL, DOUBLING = 900, 19, 385, 570, 50
FASTER, SLOWER = "#2b7bba", "#d9822b"


@dataclass(frozen=True)
class Row:
    part: str
    work: str
    speed: float


def rows(page: str) -> Iterator[Row]:
    """The rows of every table that has a column called Speed."""
    part = ""
    for block in page.split("\n\n"):
        if block.startswith("## "):
            part = block[3:]
        table = [[cell.strip() for cell in line.strip("|").split("|")] for line in block.splitlines()]
        for cells in table[2:] if table and "Speed" in table[0] else []:
            named = dict(zip(table[0], cells, strict=True))
            yield Row(part, cells[0].replace("`", ""), float(named["Speed"]))


def x_of(speed: float) -> int:
    return round(LEVEL + DOUBLING * math.log2(speed))


def text(x: int, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}"{style}>{escape(words)}</text>'


def draw(listed: list[Row]) -> str:
    shapes, y, part = [], 56, ""
    for row in listed:
        if row.part != part:
            y, part = y + LINE + 6, row.part
            shapes.append(text(10, y, part, ' font-weight="bold"'))
        y += LINE
        left, right = sorted((LEVEL, x_of(row.speed)))
        colour = FASTER if row.speed >= 1 else SLOWER
        shapes.append(text(LABELS_END, y, row.work, ' text-anchor="end"'))
        shapes.append(f'<rect x="{left}" y="{y - 11}" width="{max(right - left, 1)}" height="13" fill="{colour}"/>')
        shapes.append(text(WIDTH - 10, y, f"{row.speed:g}", ' text-anchor="end"'))
    axis = [text(10, 22, "Stoker's speed relative to its fastest peer, on a logarithmic scale. Above 1 is faster.")]
    for power in range(-3, 6):
        x, label = x_of(2**power), str(2**power) if power >= 0 else f"1/{2**-power}"
        axis.append(f'<path d="M{x} 58V{y + 8}" stroke="{"#ddd" if power else "#666"}"/>')
        axis.append(text(x, 52, label, ' text-anchor="middle"'))
    size = f'viewBox="0 0 {WIDTH} {y + 20}" font-family="sans-serif" font-size="12"'
    opening = [f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', '<rect width="100%" height="100%" fill="#fff"/>']
    return "\n".join([*opening, *axis, *shapes, "</svg>\n"])


def main() -> None:
    chart, drawn = DOCS / "performance.svg", draw(list(rows((DOCS / "performance.md").read_text(encoding="utf-8"))))
    if "--check" not in sys.argv:
        chart.write_text(drawn, encoding="utf-8")
    elif chart.read_text(encoding="utf-8") != drawn:
        sys.exit(f"{chart} is out of date; run `make generate`")


if __name__ == "__main__":
    main()
