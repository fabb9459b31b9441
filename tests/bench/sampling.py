"""CPU for each sample on the host: the floor, the peers and `memprofile run`."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from measure import SECONDS, busy, cpu_seconds, start


@contextmanager
def running(command: list[str], directory: str) -> Iterator[int]:
    process = start(command, directory)
    try:
        yield process.pid
    finally:
        # Some peers give their command a session of its own.
        for pid in reversed(family(process.pid)):
            try:
                os.kill(pid, signal.SIGKILL)
            except ProcessLookupError:
                pass
        process.wait()


def family(pid: int) -> list[int]:
    try:
        children = [
            child
            for task in Path(f"/proc/{pid}/task").iterdir()
            for child in (task / "children").read_text().split()
        ]
    except OSError:
        return []
    return [pid] + [member for child in children for member in family(int(child))]


def own_ms_per_second(run: int, seconds: float) -> float:
    """All that `run` and its companion, which is its first child, have taken since they began."""
    return 1000 * sum(map(cpu_seconds, family(run)[:2])) / seconds


def of_run(script: str) -> float:
    command = ["memprofile", "run", "--", "bash", "-c", script]
    with tempfile.TemporaryDirectory(dir=".") as directory, running(command, directory) as pid:
        time.sleep(SECONDS)
        return own_ms_per_second(pid, SECONDS)


def of_all(count: int) -> dict[str, float]:
    """Milliseconds for each sample. All watch one job, and a peer's samples are counted in its own log."""
    with tempfile.TemporaryDirectory(dir=".") as directory, ExitStack() as stack:

        def begin(script: str) -> int:
            return stack.enter_context(running(["bash", "-c", script], directory))

        began = time.monotonic()
        duct = begin(
            f"exec duct --sample-interval 1 --report-interval 1 -p duct_ memprofile run -- bash -c '{busy(count)}'"
        )
        while len(family(duct)) < count + 3:
            time.sleep(0.1)
        _, run, _, job, *_ = family(duct)
        peers = {
            "prmon": (
                begin(f"exec prmon --pid {job} --interval 1 --fast-memmon --filename prmon"),
                "prmon",
                b"\n",
            ),
            "pidstat": (
                begin("exec pidstat -h -r -p ALL -G workload 1 >pidstat"),
                "pidstat",
                f" {job} ".encode(),
            ),
            "psrecord": (
                begin(f"exec env PYTHONUNBUFFERED=1 psrecord {job} --interval 1 --include-children --log ps"),
                "ps",
                b"\n",
            ),
            "duct": (duct, "duct_usage.jsonl", b"\n"),
        }

        def progress() -> dict[str, tuple[float, int]]:
            return {
                name: (cpu_seconds(pid), Path(directory, log).read_bytes().count(end))
                for name, (pid, log, end) in peers.items()
            }

        # The peers are spared their start, and memprofile is not.
        time.sleep(4)
        before = progress()
        costs = {"floor": float(subprocess.check_output(["floor", str(SECONDS - 5), *map(str, family(job))]))}
        for name, (seconds, samples) in progress().items():
            costs[name] = 1000 * (seconds - before[name][0]) / (samples - before[name][1])
        return costs | {"run": own_ms_per_second(run, time.monotonic() - began)}
