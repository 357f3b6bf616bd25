#!/usr/bin/env python3
"""Draws one of the profiler's traces as an SVG picture: `scripts/timeline.py TRACE.json PICTURE.svg`."""

from __future__ import annotations

import argparse
import collections
import itertools
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any

Event = dict[str, Any]

WIDTH, LEFT, RIGHT, ROW, GAP = 960, 150, 12, 18, 6
LETTER = 6.7
COLOURS = {
    "host": "#c9ced6",
    "wait": "#f2d9a6",
    "queue": "#9ccbee",
    "device": "#a3d9b1",
    "cache": "#d3b8ea",
    "compile": "#f2a9a0",
    "tune": "#eeb4d6",
    "operator": "#86d2d0",
}


@dataclass
class Picture:
    """Times are in microseconds, as the trace's are."""

    origin: float
    start: float
    end: float
    top: int = 26
    shapes: list[str] = field(default_factory=list)
    kinds: set[str] = field(default_factory=set)

    def x(self, time: float) -> float:
        return LEFT + min(max((time - self.start) / (self.end - self.start), 0), 1) * (WIDTH - LEFT - RIGHT)

    def text(self, x: float, top: float, text: str, room: float, anchor: str = "start") -> None:
        letters = int(room / LETTER)
        text = "".join(letter if letter.isprintable() else "?" for letter in text)
        if len(text) <= letters or letters >= 5:
            shown = escape(text if len(text) <= letters else text[: letters - 1] + "…")
            self.shapes.append(f'<text x="{x:.1f}" y="{top + 12}" text-anchor="{anchor}">{shown}</text>')

    def box(self, x: float, top: float, width: float, kind: str) -> None:
        self.shapes.append(
            f'<rect x="{x:.1f}" y="{top}" width="{width:.1f}" height="{ROW - 1}" fill="{COLOURS[kind]}"/>'
        )

    def track(self, title: str, spans: Iterable[Event]) -> None:
        enclosing: list[float] = []
        drawn_to: dict[int, float] = {}
        for span in sorted(spans, key=lambda span: (span["ts"], -span["dur"])):
            # Sums of floats may put a span's end a little after its neighbour's start.
            enclosing = [end for end in enclosing if end > span["ts"] + 0.0005]
            depth, left, right = len(enclosing), self.x(span["ts"]), self.x(span["ts"] + span["dur"])
            enclosing.append(span["ts"] + span["dur"])
            # One box stands for all that fall on a pixel, which bounds the picture's size.
            if right > drawn_to.get(depth, 0):
                kind = "wait" if ".wait" in span["name"] else span["cat"] if span["cat"] in COLOURS else "host"
                self.kinds.add(kind)
                self.box(left, self.top + depth * ROW, max(right - left - 0.5, 1), kind)
                self.text(left + 3, self.top + depth * ROW, span["name"], right - left - 5)
                drawn_to[depth] = max(right, left + 1)
        self.close_row(title, max(drawn_to) + 1)

    def counter(self, title: str, samples: list[tuple[float, float]]) -> None:
        least, most = min(0, *(value for _, value in samples)), max(0, *(value for _, value in samples))
        height, steps = (2 * ROW - 2) / (most - least or 1), []
        for x, within in itertools.groupby(sorted(samples), key=lambda sample: round(self.x(sample[0]))):
            ys = [self.top + (most - value) * height for _, value in within]
            steps.append(f"H{x}V{min(ys):.1f}V{ys[-1]:.1f}")
        floor = f"{self.top + most * height:.1f}"
        self.shapes.append(f'<path d="M{LEFT} {floor}{"".join(steps)}H{WIDTH - RIGHT}V{floor}" fill="#dde3ea"/>')
        self.text(6, self.top + ROW, f"up to {most:,.8g}", LEFT - 10)
        self.close_row(title, 2)

    def close_row(self, title: str, rows: int) -> None:
        self.text(6, self.top, title, LEFT - 10)
        self.top += rows * ROW + GAP
        self.shapes.append(f'<path d="M0 {self.top - GAP / 2}H{WIDTH}" stroke="#e6e6e6"/>')

    def finish(self) -> str:
        rows, self.shapes = self.shapes, []
        unit = 10 ** math.floor(math.log10((self.end - self.start) / 10))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 10 >= self.end - self.start)
        for tick in range(math.ceil((self.start - self.origin) / step), math.ceil((self.end - self.origin) / step)):
            x = self.x(self.origin + tick * step)
            self.shapes.append(f'<path d="M{x:.1f} 20V{self.top - GAP / 2}" stroke="#e6e6e6"/>')
            self.text(x, 4, f"{tick * step / 1000:g} ms", 2 * (WIDTH - x), "middle")
        for index, kind in enumerate(kind for kind in COLOURS if kind in self.kinds):
            self.box(LEFT + index * 95, self.top + GAP, ROW, kind)
            self.text(LEFT + index * 95 + ROW + 5, self.top + GAP, kind, 70)
        size = f'width="{WIDTH}" height="{self.top + ROW + 2 * GAP}"'
        font = 'font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="11"'
        head = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', f'<rect {size} fill="#fff"/>']
        return "\n".join([*head, *self.shapes, *rows, "</svg>\n"])


def draw(events: list[Event], first: str | None, skip_ms: float, length_ms: float) -> str:
    spans = [event for event in events if event["ph"] == "X"]
    origin = min((span["ts"] for span in spans), default=0)
    start = min((span["ts"] for span in spans if first in (None, span["name"])), default=math.inf) + skip_ms * 1000
    end = min(start + length_ms * 1000, max((span["ts"] + span["dur"] for span in spans), default=0))
    if not start < end:
        raise ValueError("it has no span in that time")
    picture = Picture(origin, start, end)
    titles = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    tracks, counters = collections.defaultdict(list), collections.defaultdict(list)
    for event in events:
        if event["ph"] == "X" and event["ts"] < end and event["ts"] + event["dur"] > start:
            tracks[event["tid"]].append(event)
        elif event["ph"] == "C" and event["ts"] < end:
            # A pool's first value is its bytes in use.
            counters[event["name"]].append((event["ts"], next(iter(event["args"].values()))))
    for track in sorted(tracks):
        picture.track(titles.get(track, f"thread {track}"), tracks[track])
    for name in sorted(counters):
        picture.counter(name, counters[name])
    return picture.finish()


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws one of the profiler's traces as an SVG picture.")
    parser.add_argument("trace", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--from", dest="first", metavar="NAME", help="start at the first span of this name")
    parser.add_argument("--skip", type=float, default=0, metavar="MS", help="start this much later")
    parser.add_argument("--length", type=float, default=math.inf, metavar="MS", help="draw only this much")
    options = parser.parse_args()
    try:
        events = json.loads(options.trace.read_bytes())["traceEvents"]
        options.picture.write_text(draw(events, options.first, options.skip, options.length), encoding="utf-8")
    except (OSError, ValueError) as error:
        parser.exit(1, f"cannot draw {options.trace}: {error}\n")
    except (KeyError, TypeError):
        parser.exit(1, f"cannot draw {options.trace}: it is not a trace of Stoker's\n")


if __name__ == "__main__":
    main()
