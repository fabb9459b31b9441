"""CPU for each sample on the host: the floor, the peers and `memprofile run`."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from measure import SECONDS, Cost, settling, start, steady, watch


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


def of_run(script: str, count: int = 1, once: str = ".", seconds: int = SECONDS) -> Cost:
    """Measured once the script has made that file."""
    command = ["memprofile", "run", "--", "bash", "-c", script]
    with tempfile.TemporaryDirectory(dir=".") as directory, running(command, directory) as pid:
        time.sleep(1)
        while not Path(directory, once).exists() and family(pid)[1:]:
            time.sleep(1)
        return watch(lambda: [pid], settling(count), seconds)


def of_peers(count: int) -> dict[str, float]:
    """Milliseconds for each sample that the peer really took, as its own log shows."""
    costs = {}
    with (
        tempfile.TemporaryDirectory(dir=".") as directory,
        running(["bash", "-c", steady(count)], directory) as job,
    ):
        time.sleep(2)
        costs["floor"] = floor(family(job))
        peers = {
            "prmon": f"exec prmon --pid {job} --interval 1 --fast-memmon --filename log",
            "pidstat": "exec pidstat -h -r -p ALL -G workload 1 >log",
            "psrecord": f"exec env PYTHONUNBUFFERED=1 psrecord {job} --interval 1 --include-children --log log",
        }
        for name, command in peers.items():
            with running(["bash", "-c", command], directory) as pid:
                costs[name] = per_sample(
                    pid, Path(directory, "log"), f" {job} ".encode() if name == "pidstat" else b"\n"
                )
    with tempfile.TemporaryDirectory(dir=".") as directory:
        duct = [
            "duct",
            "--sample-interval",
            "1",
            "--report-interval",
            "1",
            "-p",
            "duct_",
            "bash",
            "-c",
            steady(count),
        ]
        with running(duct, directory) as pid:
            costs["duct"] = per_sample(pid, Path(directory, "duct_usage.jsonl"), b"\n")
    return costs


def per_sample(pid: int, log: Path, separator: bytes) -> float:
    time.sleep(2)
    before = log.read_bytes().count(separator)
    cost = watch(lambda: [pid], after=0)
    return cost.ms_per_second * SECONDS / (log.read_bytes().count(separator) - before)


def floor(pids: list[int]) -> float:
    return float(subprocess.check_output(["floor", str(SECONDS // 2), *map(str, pids)]))
