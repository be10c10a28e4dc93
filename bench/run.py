"""Runs the benchmark, prints its tables, and fails if a ratio has fallen below the recorded one."""

import argparse
import subprocess
import sys
from pathlib import Path

from figures import pages, ratios, record, report
from harness.turns import PARTS, run_in_turns

ROOT = Path(__file__).resolve().parent.parent


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    add("-k", dest="only", default="", metavar="EXPRESSION", help="time only the tests that match, as in pytest")
    add("--results", type=Path, default=ROOT / "build/bench", metavar="FOLDER", help="where raw results are saved")
    add("--commit", help="the commit that is measured (default: ask git)")
    add("--timeout", type=float, default=900, metavar="SECONDS", help="the most that a part may prepare, or time")
    add("--saved", action="store_true", help="run nothing: take the raw results that the folder has")
    add("--record", action="store_true", help="put the results in the record, and rewrite the manual's figures")
    add("--incomplete", action="store_true", help="record a part even if some of its tests failed or were left out")
    add("--render", action="store_true", help="only rewrite the manual's figures from the record")
    options = parser.parse_args(arguments)

    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}; the parts are {', '.join(PARTS)}")
    if not options.parts:
        options.parts = [part for part in PARTS if not options.saved or (options.results / f"{part}.json").exists()]
    if not options.parts:
        parser.error(f"{options.results} has no raw results")
    if not (options.saved or options.render or options.commit):
        git = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True)
        options.commit = git.stdout.strip() or parser.error("git does not know the commit; name it with --commit")
    return options


def review(options: argparse.Namespace, root: Path) -> list[str]:
    """Print each part's results beside the record, record them if asked, and return what went wrong."""
    recorded, problems = record.load(root), []
    for name in options.parts:
        part = record.read_raw(options.results / f"{name}.json")
        if part is None:
            problems.append(f"FAILED: {name} left no results")
            continue
        old = recorded[name].ratios if name in recorded else {}
        print(report.of_part(name, part, old))
        if not part.is_complete and not options.incomplete:
            problems.append(f"INCOMPLETE: tests of {name} failed or were left out, so it cannot be recorded")
        elif options.record:
            recorded[name] = part
        if not options.record:
            fallen = ratios.fallen(old, part.ratios)
            problems += [f"FALLEN: {x}: {part.ratios.get(x, 'not measured')}, recorded {old[x]}" for x in fallen]
    if options.record:
        record.save(root, recorded)
        pages.write(root)
    return problems


def main(arguments: list[str], root: Path = ROOT) -> int:
    options = parse(arguments)
    if options.render:
        pages.write(root)
        return 0
    if not options.saved:
        run_in_turns(options.parts, options.results, options.commit, options.only, options.timeout)
    problems = review(options, root)
    print("", *problems, sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
