"""Runs a command, and prints its time and the peak memory of all its processes together."""

import resource
import subprocess
import sys
import time


def resident_kilobytes(group: int) -> int:
    listing = subprocess.check_output(["ps", "-e", "-o", "pgid=,rss="], text=True)
    rows = (map(int, row.split()) for row in listing.splitlines())
    return sum(resident for owner, resident in rows if owner == group)


def main(command: list[str]) -> int:
    started, peak = time.monotonic(), 0
    process = subprocess.Popen(command, process_group=0)
    while process.poll() is None:
        peak = max(peak, resident_kilobytes(process.pid))
        time.sleep(1)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    wall, cpu = time.monotonic() - started, usage.ru_utime + usage.ru_stime
    print(f"{wall / 60:.1f} minutes, {cpu / 60:.1f} CPU minutes, {peak / 1e6:.2f} GB at the peak")
    return process.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
