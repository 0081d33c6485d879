"""The command line's options. It imports nothing heavy, so that --help and mistakes are answered at once."""

import argparse
import atexit
import gc
import sys
from collections.abc import Callable
from pathlib import Path

from nextclick.serving.errors import GateRefusal, UserError, printable

FAILED, REFUSED, INTERRUPTED = 1, 3, 130
COLUMNS = {
    "session": "the session id",
    "item": "the clicked item",
    "time": "the time; with none, row order is time order",
    "user": "the visitor id, whose clicks are cut into sessions at 30-minute gaps",
    "order": "a number that orders the clicks within a session",
    "event": "the kind of event",
}
Parser = argparse.ArgumentParser


def _whole(least: int, most: int = 2**31 - 1) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"must be from {least} to {most}")
        return int(text)

    return number


def _add_config(parser: Parser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="settings in YAML or JSON")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="see `nextclick settings`")


def _add_settings(parser: Parser, out: str | None = None, engine: bool = True) -> None:
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help=f"the run's folder{f' (default: {out})' if out else ''}"
    )
    parser.add_argument(
        "--model", metavar="NAME", help="hybrid (default), bchrec, dsetrec, a -paper one, or a baseline"
    )
    _add_config(parser)
    parser.add_argument("--no-gate", action="store_true", help="push even a model that loses to a baseline")
    parser.set_defaults(default_out=out)
    if engine:
        parser.add_argument("--engine", choices=["tfx", "direct"], help="default: tfx where it is installed")


def _add_logs(parser: Parser, out: str | None = None, engine: bool = True) -> None:
    parser.add_argument(
        "logs", nargs="*", metavar="LOG", help="CSV, TSV, JSON Lines or Parquet: files, folders or globs"
    )
    _add_settings(parser, out, engine)
    parser.add_argument("--test", metavar="FILE", help="sessions to score once, at the end")
    _add_input(parser)


def _add_input(parser: Parser) -> None:
    group = parser.add_argument_group("input (the usual column names are found by themselves)")
    for role, meaning in COLUMNS.items():
        group.add_argument(f"--{role}-column", metavar="NAME", help=meaning)
    group.add_argument("--event-types", metavar="A,B", help="keep only these kinds of event")
    group.add_argument("--format", choices=["log", "sessions"], help="`sessions`: one a line, or the papers' pickles")
    group.add_argument(
        "--beam", action="append", default=[], metavar="OPTION", help="as in --beam=--runner=FlinkRunner"
    )


def _add_filters(parser: Parser) -> None:
    parser.add_argument("-k", type=_whole(0), default=20, help="how many items (default: 20; at most 100)")
    parser.add_argument("--deny", nargs="+", default=[], metavar="ITEM", help="never these")
    parser.add_argument("--allow", nargs="+", metavar="ITEM", help="only these")
    parser.add_argument("--exclude-seen", action="store_true", help="none of the session's own items")


