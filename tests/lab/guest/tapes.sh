#!/bin/bash
# The jobs that record-tapes.sh records.
set -eu
cd /home/alice

record() {
    MEMPROFILE_TAPE=$LAB_CGROUP-$1 runuser -u alice -- srun --mem-profile=1s --mem="$2" bash -c "$3" || true
}

# The workload's words in $2 happen between two samples.
record_unseen() {
    rm -f ready go over
    while pgrep -f '^slurmstepd: \[[0-9]' >/dev/null; do sleep 0.1; done
    record "$1" 500M "workload take=20 sleep=1.2 touch=ready await=go $2 touch=over sleep=2.2" &
    until [ -e ready ]; do sleep 0.1; done
    stepd=$(pgrep -f '^slurmstepd: \[[0-9]')
    kill -STOP "$stepd"
    touch go
    until [ -e over ]; do sleep 0.1; done
    kill -CONT "$stepd"
    wait
}

record_unseen spike 'take=300 free'
record_unseen scratch 'fill=150:mapped free remove=mapped'
record kill 150M 'workload take=30 await=end & workload take=30 sleep=2 take=300; touch end; wait'
record crowd 200M 'workload fork=5 take=20 meet=6:all sleep=2.2 take=18 sleep=2'
record near 150M 'workload take=138 sleep=1.2 free take=138 sleep=1.2'
record reclaim 150M 'workload write=250:scratch take=25 sleep=1.2 append=20:scratch remove=scratch sleep=1.2'
record lazy 500M "workload $(printf 'take=50 sleep=0.3 lazy sleep=0.3 %.0s' 1 2 3 4) sleep=1.2"

# Each worker copies the list, and then starts a command whose exec waits until the pipe is opened.
cat >copies.py <<'END'
import os, time
data = [bytes(400) for _ in range(100000)]
os.mkfifo("pipe")
for number in range(3):
    if not os.fork():
        time.sleep(1.2 + number)
        for item in data:
            pass
        os.posix_spawn("/bin/true", ["true"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, "pipe", os.O_RDONLY, 0)])
        os._exit(0)
time.sleep(8)
pipe = os.open("pipe", os.O_RDWR)
for _ in range(3):
    os.wait()
END
record copies 500M 'python3 copies.py'
