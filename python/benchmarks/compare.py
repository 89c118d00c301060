"""Times gpu_lease against every peer that is installed.

Contestants take turns, each run in a fresh process that has imported its library and, on a GPU,
made its context. Before each run twice the file's size in memory is touched and freed, and the
page cache is filled or emptied and checked. After it, every byte is checked.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import contestants
import gpu_lease
import gpu_lease.torch
import numpy
import torch
from contestants import Contestant

WORK = ("load", "tiny", "reads", "pool")
TINY_TENSORS = 20_000


@dataclass
class Contest:
    title: str
    entrants: list[Contestant]
    path: str = ""
    cached: bool = True
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)
    unit: tuple[str, float] = ("ms", 1e3)


def set_cache(path: str, cached: bool) -> None:
    with gpu_lease.File(path) as file:
        for _ in range(5):
            if cached:
                with open(path, "rb", buffering=0) as plain:
                    while plain.read(1 << 20):
                        pass
            else:
                file.sync()
                file.evict()
            try:
                share = file.cached_bytes() / file.size()
            except OSError:
                print("warning: this kernel does not say what is cached", file=sys.stderr)
                return
            if abs(share - cached) < 0.01:
                return
    raise RuntimeError(f"{share:.0%} of {path} is in the page cache")


def measure(contestant: Contestant, path: str, cached: bool, device: str) -> Any:
    """The seconds of one run, and the checksums of what it read."""
    os.environ.update(contestant.environment)
    finish = (lambda: None) if device == "cpu" else torch.cuda.synchronize
    if device != "cpu":
        torch.cuda.set_device(device)
    torch.ones(1 << 20).to(device).clone()  # Starts torch's threads and its GPU context.
    run = contestant.prepare(path, device, **contestant.settings)
    if path:
        set_cache(path, cached)
        # A virtual machine may have handed idle memory to its host, which makes faults slow.
        numpy.ones(2 * os.path.getsize(path), numpy.uint8)
        set_cache(path, cached)
    finish()
    start = time.perf_counter()
    tensors = run()
    finish()
    seconds = time.perf_counter() - start
    as_bytes = ((name, it.reshape(-1).view(torch.uint8).cpu()) for name, it in tensors.items())
    return seconds, {name: zlib.crc32(data.numpy()) for name, data in as_bytes}


def serve() -> None:
    """Forks for each request, which spares every run the import of torch."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        request = pickle.load(requests)
        with tempfile.TemporaryFile() as result:
            if os.fork() == 0:
                try:
                    pickle.dump(measure(*request), result)
                except Exception:
                    pickle.dump(traceback.format_exc().strip().splitlines()[-1], result)
                result.flush()
                os._exit(0)
            _, status = os.wait()
            result.seek(0)
            answers.write(pickle.dumps(f"wait status {status}") if status else result.read())
            answers.flush()


@cache
def server(tunables: str) -> Any:
    """glibc reads its tunables only when a program starts."""
    command, pipe = [sys.executable, __file__, "--serve"], subprocess.PIPE
    environment = os.environ | {"GLIBC_TUNABLES": tunables}
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment)


def checksums(contest: Contest) -> dict[str, int]:
    sums = {}
    with open(contest.path or os.devnull, "rb") as file:
        for name, (offset, size) in contest.ranges.items():
            file.seek(offset)
            sums[name] = zlib.crc32(file.read(size))
    return sums


def hold(contest: Contest, device: str, rounds: int) -> Iterator[dict[str, Any]]:
    expected = checksums(contest)
    times: dict[str, list[float]] = {entrant.name: [] for entrant in contest.entrants}
    failures: dict[str, str] = {}
    for turn in range(rounds):
        first = turn % len(contest.entrants)
        for entrant in contest.entrants[first:] + contest.entrants[:first]:
            if entrant.name in failures:
                continue
            process = server(entrant.environment.get("GLIBC_TUNABLES", ""))
            pickle.dump((entrant, contest.path, contest.cached, device), process.stdin)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
            if isinstance(answer, str) or answer[1] != expected:
                failures[entrant.name] = answer if isinstance(answer, str) else "wrong bytes"
            else:
                times[entrant.name].append(answer[0] * contest.unit[1])
    if "gpu-lease" in failures:
        raise SystemExit(f"{contest.title}: gpu-lease failed: {failures['gpu-lease']}")
    for name, runs in times.items():
        row = {"work": contest.title, "contestant": name, "unit": contest.unit[0]}
        if name in failures:
            yield row | {"error": failures[name]}
        else:
            median = statistics.median(runs)
            ratio = median / statistics.median(times["gpu-lease"])
            yield row | {"median": median, "ratio": ratio, "runs": runs}


