"""Every command, or the Python API with every model, timed on a generated log."""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks import measure
from nextclick.components.shop import Shop
from nextclick.models.settings import MODELS
from nextclick.serving.client import Client


@contextmanager
def timing(name: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    measure.row([name, f"{time.perf_counter() - started:.3f}", ""])


def commands(log: Path, later: Path, out: Path, session: list[str]) -> None:
    """Each time includes starting the process. Each stage's command finds the stages before it done."""

    def command(name: str, *arguments: object) -> None:
        cost = measure.timed(measure.NEXTCLICK, *arguments)
        measure.row([name, f"{cost.seconds:.2f}", f"{cost.gigabytes:.1f}"])

    run, direct = [log, "--out", out / "run"], ["--engine", "direct"]
    command("--help", "--help")
    command("settings", "settings")
    for stage in ("prepare", "train", "evaluate", "run"):
        command(stage, stage, *run, *direct)
    command("run, unchanged, direct", "run", *run, *direct)
    command("run, unchanged, TFX", "run", *run)
    command("recommend", "recommend", out / "run", *session)
    command("score, one day", "score", out / "run", later, "--output", out / "scores.parquet")
    command("deploy", "deploy", out / "run")
    command("kubeflow compile", "kubeflow", "compile", "/data/logs", "--image", "image", "--output", out / "kfp.yaml")
    with ExitStack() as stack:
        with timing("serve, until it listens"):
            address = stack.enter_context(measure.serving(out / "run")).grpc
        with Client(address, timeout=60) as client, timing("Client.recommend_many, 1,000 sessions"):
            client.recommend_many([session] * 1000)
    shutil.copytree(out / "run" / "serving" / "1", out / "run" / "serving" / "2")
    command("rollback", "rollback", out / "run")


def python(log: Path, out: Path, models: list[str]) -> None:
    """One epoch of each model."""
    with timing("import"):
        from nextclick.pipeline import api
    with timing("load_sessions"):
        sessions = api.load_sessions(log)
    cut = len(sessions) * 9 // 10
    for name in models:
        with timing(f"{name}: fit"):
            model = api.fit(sessions[:cut], name, epochs=1)
        with timing(f"{name}: evaluate a tenth"):
            model.evaluate(sessions[cut:])
        with timing(f"{name}: recommend, 100 times"):
            for session in sessions[-100:]:
                model.recommend(session)
        with timing(f"{name}: export"):
            model.export(out / name)


def main() -> None:
    parser = measure.parser(__doc__, "interfaces")
    parser.add_argument("interface", choices=["commands", "python"])
    parser.add_argument("size", metavar="CLICKS:ITEMS")
    parser.add_argument("--models", nargs="+", default=list(MODELS))
    options = parser.parse_args()
    clicks, items = map(int, options.size.split(":"))
    shop, out = Shop(items, seed=7), options.out / f"{options.interface}-{clicks}-{items}"
    shutil.rmtree(out, ignore_errors=True)
    shop.write(log := out / "log.csv", clicks)
    measure.header("What", "Seconds", "GB")
    if options.interface == "python":
        python(log, out, options.models)
    else:
        shop.write(later := out / "later.csv", clicks // 30, 1, 30)
        commands(log, later, out, shop.ids().take(shop.demand(29).argsort()[-3:]).to_pylist())


if __name__ == "__main__":
    main()
