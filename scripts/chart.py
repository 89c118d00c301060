#!/usr/bin/env python3
"""Draws docs/speed.svg, the README's chart, from the tables in docs/performance.md."""

from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"

# The label to draw, and the first and third cells of the row that has the figure.
BARS = [
    ("Lease and release", "alloc/4 KiB to 64 MiB, one thread", "mutex and hash maps"),
    ("Lease and release 4 KiB", "alloc/4 KiB", "mimalloc"),
    ("Read 1 GB, cached", "read/1 GB, cached", "std::fs::read"),
    ("Read 1 GB, uncached", "read/1 GB, uncached", "fio, best setting"),
    ("Read 4 KiB, cached", "read/4 KiB a call, cached", "pread"),
    ("Random 4 KiB reads, uncached", "batch/random 4 KiB, uncached", "O_DIRECT pread, 16 threads"),
    ("Write 1 GiB durably", "write/1 GiB, durable", "write_all, sync_all"),
    ("Load gpt2, cached", "load/gpt2, cached", "safetensors, mmap and copy"),
    ("Load gpt2, uncached", "load/gpt2, uncached", "safetensors, mmap and copy"),
]

WIDTH, LEFT, TOP, ROW = 880, 460, 56, 30


def speed_ups() -> dict[tuple[str, str], float]:
    lines = (DOCS / "performance.md").read_text(encoding="utf-8").splitlines()
    rows = ([cell.strip(" *") for cell in line.strip("|").split("|")] for line in lines)
    return {
        (cells[0], cells[2]): float(cells[4].removesuffix("x"))
        for cells in rows
        if len(cells) >= 5 and cells[4][:1].isdigit()
    }


def draw() -> str:
    known = speed_ups()
    bars = [(label, rival, known[work, rival]) for label, work, rival in BARS]
    unit = (WIDTH - LEFT - 70) / max(ratio for _, _, ratio in bars)
    bottom = TOP + ROW * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 30}"'
        ' font-family="sans-serif" font-size="13" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="16" y="30" font-size="16" font-weight="bold">'
        "Speed-up of gpu-lease, on two cores and host memory</text>",
    ]
    for index, (label, rival, ratio) in enumerate(bars):
        top, length = TOP + ROW * index, ratio * unit
        parts += [
            f'<text x="{LEFT - 10}" y="{top + 15}" text-anchor="end">{escape(label)}'
            f' <tspan fill="#6e7781">vs {escape(rival)}</tspan></text>',
            f'<rect x="{LEFT}" y="{top}" width="{length:.1f}" height="20" fill="#2f6fb3"/>',
            f'<text x="{LEFT + length + 8:.1f}" y="{top + 15}">{ratio:.1f}x</text>',
        ]
    even = f"{LEFT + unit:.1f}"
    parts += [
        f'<path d="M{even} {TOP - 6}V{bottom}" stroke="#1f2328" stroke-dasharray="3"/>',
        f'<text x="{even}" y="{bottom + 16}" text-anchor="middle" fill="#6e7781">equal</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(draw(), encoding="utf-8")
