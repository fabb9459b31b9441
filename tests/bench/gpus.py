"""What eight GPUs add to the cost of `memprofile run`, with the stand-in for NVIDIA's library."""

import os
import subprocess
from pathlib import Path

from measure import table
from sampling import of_run

DEVICES = "".join(f"gpu GPU-{number} 81920 H100\n" for number in range(8))
JOB = 'for gpu in {0..7}; do sleep 999 & echo "use $gpu $! 9000 compute" >>$NVML_STAND_IN; done; wait'
CASES = {
    "Steady": "",
    "Always changing": "churn\n",
    "The same, where a list of processes takes 2 ms": "churn\ncost 2000\n",
}


def report() -> None:
    source, state = Path(__file__).parent.parent / "gpu/nvml.c", Path("state").resolve()
    os.environ["NVML_STAND_IN"] = str(state)
    without = of_run(JOB) / 10
    subprocess.check_call(["cc", "-O2", "-shared", "-fPIC", source, "-o", "libnvidia-ml.so.1"])
    os.environ["LD_LIBRARY_PATH"] = os.getcwd()
    rows: list[list[object]] = []
    for name, lines in CASES.items():
        state.write_text(DEVICES + lines)
        share = of_run(JOB) / 10
        rows.append([name, share, without, share - without])
    table(["Percent of a core", "Eight GPUs", "None", "Added"], rows)
