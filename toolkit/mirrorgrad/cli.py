"""The `mirrorgrad` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from mirrorgrad import __version__
from mirrorgrad.debug.diagnosis import diagnose
from mirrorgrad.errors import MirrorgradError, ParseError
from mirrorgrad.train.run import Run


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mirrorgrad", description="See and debug gradients.")
    parser.add_argument("--version", action="version", version=f"mirrorgrad {__version__}")
    commands = parser.add_subparsers(dest="command", title="commands")
    about = "train a small network on handwritten digits, and open the run as an interactive page"
    demo = commands.add_parser("demo", help=about, description=f"{about.capitalize()}.")
    demo.add_argument(
        "-o", "--output", type=Path, default=Path("mirrorgrad-demo.html"), metavar="FILE",
        help="where to write the page (default: %(default)s)",
    )  # fmt: skip
    demo.add_argument(
        "--no-browser", action="store_true", help="write the page, but do not open it"
    )
    about = "open a program's text or a saved run as an interactive page"
    show = commands.add_parser("show", help=about, description=f"{about.capitalize()}.")
    show.add_argument(
        "file", type=Path, metavar="FILE",
        help="Mirrorgrad's text form, a TVM Relax module, or what Run.save wrote",
    )  # fmt: skip
    show.add_argument(
        "-o", "--output", type=Path, metavar="FILE",
        help="write this .html, .svg, .png, .pdf or .dot file, and open nothing "
        "(default: FILE's name with .html, in the current folder)",
    )  # fmt: skip
    show.add_argument("--entry", metavar="NAME", help="which function of a program to show")
    show.add_argument(
        "--no-browser", action="store_true", help="write the page, but do not open it"
    )
    about = "say what went wrong in a saved run, where, and the fix"
    examine = commands.add_parser(
        "diagnose", help=about, description=f"{about.capitalize()}.",
        epilog="Exit status: 0 if no finding is an error, 1 if one is, 2 if RUN cannot be read.",
    )  # fmt: skip
    examine.add_argument("run", type=Path, metavar="RUN", help="what Run.save wrote")
    examine.add_argument("--json", action="store_true", help="print the report as JSON")
    return parser


def _diagnose(path: Path, as_json: bool) -> int:
    report = diagnose(Run.load(path.expanduser()))
    print(report.to_json() if as_json else report)
    return int(any(finding.severity == "error" for finding in report.findings))


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    if options.command is None:
        parser.print_help()
        return 0
    from mirrorgrad.demo import run_demo
    from mirrorgrad.viewer import show_file

    try:
        if options.command == "diagnose":
            return _diagnose(options.run, options.json)
        if options.command == "show":
            show_file(options.file, options.output, options.entry, not options.no_browser)
        else:
            run_demo(options.output, open_browser=not options.no_browser)
    except MirrorgradError as error:
        plain = f"{error.problem}\n  Fix: {error.fix}"
        print(f"mirrorgrad: {error if isinstance(error, ParseError) else plain}", file=sys.stderr)
        return 2 if options.command == "diagnose" else 1
    except KeyboardInterrupt:
        return 130
    return 0
