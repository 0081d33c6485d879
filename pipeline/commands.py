"""What each command does. Each imports its frameworks only when it is called."""

import json
import os
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nextclick.components import console
from nextclick.components.workspace import Workspace
from nextclick.pipeline import config as configs
from nextclick.pipeline.cli import COLUMNS, parser
from nextclick.pipeline.config import Config
from nextclick.serving import versions
from nextclick.serving.errors import UserError

DEMO_CLICKS = 60_000


def _layers(options: Namespace) -> list[dict[str, Any]]:
    """The config file, then the options, then each --set."""
    given = vars(options)
    flags = {f"data.{role}_column": given.get(f"{role}_column") for role in COLUMNS}
    flags |= {"data.format": given.get("format"), "data.event_types": given.get("event_types")}
    flags |= {"model.name": given.get("model"), "push.gate": "false" if given.get("no_gate") else None}
    layers = [configs.read_yaml(options.config) if options.config else {}]
    layers.append({name: given[name] for name in ("logs", "out", "test") if given.get(name)})
    layers.append({"beam": {"options": options.beam}} if given.get("beam") else {})
    assignments = [f"{key}={value}" for key, value in flags.items() if value is not None]
    return layers + [configs.assignment(text) for text in [*assignments, *options.set]]


def _values(options: Namespace) -> dict[str, Any]:
    values = configs.merged({"out": options.default_out}, *_layers(options))
    if not values["out"]:
        raise UserError("Name the run's folder with --out DIR.")
    if not values.get("logs") and options.command in ("train", "evaluate"):
        saved = Workspace(Path(values["out"])).config
        earlier = json.loads(saved.read_bytes()) if saved.exists() else {}
        if "name" in values.get("model", {}):
            earlier.pop("model", None)
        values = configs.merged(earlier, values)
    if not values.get("logs"):
        raise UserError(f"Name at least one log, as in: nextclick {options.command} clicks.csv --out {values['out']}")
    return values


def _config(options: Namespace) -> Config:
    return configs.checked(Config, _values(options))


def run(options: Namespace) -> None:
    from nextclick.pipeline import engines

    last = {"prepare": "hypergraph", "train": "train", "evaluate": "evaluate"}.get(options.command, "push")
    engines.run(_config(options), options.engine, last)


prepare = train = evaluate = run


def demo(options: Namespace) -> None:
    from nextclick.components.shop import Shop

    options.logs = ["generated.csv"]
    out, shop = _config(options).out, Shop()
    log = Workspace(out).work / "generated.csv"
    if not log.exists():
        shop.write(log.with_suffix(".partial"), DEMO_CLICKS)
        log.with_suffix(".partial").replace(log)
    console.say(f"The demo runs on a generated shop log, {log}")
    options.logs = [str(log)]
    run(options)
    items = [shop.ids()[shop.demand(day=29).argmax()].as_py()]
    console.say(f"\n$ nextclick recommend {out} {' '.join(items)} -k 5")
    recommend(parser().parse_args(["recommend", str(out), *items, "-k", "5"]))


def recommend(options: Namespace) -> None:
    from nextclick.serving import contract

    export = versions.newest(options.folder)
    try:
        inputs = contract.request([options.items], options.k, options.deny, options.allow, options.exclude_seen)
    except ValueError as error:
        raise UserError(str(error)) from None
    name = versions.describe(export).settings["name"]
    if options.expand and not name.startswith("dsetrec"):
        raise UserError(f"--expand is DSETRec's, and this model is {name}. Train one with --model dsetrec.")
    if options.expand and (options.deny or options.allow):
        raise UserError("--expand takes neither --deny nor --allow.")
    with console.frameworks_log_to(os.devnull):
        from nextclick.serving.runtime import Runtime

        with Runtime(export) as runtime:
            (found,) = contract.recommendations(runtime.run("expand" if options.expand else "recommend", inputs))
    items, scores = found.items[: options.k], found.scores[: options.k]
    if options.json:
        print(json.dumps({"items": items, "scores": scores, "count": len(items), "fallback": found.fallback}))
        return
    if found.fallback:
        console.say("None of these clicks is known to the model, so these are the recently popular items.")
    for rank, (item, value) in enumerate(zip(items, scores, strict=True), 1):
        console.say(f"{rank:3}  {value:.4f}  {item}")


def serve(options: Namespace) -> None:
    versions.newest(options.folder)
    with console.frameworks_log_to(os.devnull):
        from nextclick.serving import server

        loader = server.load(versions.base_path(options.folder))
    server.serve(loader, options.host, options.port, options.rest_port)


def score(options: Namespace) -> None:
    from nextclick.components.logs.search import find_logs

    config = configs.checked(
        Config, configs.merged({"logs": options.sessions, "out": options.folder}, *_layers(options))
    )
    export, logs = versions.newest(options.folder), find_logs(config.logs)
    if options.output.suffix.lower() not in (".parquet", ".csv"):
        raise UserError(f"--output must end in .parquet or .csv; received {options.output}.")
    if any(log.path == str(options.output.resolve()) for log in logs):
        raise UserError(f"{options.output} is one of the inputs. Choose another --output.")
    with console.frameworks_log_to(os.devnull):
        from nextclick.components.batch_scoring import Filters, score_file
        from nextclick.pipeline.summary import account_lines

        filters = Filters(options.k, options.deny, options.allow, options.exclude_seen)
        sessions, account = score_file(export.resolve(), logs, filters, config.data, config.beam, options.output)
    console.say("\n".join([*account_lines("Sessions", account), f"Scored {sessions:,} sessions into {options.output}"]))


def rollback(options: Namespace) -> None:
    from nextclick.components.push import roll_back

    is_base_path = options.folder.name == "serving" and versions.base_path(options.folder) == options.folder
    console.say(roll_back(Workspace(options.folder.parent if is_base_path else options.folder)))


def deploy(options: Namespace) -> None:
    from nextclick.serving.deploy import write_files

    folder = options.output or options.folder / "deploy"
    names = write_files(versions.newest(options.folder), folder, options.volume_path)
    console.say(f"Wrote {', '.join(names)} to {folder}")


def kubeflow(options: Namespace) -> None:
    config = _config(options)
    if find_spec("kfp") is None:
        raise UserError("Kubeflow needs the `tfx` extra. Install it, or run `make setup`.")
    with console.frameworks_log_to(os.devnull):
        from nextclick.pipeline import kubeflow

        cluster = kubeflow.Cluster(*(getattr(options, name) for name in kubeflow.Cluster._fields))
        if options.action == "run":
            console.say(kubeflow.submit(config, cluster, options.host, options.namespace, options.schedule))
        else:
            options.output.parent.mkdir(parents=True, exist_ok=True)
            compile_to = kubeflow.compile_for_vertex if options.vertex else kubeflow.compile_package
            compile_to(config, cluster, options.output)
            console.say(f"Wrote {options.output}")


def experiment(options: Namespace) -> None:
    from nextclick.pipeline.experiment import run_grid

    run_grid(options.grid, _values(options))


def generate(options: Namespace) -> None:
    from nextclick.components.shop import Shop

    if options.file.exists():
        raise UserError(f"{options.file} exists already. Remove it, or choose another name.")
    Shop(options.items, options.seed).write(options.file, options.clicks, options.days, options.first_day)
    console.say(f"Wrote a generated log to {options.file}")


def settings(options: Namespace) -> None:
    defaults = {name: kind().model_dump() for name, kind in configs.SECTIONS.items()}
    for key, field in configs.KEYS.items():
        section, name = key.split(".")
        console.say(f"{f'{key}={json.dumps(defaults[section][name])}':42} {field.description}")
