"""`foveal doctor`."""

import argparse
from pathlib import Path

from foveal.doctor import examine
from foveal.doctor.findings import Finding
from foveal.errors import FovealError

_TOPIC_WIDTH, _STEP_WIDTH = 14, 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It changes nothing, and exits with 1 if it finds a problem."
    add = parser.add_argument
    add("--full", action="store_true", help="also run and time every back end, decoder and encoder")
    add("--json", type=Path, metavar="FILE", help="with --full: write a report to attach to a bug report")
    add(
        "--skip",
        action="append",
        default=[],
        metavar="WORD",
        help="with --full: leave out the steps that have this in their names, such as trtexec; repeatable",
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.full:
        problems = _run_full(arguments.json, arguments.skip)
    elif arguments.json or arguments.skip:
        raise FovealError("--json and --skip are for the full check. Add --full.")
    else:
        problems = 0
        for topic, finding in examine():
            _show(topic, finding, _TOPIC_WIDTH)
            problems += bool(finding.fix)
    print(f"\nProblems: {problems}." if problems else "\nNo problem was found.")
    return int(problems > 0)


def _run_full(report: Path | None, skip: list[str]) -> int:
    from foveal.doctor.full.plan import all_steps
    from foveal.doctor.full.runner import run_steps

    problems, skipped = 0, None
    for result in run_steps(all_steps(), report, skip):
        if skipped and result.name.startswith(f"{skipped}, ") and result.status == "skipped":
            continue  # It is a part of the step above, and has the same reason.
        skipped = result.name if result.status == "skipped" else None
        for finding in result.findings:
            _show(result.name, finding, _STEP_WIDTH)
            problems += bool(finding.fix)
    return problems


def _show(topic: str, finding: Finding, width: int) -> None:
    mark = "PROBLEM: " if finding.fix else "skipped: " if finding.skipped else ""
    print(f"{topic:<{width - 1}} {mark}{finding.text}", flush=True)
    if finding.fix:
        print(f"{'':<{width}}Fix: {finding.fix}", flush=True)
