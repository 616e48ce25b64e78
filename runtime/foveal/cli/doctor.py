"""`foveal doctor`."""

import argparse

from foveal.doctor import examine

_TOPIC_WIDTH = 14


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It changes nothing, and exits with 1 if it finds a problem."


def run(arguments: argparse.Namespace) -> int:
    problems = 0
    for topic, (text, fix) in examine():
        print(f"{topic:<{_TOPIC_WIDTH}}{'PROBLEM: ' if fix else ''}{text}", flush=True)
        if fix:
            problems += 1
            print(f"{'':<{_TOPIC_WIDTH}}Fix: {fix}")
    print(f"\nProblems: {problems}." if problems else "\nNo problem was found.")
    return int(problems > 0)
