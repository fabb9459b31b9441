"""How right the lines are, and what they cost. It prints the tables of docs/code.md."""

import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import peers
from desk import HERE, Desk, Outcome, busy_cpus, the_desk

RUNS = int(os.environ.get("RUNS", "3"))
PROGRAMS = sorted(
    (path.name for path in HERE.glob("programs/*.*") if path.name not in ["weigh.py", "stages.py"]),
    key=lambda name: (not name.endswith(".py"), name),
)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    print(f"\nLoad average {os.getloadavg()[0]:.1f}\n")
    row(*cells)
    row(*["---"] * len(cells))


def score(outcomes: list[Outcome]) -> str:
    right, sized = sum(o.top_is_right for o in outcomes), sum(o.is_sized for o in outcomes)
    return f"{right}, {sized} of {len(outcomes)}" if outcomes else ""


def table(columns: dict[str, Callable[[str], Outcome | None]]) -> None:
    heading("Program", *columns)
    totals: dict[str, list[Outcome]] = {name: [] for name in columns}
    for source in PROGRAMS:
        outcomes = {name: [o for _ in range(RUNS) if (o := run(source))] for name, run in columns.items()}
        row(f"`{source}`", *map(score, outcomes.values()))
        for name, some in outcomes.items():
            totals[name] += some
    row("All", *map(score, totals.values()))


def lines(desk: Desk) -> None:
    def ours(source: str, before: list[str]) -> Outcome:
        return desk.outcome(source, desk.profile(desk.command(source), before))

    one_cpu = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    table(
        {
            "memprofile": lambda source: ours(source, []),
            "On one CPU": lambda source: ours(source, one_cpu),
            "Polling": lambda source: ours(source, desk.without_perf) if source.endswith(".py") else None,
            "memray or heaptrack": lambda source: (
                None if source.endswith((".R", ".jl")) else peers.outcome(desk, source)
            ),
        }
    )


def analyses(desk: Desk) -> None:
    """With the real libraries, beside a spinning process for each CPU. Each marks the line that holds the most."""
    del desk.environment["PYTHONPATH"]
    runners = {".py": "ANALYSES_PYTHON", ".R": "ANALYSES_R", ".jl": "JULIA"}
    heading("Analysis", "Right", "Unattributed at most", "memray is right")
    for path in sorted(
        HERE.glob(os.environ.get("ONLY", "analyses/*.*")), key=lambda path: (path.suffix, path.name)
    ):
        command = [os.environ[runners[path.suffix]], path.name]
        lines = path.read_text().splitlines()
        truth = next(number for number, line in enumerate(lines, 1) if line.endswith("# the most"))
        with busy_cpus():
            runs = [desk.profile(command) for _ in range(RUNS)]
        tops = [(run.report["code"][0]["source"], run.unattributed()) for run in runs]
        right = sum(source == lines[truth - 1].strip() and share <= 0.15 for source, share in tops)
        theirs = peers.top_line(desk, command) == truth if path.suffix == ".py" else None
        answer = {True: "yes", False: "no", None: ""}[theirs]
        row(f"`{path.name}`", f"{right} of {RUNS}", f"{max(share for _, share in tops):.0%}", answer)
    desk.environment["PYTHONPATH"] = str(desk.path / "site-packages")


def cost(desk: Desk) -> None:
    """The machine's speed drifts, so each run is set against one beside it, and they take turns to be first."""

    def seconds(command: list[str]) -> float:
        began = time.perf_counter()
        desk.run(command)
        return time.perf_counter() - began

    def slowdown(command: list[str], profiled: Callable[[], list[str]], pairs: int) -> str:
        ratios = []
        for pair in range(pairs):
            order = -1 if pair % 2 else 1
            alone, beside = [seconds(each) for each in [command, profiled()][::order]][::order]
            ratios.append(beside / alone - 1)
        low, median, high = statistics.quantiles(ratios, method="inclusive")
        return f"{median:+.1%} ({low:+.1%} to {high:+.1%})"

    def measure(source: str, *variables: str) -> None:
        command = desk.command(source)
        profiler = ["env", *variables, desk.memprofile, "run", f"--dir={desk.new_folder()}", "--"]
        alone = min(seconds(command), seconds(command))
        ours = slowdown(command, lambda: [*profiler, *command], 4 * RUNS)
        theirs = ""
        if source.endswith((".py", ".c", ".cpp")):
            theirs = slowdown(command, lambda: peers.command(desk, source, desk.new_folder()), max(RUNS, 2))
        row(f"`{source}`" + ", as on a wide node" * len(variables), f"{alone:.1f} s", ours, theirs)

    heading("Program", "Alone", "memprofile", "memray or heaptrack")
    for source in ["ordinary.py", "ordinary.R", "ordinary.jl", "faults.c", "allocations.cpp", "commands.sh"]:
        measure(source)
    measure("commands.sh", "MEMPROFILE_EVENTS_PER_THREAD=1")


def bounds(desk: Desk) -> None:
    """Of all of `memprofile run`, which is the sampler and the recorder."""

    def spent(pid: int) -> float:
        return (
            sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{pid}/task").glob("*/schedstat"))
            / 1e9
        )

    def measure(name: str, script: str, after: float, seconds: float) -> None:
        script = f"{script} & sleep {after + seconds + 0.5}; wait"
        process = desk.start([desk.memprofile, "run", f"--dir={desk.new_folder()}", "--", "sh", "-c", script])
        time.sleep(after)
        before = spent(process.pid) if after else 0
        time.sleep(seconds)
        share = (spent(process.pid) - before) / seconds
        (most,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        process.communicate()
        row(name, f"{share:.2%} over {seconds:.0f} s", f"{int(most) >> 10} MiB")

    heading("Job", "Share of a core", "Memory")
    (faults,) = desk.command("faults.c")
    hold = "import time; x = b'x' * (%d << 20); time.sleep(%d)"
    measure("Python holds 500 MiB", f'python3 -c "{hold % (500, 23)}"', 8, 15)
    measure("Only faults", f"timeout 60 sh -c 'while {faults}; do :; done'", 0, 60)
    measure(
        "128 Python processes take 24 MiB each",
        f'seq 128 | xargs -P128 -n1 python3 -c "{hold % (24, 8)}"',
        0,
        12,
    )
    measure("1 GiB of debug information", desk.with_debug_information("grid.c", 1 << 30), 0, 3)


def crowd(desk: Desk) -> None:
    """As root, since a user may lock only half a MiB of sample buffers for each CPU that there really is."""
    folder = desk.new_folder()
    profiler = ["env", "MEMPROFILE_EVENTS_PER_THREAD=1", desk.memprofile, "run", f"--dir={folder}", "--"]
    desk.start([*profiler, *desk.command("crowd.c")], as_root=True).communicate()
    report = json.loads(subprocess.check_output([desk.memprofile, "report", "--json", *folder.iterdir()]))
    held = sum(line["held_bytes"] for line in report["code"] if line["line"])
    heading("Ranks", "Peak", "With a line")
    row(256, f"{report['peak_bytes'] >> 20} MiB", f"{held >> 20} MiB")


if __name__ == "__main__":
    parts = {"lines": lines, "analyses": analyses, "cost": cost, "bounds": bounds, "crowd": crowd}
    for part in sys.argv[1:] or parts:
        parts[part](the_desk())
