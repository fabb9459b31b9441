"""memray_lines.py FILE SOURCE: prints the lines of SOURCE that hold memory at the peak, each with its bytes."""

import sys

import memray

file, source = sys.argv[1:]
for record in memray.FileReader(file).get_high_watermark_allocation_records(merge_threads=True):
    lines = [line for _, path, line in record.stack_trace() if path.endswith(source)]
    if lines:
        print(lines[0], record.size)
