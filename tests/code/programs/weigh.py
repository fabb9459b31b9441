"""Measures what a statement adds to the process, for lines whose size cannot be worked out beforehand."""

import sys


def resident() -> float:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("RssAnon")) / 1024


class Weighed:
    """Prints the size of the line after `with`, or of the line that is given."""

    def __init__(self, line: int = 0) -> None:
        self.line = line or sys._getframe(1).f_lineno + 1

    def __enter__(self) -> None:
        self.before = resident()

    def __exit__(self, *_: object) -> None:
        print(f"line {self.line} holds {resident() - self.before:.0f}", flush=True)
