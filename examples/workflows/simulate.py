import signal
import sys
import time
from pathlib import Path

checkpoint = Path("checkpoint")
warnings: list[int] = []
signal.signal(signal.SIGUSR1, lambda number, _: warnings.append(number))

first = int(checkpoint.read_text()) if checkpoint.exists() else 0
print("starting at step", first, flush=True)
cells = [b"x" * (4 << 20) for _ in range(first)]
for step in range(first, 48):
    if warnings:
        checkpoint.write_text(str(step))
        sys.exit(0)
    cells.append(b"x" * (4 << 20))
    time.sleep(0.2)
print("finished")
