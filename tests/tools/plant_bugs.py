"""Shows that the fault checks can fail: plant_bugs.py [WORDS OF A BUG'S NAME...]

It copies the source, plants every bug behind a switch, and builds the fault benchmark once. Then
it switches the bugs on one at a time, and prints the checks that each one breaks.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COPY = ROOT / "target" / "planted"
BUGS = tomllib.loads((ROOT / "tests/e2e/bench/faults/planted.toml").read_text())["bug"]
SEEDS = 600
# Optimising the others would take longer than it saves.
BUSY_CRATES = ["core", "engine", "sim", "bed"]
FOUND = re.compile(r"^  (\w+), .* runs\n +([^: ]+)", re.MULTILINE)


def plant() -> None:
    tracked = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True)
    for name in tracked.splitlines():
        (COPY / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, COPY / name)
    for bug in BUGS:
        file = COPY / bug["file"]
        source = file.read_text()
        if source.count(bug["right"]) != 1:
            sys.exit(f"{bug['file']} has changed. Update planted.toml for: {bug['name']}")
        switch = f'std::env::var("PLANTED").is_ok_and(|bug| bug == {json.dumps(bug["name"])})'
        file.write_text(source.replace(bug["right"], bug["wrong"].replace("PLANTED", switch)))


def broken_checks(bug: str, scenario: str) -> dict[str, str]:
    """Each check that the scenario's sweep or a seed breaks, with a run that does it."""
    settings = {"PLANTED": bug, "FAULTS_SWEEP": scenario, "FAULTS_RUNS": str(SEEDS)}
    report = subprocess.run(
        [COPY / "target/debug/bench", "faults"],
        env=os.environ | settings,
        capture_output=True,
        text=True,
    ).stdout
    if f"{SEEDS} runs" not in report:
        sys.exit(f"The benchmark did not finish:\n{report}")
    return dict(reversed(FOUND.findall(report)))


def main() -> None:
    plant()
    build = "cargo build --workspace --locked --bin bench --target-dir target".split()
    build += [f"--config=profile.dev.package.noderoll-{name}.opt-level=1" for name in BUSY_CRATES]
    subprocess.run(build, cwd=COPY, check=True)
    words = " ".join(sys.argv[1:])
    chosen = {bug["name"]: bug["sweep"] for bug in BUGS if words in bug["name"]}
    if broken := broken_checks("none", ",".join(chosen.values())):
        sys.exit(f"Checks break with no bug switched on: {broken}")
    missed = 0
    for name, scenario in chosen.items():
        broken = broken_checks(name, scenario)
        caught = ", ".join(f"`{check}` ({run})" for check, run in sorted(broken.items()))
        print(f"| {name} | {caught or '**Nothing**'} |", flush=True)
        missed += not broken
    sys.exit(f"{missed} bugs were not caught." if missed else None)


main()
