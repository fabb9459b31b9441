"""What memray and heaptrack say of the same programs: MiB by line at their peak."""

import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from desk import HERE, MIB, Desk, Outcome


def outcome(desk: Desk, source: str) -> Outcome:
    folder = desk.new_folder()
    found: dict[int, float] = defaultdict(float)
    output = desk.run(command(desk, source, folder))
    for file in folder.iterdir():
        for line, size in (
            memray_lines(sys.executable, file, source)
            if source.endswith(".py")
            else heaptrack_lines(desk, file, source)
        ):
            found[line] += size / MIB
    text = (desk.path / source).read_text().splitlines()
    found = {line: mib for line, mib in found.items() if not text[line - 1].startswith("import ")}
    return Outcome(desk.truth(source, output), found, max(found, key=found.__getitem__, default=None))


def top_line(desk: Desk, analysis: list[str]) -> int | None:
    python, source = analysis
    folder = desk.new_folder()
    process = desk.start([python, "-m", "memray", "run", "--follow-fork", "-o", f"{folder}/memray", source])
    process.communicate()
    found: dict[int, float] = defaultdict(float)
    for file in folder.iterdir():
        for line, size in memray_lines(python, file, source):
            found[line] += size
    return max(found, key=found.__getitem__, default=None)


def command(desk: Desk, source: str, folder: Path) -> list[str]:
    *launcher, program = desk.command(source)
    if source.endswith(".py"):
        return [
            *launcher,
            "-m",
            "memray",
            "run",
            "--quiet",
            "--follow-fork",
            "-o",
            f"{folder}/memray",
            program,
        ]
    return [*launcher, "sh", "-c", f'exec heaptrack -o {folder}/heaptrack$$ "$0"', program]


def memray_lines(python: str, file: Path, source: str) -> list[tuple[int, float]]:
    """Only the release of memray that wrote the file can read it."""
    text = subprocess.check_output([python, str(HERE / "memray_lines.py"), str(file), source], text=True)
    return [(int(line), float(size)) for line, size in map(str.split, text.splitlines())]


def heaptrack_lines(desk: Desk, file: Path, source: str) -> list[tuple[int, float]]:
    text = desk.run(["heaptrack_print", "-m0", "-a0", "-T0", "-n200", str(file)])
    parts = re.split(r"^([\d.]+)([BKMG]) peak memory consumed over", text, flags=re.MULTILINE)[1:]
    return [
        (int(line[1]), float(number) * 1000 ** "BKMG".index(unit))
        for number, unit, stack in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
        if (line := re.search(rf"/{re.escape(source)}:(\d+)", stack))
    ]
