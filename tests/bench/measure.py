"""What a profiler costs while its job runs. The same code serves on the host and in the lab."""

import ctypes
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

SETTLING_SECONDS = 8
SECONDS = int(os.environ.get("BENCH_SECONDS", "12"))
# A busy step borrows from its CPU budget and then repays, so it is watched for longer.
WORST_SECONDS = 4 * SECONDS
COUNTS = (1, 64, 1000)

CHURN = "import numpy\nwhile True: numpy.ones(200 << 20, dtype='u1')"
WORST_CASES = {
    "memory churning": "while :; do workload $(yes take=100 free | head -n 999); done",
    "Python stacks": f'/usr/bin/python3 -c "{CHURN}"',
    "forking in a loop": "while :; do workload take=20 fleeting=20000; done",
    "64 processes churning": "while :; do workload fork=63 $(yes take=20 free | head -n 999); done",
}


@dataclass
class Cost:
    ms_per_second: float
    resident_mib: float
    seconds_between_writes: float


def steady(count: int) -> str:
    return f"exec workload take=1 fork={count - 1} sleep=3600"


def settling(count: int) -> int:
    """A step is steady once each of its processes has been read, which the CPU budget spreads out."""
    return SETTLING_SECONDS + count // 35


def cpu_seconds(pid: int) -> float:
    """Of all its threads, also those that have ended, and of the children that it waited for."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) != 0:
        raise ProcessLookupError(pid)
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return time.clock_gettime(clock.value) + (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def resident_mib(pid: int, key: str = "VmRSS") -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key)) / 1024


def watch(find: Callable[[], Iterable[int]], after: float, seconds: int = SECONDS) -> Cost:
    time.sleep(after)
    pids = list(find())
    before, began, written = sum(map(cpu_seconds, pids)), time.monotonic(), writes(pids[-1])
    time.sleep(seconds)
    spent, passed = sum(map(cpu_seconds, pids)) - before, time.monotonic() - began
    return Cost(1000 * spent / passed, resident_mib(pids[-1]), passed / max(writes(pids[-1]) - written, 1))


def writes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/io").read_text().split("syscw:")[1].split()[0])


def start(command: list[str], directory: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
    )


def median_ms(
    commands: dict[str, list[str]], rounds: int, prepare: Callable[[str], object] = str
) -> dict[str, float]:
    """Taken in turns, so that a change in the machine's load hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in commands}
    with tempfile.TemporaryDirectory(dir=".") as directory:
        for _ in range(rounds):
            for name, command in commands.items():
                prepare(name)
                began = time.perf_counter()
                if start(command, directory).wait() != 0:
                    raise RuntimeError(f"{command} failed")
                times[name].append(1000 * (time.perf_counter() - began))
    return {name: sorted(each)[rounds // 2] for name, each in times.items()}


def table(titles: list[str], rows: Iterable[Iterable[object]]) -> None:
    print(f"\n| {' | '.join(titles)} |\n| --- |{' ---: |' * (len(titles) - 1)}")
    for row in rows:
        cells = (
            f"{cell:.{0 if cell >= 100 else 1 if cell >= 10 else 2}f}"
            if isinstance(cell, float)
            else str(cell)
            for cell in row
        )
        print(f"| {' | '.join(cells)} |", flush=True)
