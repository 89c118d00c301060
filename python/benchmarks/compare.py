"""Times gpu_lease beside every peer that is installed, and the plain way of doing the same job.

Contestants take turns, each run in a fresh process that has imported its library and, on a GPU,
made its context. Before each run the page cache is filled or emptied and checked. After it, the
bytes are checked.
"""

import argparse
import dataclasses
import importlib.util
import json
import math
import statistics
from pathlib import Path

import checkpoints
import files
import gpu_lease
import pools
import samples
import torch
from contest import OURS, Contestant, hold


def figure(times: list[float]) -> str:
    """The median, and half the range."""
    median = statistics.median(times)
    unit, scale = ("ns", 1e9) if median < 1e-6 else ("µs", 1e6) if median < 1e-3 else ("ms", 1e3)
    decimals = max(0, 2 - math.floor(math.log10(median * scale)))
    return f"{median * scale:.{decimals}f} {unit} ±{(max(times) - min(times)) / median / 2:.0%}"


def show(title: str, results: dict[str, list[float] | str]) -> None:
    ours = results[OURS]
    if isinstance(ours, str):
        raise SystemExit(f"{title}: {OURS} failed: {ours}")
    for name, theirs in list(results.items())[1:]:
        if isinstance(theirs, str):
            cells = f"failed: {theirs} |"
        else:
            cells = f"{figure(theirs)} | {statistics.median(theirs) / statistics.median(ours):.2f}x"
        print(f"| {title} | {figure(ours)} | {name} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, metavar="FILE", help="checkpoints to load")
    parser.add_argument("--device", default="cpu", help="as torch names it (default: cpu)")
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="work to time")
    parser.add_argument("--skip", nargs="+", default=[], metavar="TEXT", help="peers to leave out")
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every run there")
    options = parser.parse_args()
    device = "cuda:0" if options.device == "cuda" else options.device

    def takes_part(entrant: Contestant) -> bool:
        skipped = entrant.name != OURS and any(it in entrant.name for it in options.skip)
        fits = entrant.on_host if device == "cpu" else entrant.on_gpu
        return fits and not skipped and importlib.util.find_spec(entrant.module) is not None

    if samples.scaled(1000) != 1000:
        print("This run only checks that the benchmarks work. Its figures mean nothing.")
    print(f"gpu_lease {gpu_lease.__version__}, torch {torch.__version__}, into {device}\n")
    print(f"| Work | {OURS} | Against | Theirs | Speed-up |\n|---|---|---|---|---|")
    seconds = {}
    for contest in [*checkpoints.contests(options.models), *files.contests(), *pools.contests()]:
        if takes_part(contest.entrants[0]) and any(it in contest.title for it in options.only):
            entrants = list(filter(takes_part, contest.entrants))
            results = hold(dataclasses.replace(contest, entrants=entrants), device, options.rounds)
            show(contest.title, results)
            seconds[contest.title] = results
            if options.json:
                text = json.dumps({"device": device, "seconds": seconds}, indent=1)
                options.json.write_text(text + "\n")
    if not seconds:
        raise SystemExit(f"no work on {device} has any of {options.only} in its name")


if __name__ == "__main__":
    main()
