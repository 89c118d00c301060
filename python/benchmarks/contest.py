"""Runs one contest: the contestants in turns, each run in a process of its own."""

import gc
import os
import pickle
import subprocess
import sys
import tempfile
import time
import traceback
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy
import samples
import torch

# Gives the arrays that it read, by name. One that wrote gives a function that reads them back.
Timed = Callable[[], Any]

OURS = "gpu-lease"


@dataclass(frozen=True)
class Contestant:
    name: str
    # It takes part if this can be imported.
    module: str
    # Takes the sample and the device, does the imports and set-up, and gives the timed part.
    prepare: Callable[[Path, str], Timed]
    environment: dict[str, str] = field(default_factory=dict)
    on_gpu: bool = True
    on_host: bool = True


@dataclass(frozen=True)
class Contest:
    title: str
    # Ours is the first.
    entrants: list[Contestant]
    # Makes the sample in a fresh folder, and gives it with the checksums that a run must produce.
    make: Callable[[Path], tuple[Path, dict[str, int]]]
    state: str = "cached"
    # Whether a run fills memory that it has just allocated.
    fresh: bool = False
    # The operations in one run. Times are per operation.
    operations: int = 1
    # Where that folder goes, if not in the system's place for temporary files.
    parent: str | None = None


def _checksum(array: Any) -> int:
    if isinstance(array, torch.Tensor):
        array = array.reshape(-1).view(torch.uint8).cpu().numpy()
    return zlib.crc32(array)


def _measure(entrant: Contestant, path: Path, state: str, fresh: bool, device: str) -> Any:
    """The seconds of one run, and the checksums of what it moved."""
    os.environ.update(entrant.environment)
    finish = (lambda: None) if device == "cpu" else torch.cuda.synchronize
    if device != "cpu":
        torch.cuda.set_device(device)
    torch.ones(1 << 20).to(device).clone()  # Starts torch's threads and its GPU context.
    run = entrant.prepare(path, device)
    time.sleep(0.25)  # After their work, torch's threads keep the cores busy for 0.2 s.
    files = samples.files_of(path)
    for file in files:
        samples.set_cache(file, state)
    if fresh:
        # A virtual machine may have handed idle memory to its host, which makes faults slow.
        numpy.ones(2 * sum(file.stat().st_size for file in files), numpy.uint8)
        for file in files:
            samples.set_cache(file, state)
    finish()
    start = time.perf_counter()
    result = run()
    finish()
    seconds = time.perf_counter() - start
    arrays = result() if callable(result) else result
    return seconds, {name: _checksum(array) for name, array in arrays.items()}


def _serve() -> None:
    """Forks for each request, which spares every run the import of torch."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests = os.fdopen(0, "rb")
    gc.freeze()  # A child's collections would otherwise copy all the pages of the imports.
    while requests.peek(1):
        request = pickle.load(requests)
        with tempfile.TemporaryFile() as result:
            if os.fork() == 0:
                try:
                    pickle.dump(_measure(*request), result)
                except Exception:
                    pickle.dump(traceback.format_exc().strip().splitlines()[-1], result)
                result.flush()
                os._exit(0)
            _, status = os.wait()
            result.seek(0)
            answers.write(pickle.dumps(f"wait status {status}") if status else result.read())
            answers.flush()


@cache
def _server(tunables: str) -> Any:
    """glibc reads its tunables only when a program starts."""
    command, pipe = [sys.executable, __file__], subprocess.PIPE
    environment = os.environ | {"GLIBC_TUNABLES": tunables}
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment)


def hold(contest: Contest, device: str, rounds: int) -> dict[str, list[float] | str]:
    """Each contestant's seconds per operation in each round, or why it failed."""
    results: dict[str, list[float] | str] = {entrant.name: [] for entrant in contest.entrants}
    with tempfile.TemporaryDirectory(dir=contest.parent) as folder:
        path, expected = contest.make(Path(folder))
        os.sync()  # Dirty pages cannot be evicted.
        for turn in range(rounds):
            first = turn % len(contest.entrants)
            for entrant in contest.entrants[first:] + contest.entrants[:first]:
                if isinstance(times := results[entrant.name], str):
                    continue
                process = _server(entrant.environment.get("GLIBC_TUNABLES", ""))
                pickle.dump((entrant, path, contest.state, contest.fresh, device), process.stdin)
                process.stdin.flush()
                answer = pickle.load(process.stdout)
                if isinstance(answer, str) or answer[1] != expected:
                    results[entrant.name] = answer if isinstance(answer, str) else "wrong bytes"
                else:
                    times.append(answer[0] / contest.operations)
    return results


if __name__ == "__main__":
    _serve()
