"""The plugin's side of the benchmark. It runs in the lab's native cluster, and writes /lab/out/plugin.json."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from measure import (
    COUNTS,
    SECONDS,
    WORST_CASES,
    WORST_SECONDS,
    Cost,
    median_ms,
    resident_mib,
    settling,
    start,
    steady,
    watch,
)

PLUGSTACK = Path("/etc/slurm/plugstack.conf")


def pids(pattern: str) -> list[int]:
    return [
        int(pid)
        for pid in subprocess.run(["pgrep", "-f", pattern], capture_output=True, check=False).stdout.split()
    ]


def configure(*changes: str) -> None:
    subprocess.check_call(["/lab/guest/slurm.sh", "configure", *changes])


def in_step(options: list[str], script: str, count: int = 1, seconds: int = SECONDS) -> tuple[Cost, float]:
    """All the CPU of slurmstepd and the recorder, and slurmstepd's resident MiB."""
    srun = start(["srun", "--mem=5G", *options, "bash", "-c", script], ".")
    cost = watch(
        lambda: pids("^slurmstepd") + pids("^/usr/local/bin/memprofile record"), settling(count), seconds
    )
    stepd = resident_mib(pids("^slurmstepd")[0])
    subprocess.check_call(["scancel", "--user=root"])
    srun.wait()
    while pids("^slurmstepd"):
        time.sleep(0.1)
    return cost, stepd


def starts() -> dict[str, float]:
    line = PLUGSTACK.read_text()

    def prepare(name: str) -> None:
        # srun and slurmstepd read it anew. The pause lets the last step's slurmstepd end.
        PLUGSTACK.write_text("" if name == "no plugin" else line)
        time.sleep(0.1)

    plain = ["srun", "true"]
    commands = {"no plugin": plain, "srun": plain, "profiled": ["srun", "--mem-profile=1s", "true"]}
    return median_ms(commands, 51, prepare)


def month() -> dict[str, float]:
    """Feeds a real recorder a month of messages, and notes its memory after a tenth of them and after all."""
    with open("messages", "w+b") as messages:
        subprocess.check_call(["/lab/files/generate", "month", "."], stdout=messages)
        whole = messages.tell()
        ours, theirs = socket.socketpair()
        requests = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        version = subprocess.check_output(["memprofile", "--version"], text=True).split()[1]
        command = ["/usr/local/bin/memprofile", "record", "--plugin-version", version, "--uid=0", "--gid=0"]
        subprocess.check_call(command, stdin=theirs.fileno(), stdout=requests.fileno())
        sizes = {}
        for name, offset, length in [("3 days", 0, whole // 10), ("30 days", whole // 10, None)]:
            ours.sendfile(messages, offset, length)
            sizes[name] = resident_mib(pids("^/usr/local/bin/memprofile record")[0])
        ours.close()
    return sizes


def main(parts: list[str]) -> None:
    os.chdir("/home/alice")
    results: dict[str, float] = {}
    configure("slurm.conf:JobAcctGatherType=jobacct_gather/none")
    if "start" in parts:
        results |= starts()
    if "worst" in parts:
        for name, script in WORST_CASES.items():
            results[name] = in_step(["--mem-profile=1s"], script, seconds=WORST_SECONDS)[0].ms_per_second
    if "sampling" in parts:
        for count in COUNTS:
            cost, stepd = in_step(["--mem-profile=1s"], steady(count), count)
            results |= {
                f"plugin {count}": cost.ms_per_second,
                f"recorder {count}": cost.resident_mib,
                f"stepd {count}": stepd,
            }
        results["seconds between writes"] = cost.seconds_between_writes
        results["stepd alone"] = in_step([], steady(64))[1]
        configure("slurm.conf:JobAcctGatherFrequency=1")
        for count in COUNTS:
            results[f"jobacct {count}"] = in_step([], steady(count))[0].ms_per_second
        results |= month()
    Path("/lab/out/plugin.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1:])
