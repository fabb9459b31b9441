"""What a profiler costs while its job runs. The same code serves on the host and in the lab."""

import ctypes
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

SECONDS = int(os.environ.get("BENCH_SECONDS", "60"))
COUNTS = (1, 64, 1000)

CHURN = "import numpy\nwhile True: numpy.ones(200 << 20, dtype='u1')"
WORST_CASES = {
    "memory churning": "while :; do workload $(yes take=100 free | head -n 999); done",
    "Python stacks": f'/usr/bin/python3 -c "{CHURN}"',
    "forking in a loop": "while :; do workload take=20 fleeting=20000; done",
    "64 processes churning": "while :; do workload fork=63 $(yes take=20 free | head -n 999); done",
}


def busy(count: int) -> str:
    return f"exec workload take=1 fork={count - 1} compute={count}"


def cpu_seconds(pid: int) -> float:
    """Of all its threads, also those that have ended, of the children that it waited for, and of its GPU driver."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) != 0:
        raise ProcessLookupError(pid)
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    waited_for = (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
    return time.clock_gettime(clock.value) + waited_for + sum(map(cpu_seconds, gpu_drivers(pid)))


def gpu_drivers(pid: int) -> list[int]:
    threads = [task for task in Path(f"/proc/{pid}/task").iterdir() if (task / "comm").read_text() == "gpu\n"]
    return [int(child) for task in threads for child in (task / "children").read_text().split()]


def resident_mib(pid: int, key: str = "VmRSS") -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key)) / 1024


def thread_seconds(pid: int, name: str) -> float:
    """Of the threads whose names begin like this."""
    threads = (
        task for task in Path(f"/proc/{pid}/task").iterdir() if (task / "comm").read_text().startswith(name)
    )
    return sum(int((task / "schedstat").read_text().split()[0]) for task in threads) / 1e9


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
