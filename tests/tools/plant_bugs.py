"""Shows that each check of the fault runs can fail, by planting a bug that it must catch.

The bugs in planted-bugs.toml go into a copy of the source, each behind a switch, so that one build
serves them all. Arguments name bugs, and `--anchors` only sees that every bug still applies.
"""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
COPY = ROOT / "target/planted/source"
PROGRAM = ROOT / "target/planted/quick/faults"
SWITCH = """
pub fn planted(check: &str) -> bool {
    static CHECK: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    CHECK.get_or_init(|| std::env::var("PLANTED").unwrap_or_default()) == check
}
"""

Bugs = dict[str, dict[str, Any]]


def checks() -> list[str]:
    source = (ROOT / "tests/quick/src/faults/checks.rs").read_text()
    variants = source.split("pub enum Check {")[1].split("}")[0]
    return re.findall(r"^ +(\w+),$", variants, re.MULTILINE)


def planted_files(bugs: Bugs) -> dict[str, str]:
    """Gives the text of each file that a bug changes. `PLANTED` stands for that bug's switch."""
    library = "shared/core/src/lib.rs"
    files = {library: (ROOT / library).read_text() + SWITCH}
    for check, bug in bugs.items():
        for edit in bug["edits"]:
            name = edit["file"]
            text = files.get(name) or (ROOT / name).read_text()
            if text.count(edit["find"]) != 1:
                sys.exit(
                    f"The bug for {check} no longer applies. {name} must hold once: {edit['find']}"
                )
            crate = "crate" if name.startswith("shared/core/") else "noderoll_core"
            planted = edit["put"].replace("PLANTED", f'{crate}::planted("{check}")')
            files[name] = text.replace(edit["find"], planted.replace("FOUND", edit["find"]))
    return files


def build(changed: dict[str, str]) -> None:
    for copy in list(COPY.rglob("*.rs")):
        if not (ROOT / copy.relative_to(COPY)).exists():
            copy.unlink()
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
        if not (ROOT / name).is_file():
            continue
        content = changed[name].encode() if name in changed else (ROOT / name).read_bytes()
        copy = COPY / name
        # An unchanged file keeps its date, so that Cargo builds less.
        if not copy.exists() or copy.read_bytes() != content:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
    command = "cargo build --locked --profile quick --package noderoll-quick --bin faults"
    subprocess.run([*command.split(), "--target-dir", COPY.parent], cwd=COPY, check=True)


def run(planted: str, hosts: str, sweep: str, seeds: int) -> subprocess.CompletedProcess[str]:
    variables = {
        "PLANTED": planted,
        "FAULTS_HOSTS": hosts,
        "FAULTS_SWEEP": sweep,
        "FAULTS_RUNS": str(seeds),
    }
    inherited = {name: value for name, value in os.environ.items() if "FAULTS_" not in name}
    return subprocess.run([PROGRAM], env=inherited | variables, capture_output=True, text=True)


def main(arguments: list[str]) -> int:
    bugs: Bugs = tomllib.loads((ROOT / "tests/quick/planted-bugs.toml").read_text())
    if missing := set(checks()) - set(bugs):
        sys.exit(f"planted-bugs.toml has no bug for {', '.join(sorted(missing))}.")
    changed = planted_files(bugs)
    if arguments == ["--anchors"]:
        return 0
    if unknown := set(arguments) - set(bugs):
        sys.exit(f"{', '.join(sorted(unknown))} is no planted bug. Name any of {', '.join(bugs)}.")
    build(changed)
    chosen = {check: bugs[check] for check in arguments or bugs}
    missed = 0
    runs = {
        check: (bug.get("hosts", "Stack"), bug.get("sweep", ""), bug.get("seeds", 0))
        for check, bug in chosen.items()
    }
    for name, bug in chosen.items():
        check, report = bug.get("check", name), run(name, *runs[name]).stdout
        caught = re.search(rf"^  {check}, (.*)\n +([^ :]+)", report, re.MULTILINE)
        missed += caught is None
        result = f"{caught[1]}, such as {caught[2]}" if caught else "NOT CAUGHT"
        print(f"{name}: {bug['bug']}\n    {result}", flush=True)
    controls = [run("", *same) for same in sorted(set(runs.values()))]
    failures = "".join(control.stdout for control in controls if control.returncode)
    print(f"Caught {len(chosen) - missed} of {len(chosen)}.")
    print(failures or "The same runs pass with no bug switched on.")
    return 1 if missed or any(control.returncode for control in controls) else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
