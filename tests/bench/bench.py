"""Prints the tables of docs/performance.md."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import reading
import sampling
from measure import COUNTS, SECONDS, WORST_CASES, WORST_SECONDS, median_ms, steady, table

HERE = Path(__file__).resolve().parent
PARTS = ["sampling", "worst", "start", "reading"]
TIMES_CHEAPER = {1: 4, 64: 15, 1000: 20}


def with_plugin(parts: list[str]) -> dict[str, float]:
    command = f"BENCH_SECONDS={SECONDS} python3 -B /lab/files/bench/in_lab.py {' '.join(parts)}"
    environment = os.environ | {"LAB_PROFILE": "release", "LAB_OUT": os.getcwd()}
    subprocess.check_call(
        [HERE.parent / "lab/run.sh", "native", command, HERE, str(shutil.which("generate"))], env=environment
    )
    results: dict[str, float] = json.loads(Path("plugin.json").read_text())
    return results


def sampling_tables(plugin: dict[str, float]) -> None:
    costs, ratios = [], []
    for count in COUNTS:
        peers = sampling.of_peers(count) | {"jobacct_gather/linux": plugin[f"jobacct {count}"]}
        ours = [plugin[f"plugin {count}"], sampling.of_run(steady(count), count).ms_per_second]
        costs.append([count, *peers.values(), *ours])
        cheapest = min((name for name in peers if name != "floor"), key=lambda name: peers[name])
        ratios.append([count, cheapest, *(peers[cheapest] / cost for cost in ours), TIMES_CHEAPER[count]])
    table(["CPU ms a sample", *peers, "plugin", "run"], costs)
    table(["Times cheaper", "than", "plugin", "run", "Target"], ratios)

    with sampling.running(["bash", "-c", steady(2000)], "."):
        beside_others = sampling.of_run(steady(1)).ms_per_second
    large = sampling.of_run("exec workload take=4096 touch=ready sleep=3600", once="ready").ms_per_second
    table(
        ["One process under run", "CPU ms a second"],
        [["Alone", costs[0][-1]], ["Beside 2,000 of another job", beside_others], ["Holding 4 GiB", large]],
    )
    more_in_stepd = plugin["stepd 64"] - plugin["stepd alone"]
    footprint: list[list[object]] = [
        ["More in slurmstepd with 64 processes, MiB", more_in_stepd, "at most 2"],
        ["The recorder with 64 processes, resident MiB", plugin["recorder 64"], "at most 8"],
        ["The recorder after 3 simulated days, resident MiB", plugin["3 days"], ""],
        ["After 30", plugin["30 days"], "flat"],
        ["Seconds between a steady step's writes", plugin["seconds between writes"], "at least 5"],
    ]
    table(["Footprint", "Measured", "Target"], footprint)


def worst_table(plugin: dict[str, float]) -> None:
    rows = (
        [name, plugin[name] / 10, sampling.of_run(script, seconds=WORST_SECONDS).ms_per_second / 10, 1]
        for name, script in WORST_CASES.items()
    )
    table(["Percent of a core", "plugin", "run", "Target"], rows)


def start_table(plugin: dict[str, float]) -> None:
    host = median_ms({"time": ["/usr/bin/time", "true"], "run": ["memprofile", "run", "--", "true"]}, 301)
    pairs = [
        ("Profiled `srun true`, against unprofiled", plugin["profiled"], plugin["srun"], 1.6),
        ("Unprofiled `srun true`, against no plugin", plugin["srun"], plugin["no plugin"], "none"),
        ("`memprofile run -- true`, against GNU time", host["run"], host["time"], 5),
    ]
    table(
        ["Start and end", "ms", "Against", "Ratio", "Target"],
        ([name, a, b, a / b, str(target)] for name, a, b, target in pairs),
    )


def main(parts: list[str]) -> None:
    if unknown := set(parts) - set(PARTS):
        sys.exit(f"bench: no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    plugin = with_plugin(parts) if parts != ["reading"] else {}
    for part, report in [("sampling", sampling_tables), ("worst", worst_table), ("start", start_table)]:
        if part in parts:
            report(plugin)
    if "reading" in parts:
        reading.report()


if __name__ == "__main__":
    # Not /tmp, which may be memory.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        os.chdir(scratch)
        main(sys.argv[1:] or PARTS)