def show(rows: list[dict[str, Any]]) -> None:
    print(f"\n{rows[0]['work']} ({rows[0]['unit']}: median, least to most, time over ours)")
    for row in rows:
        figures = row.get("error") or (
            f"{row['median']:9.1f} {min(row['runs']):9.1f} to {max(row['runs']):<9.1f}"
            f" {row['ratio']:5.2f}x"
        )
        print(f"  {row['contestant']:32} {figures}")
    for label, hugetlb in ("", False), (" with glibc's huge pages", True):
        peers = [row for row in rows[1:] if "ratio" in row]
        peers = [row for row in peers if (contestants.HUGETLB in row["contestant"]) == hugetlb]
        if peers:
            print(f"  lead over the fastest peer{label}: {min(it['ratio'] for it in peers):.2f}x")
    sys.stdout.flush()


def made_up(scratch: str) -> Path:
    """2 GB of layers, saved by safetensors so that the data lies as in a published checkpoint."""
    import safetensors.torch

    shapes = [(2048,), (2048, 2048), (2048, 8192)] * 24
    tensors = {f"layers.{index}.weight": torch.rand(shape) for index, shape in enumerate(shapes)}
    path = Path(scratch, "made-up.safetensors")
    safetensors.torch.save_file(tensors, path)
    os.sync()
    return path


def contests(paths: list[Path], work: list[str], scratch: str) -> Iterator[Contest]:
    states = {"uncached": False, "cached": True}
    if not paths and {"load", "reads"} & set(work):
        paths = [made_up(scratch)]
    for path in paths if "load" in work else []:
        name = next((it for it in path.parts if it.startswith("models--")), path.name)
        for state, cached in states.items():
            title = f"Load {name.split('--')[-1]}, {path.stat().st_size / 1e6:.0f} MB, {state}"
            ranges = contestants.extents(str(path))
            yield Contest(title, contestants.LOADERS, str(path), cached, ranges)
    if "tiny" in work:
        tiny = f"{scratch}/tiny.safetensors"
        gpu_lease.torch.save_file({f"t{n}": torch.rand(4, 8) for n in range(TINY_TENSORS)}, tiny)
        title, ranges = f"{TINY_TENSORS:,} tensors of 128 bytes", contestants.extents(tiny)
        yield Contest(f"{title}, load_file", contestants.TINY_AT_ONCE, tiny, True, ranges)
        yield Contest(f"{title}, get_tensor", contestants.TINY_ONE_BY_ONE, tiny, True, ranges)
    if "reads" in work:
        largest = str(max(paths, key=os.path.getsize))
        ranges = {str(index): item for index, item in enumerate(contestants.scattered(largest))}
        for state, cached in states.items():
            title = f"{contestants.READS:,} scattered reads of 4 to 64 KiB, {state}"
            yield Contest(title, contestants.READERS, largest, cached, ranges)
    for memory, entrants in contestants.POOLS.items() if "pool" in work else []:
        title = f"Lease, use on a stream and release 1 MiB of {memory} memory"
        yield Contest(title, entrants, unit=("ns", 1e9 / contestants.LEASES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", nargs="*", type=Path, help="default: a made-up one")
    parser.add_argument("--device", default="cpu", help="as torch names it (default: cpu)")
    parser.add_argument("--work", nargs="+", choices=WORK, default=WORK, help="default: all")
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    parser.add_argument("--skip", nargs="+", default=[], metavar="TEXT", help="peers to leave out")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every run there")
    options = parser.parse_args()
    device = "cuda:0" if options.device == "cuda" else options.device

    def takes_part(entrant: Contestant) -> bool:
        skipped = entrant.name != "gpu-lease" and any(it in entrant.name for it in options.skip)
        fits = not entrant.needs_gpu if device == "cpu" else contestants.HUGETLB not in entrant.name
        return fits and not skipped and importlib.util.find_spec(entrant.module) is not None

    rows: list[dict[str, Any]] = []
    print(f"gpu_lease {gpu_lease.__version__}, torch {torch.__version__}, into {device}")
    with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(KeyboardInterrupt):
        for contest in contests(options.checkpoints, options.work, scratch):
            contest.entrants = list(filter(takes_part, contest.entrants))
            if contest.entrants:
                results = list(hold(contest, device, options.rounds))
                show(results)
                rows += results
    if options.json:
        options.json.write_text(json.dumps({"device": device, "rows": rows}, indent=1) + "\n")


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["--serve"] else main()