def _add_kubeflow(parser: Parser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    for name, text in (("compile", "write a pipeline package"), ("run", "submit the pipeline, once or on a schedule")):
        action = actions.add_parser(name, help=text, description=f"{text}. LOG and --out are paths on the volume.")
        _add_logs(action, "/data/nextclick", engine=False)
        action.add_argument("--image", required=True, help="an image built from the project's Dockerfile")
        action.add_argument("--volume", default="nextclick", help="the persistent volume claim (default: nextclick)")
        action.add_argument("--mount", default="/data", help="where the volume is mounted (default: /data)")
        action.add_argument("--cpu", default="2", help="cores for each task (default: 2)")
        action.add_argument("--memory", default="8G", help="memory for each task (default: 8G)")
        action.add_argument("--gpus", type=_whole(0), default=0, help="NVIDIA GPUs for the trainer (default: 0)")
        action.add_argument("--retries", type=_whole(0), default=1, help="of a failed task (default: 1)")
        if name == "compile":
            action.add_argument("--output", type=Path, required=True, metavar="FILE")
            action.add_argument("--vertex", action="store_true", help="for Vertex AI, with --out under /gcs/BUCKET")
        else:
            action.add_argument("--host", help="the Kubeflow Pipelines endpoint (default: from the kubeconfig)")
            action.add_argument("--namespace", help="on a multi-user cluster")
            action.add_argument("--schedule", metavar="CRON", help="six fields, seconds first: '0 0 3 * * *'")


def parser() -> Parser:
    top = Parser("nextclick", description="A shop's click log in, a served next-click recommender out.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, text: str, on_folder: bool = False) -> Parser:
        command = commands.add_parser(name, help=text, description=text)
        if on_folder:
            command.add_argument("folder", type=Path, metavar="DIR", help="a run's folder")
        return command

    _add_settings(add("demo", "run the whole pipeline on a generated shop log"), "out/demo")
    _add_logs(add("run", "run the whole pipeline, from logs to a pushed model"))
    _add_logs(add("prepare", "run only the data stages"))
    _add_logs(add("train", "run as far as training; with no LOG, on what --out last ran"))
    _add_logs(add("evaluate", "run as far as the report; with no LOG, on what --out last ran"))

    command = add("recommend", "ask the newest pushed model", True)
    command.add_argument("items", nargs="*", metavar="ITEM", help="the session's clicks, oldest first")
    _add_filters(command)
    command.add_argument("--expand", action="store_true", help="DSETRec's greedy set expansion")
    command.add_argument("--json", action="store_true")

    command = add("serve", "answer TF Serving's gRPC and REST protocols", True)
    command.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1, this machine only")
    command.add_argument("--port", type=_whole(0, 65535), default=8500, help="gRPC (default: 8500)")
    command.add_argument("--rest-port", type=_whole(0, 65535), default=8501, help="REST and metrics (default: 8501)")

    command = add("score", "recommend for every session in a file, on Beam", True)
    command.add_argument(
        "sessions", nargs="+", metavar="SESSIONS", help="a click log, or with --format a session a line"
    )
    command.add_argument("--output", type=Path, required=True, metavar="FILE", help="ending in .parquet or .csv")
    _add_filters(command)
    _add_config(command)
    _add_input(command)

    add("rollback", "go back to the version before the newest", True)
    command = add("deploy", "write the config, Compose and Kubernetes files for TF Serving", True)
    command.add_argument("--output", type=Path, metavar="FOLDER", help="default: DIR/deploy")
    command.add_argument("--volume-path", default="nextclick", metavar="PATH", help="DIR on the cluster's volume")
    _add_kubeflow(add("kubeflow", "run the pipeline on Kubeflow Pipelines 2 or Vertex AI"))

    command = add("experiment", "run a grid of models and settings, and write a table and plots")
    command.add_argument("--grid", type=Path, required=True, metavar="FILE", help="see docs/evaluation.md")
    _add_logs(command, engine=False)

    command = add("generate", "write a generated shop log")
    command.add_argument("file", type=Path, metavar="FILE")
    for name, default, least in (
        ("clicks", 100_000, 1),
        ("items", 1500, 2),
        ("days", 30, 1),
        ("first-day", 0, 0),
        ("seed", 0, 0),
    ):
        command.add_argument(f"--{name}", type=_whole(least, 2**40), default=default, help=f"default: {default}")
    add("settings", "list every setting, with its default")
    return top


def main(arguments: list[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    # The frameworks make a million objects that last. Searching them for garbage would add two seconds to a command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from nextclick.pipeline import commands

    return guarded(lambda: getattr(commands, options.command)(options))


def guarded(action: Callable[[], object]) -> int:
    """The exit code. What the user can fix is one message; anything else keeps its traceback."""
    try:
        action()
    except KeyboardInterrupt:
        print("nextclick: interrupted. The same command goes on from where this one stopped.", file=sys.stderr)
        return INTERRUPTED
    except Exception as error:
        message = str(error)
        if "No space left on device" in message:  # TensorFlow and SQLite do not raise it as an OSError
            message = "The disk is full. Free some space; the same command then goes on from its last checkpoint."
        elif not isinstance(error, UserError | OSError):
            raise
        print(f"nextclick: {printable(message)}", file=sys.stderr)
        return REFUSED if isinstance(error, GateRefusal) else FAILED
    return 0
