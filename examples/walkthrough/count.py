import sys
import time
from pathlib import Path

raw = Path(sys.argv[1]).read_bytes()
bases = raw.upper()
known = bases.replace(b"\0", b"N")
time.sleep(2)
print(known.count(b"N"))
