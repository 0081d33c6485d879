"""nextclick beside RecBole's SR-GNN, GRU4Rec and CORE on one split, one after another: speed, memory and accuracy."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks import measure
from nextclick.components import charts

PEERS = {"SR-GNN": "SRGNN", "GRU4Rec": "GRU4Rec", "CORE": "CORE"}
# RecBole's own pins include a Ray that these models never import, so it is installed without them.
NEEDS = "torch==2.13.0 numpy<2 scipy<1.14 pandas<2.2 scikit-learn pyyaml tqdm colorlog colorama tensorboard texttable"
Points = list[dict[str, float]]


def environment(folder: Path) -> Path:
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for packages in (NEEDS.split(), ["--no-deps", "recbole==1.2.1"]):
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        (folder / "ready").touch()
    return python


def plot(curves: dict[str, Points], split: str, path: Path) -> None:
    figure, axes = charts.panels(2, 3.2)
    for panel, metric in zip(axes, ("P@20", "MRR@20"), strict=True):
        for name, points in curves.items():
            panel.plot([p["seconds"] for p in points], [p[metric] for p in points], "o-", label=name)
        panel.set(title=f"{metric} on {split.title()} (%)", xlabel="Training time, s", xlim=0, ylim=0)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = measure.parser(__doc__, "peers")
    parser.add_argument("split", type=Path, help="a folder with train.txt.gz and test.txt.gz")
    parser.add_argument("--models", nargs="*", default=["hybrid", "dsetrec"])
    parser.add_argument("--seconds", nargs="+", default=["20", "60"], help="when to score each peer's training")
    options = parser.parse_args()
    python, curves = environment(options.out / "environment"), dict[str, Points]()

    def report(name: str, points: Points, cost: measure.Cost) -> None:
        curves[name], last = points, points[-1]
        figures = [f"{last['speed']:,.0f}", f"{last['seconds']:.0f}", f"{last['epochs']:.1f}"]
        scores = f"{last['P@20']:.2f} / {last['MRR@20']:.2f}"
        measure.row([name, *figures, scores, f"{cost.seconds:.0f}", f"{cost.gigabytes:.1f}"])

    measure.header("Model", "Examples/s", "Training, s", "Epochs", "P@20 / MRR@20", "Whole run, s", "GB")
    for model in options.models:
        cost = measure.run(options.out / model, *measure.split_options(options.split), "--model", model)
        result = measure.result(options.out / model)
        training = {"seconds": result.training.seconds, "epochs": len(result.training.history["fit"])}
        report(f"nextclick {model}", [result.metrics | training | {"speed": measure.speed(result)}], cost)
    for name, model in PEERS.items():
        script = Path(__file__).with_name("recbole_peer.py")
        cost = measure.timed(python, "-I", script, model, options.split, options.out / "recbole", *options.seconds)
        report(name, [json.loads(line) for line in cost.output.splitlines() if line.startswith("{")], cost)
    (options.out / "curves.json").write_text(json.dumps(curves))
    plot(curves, options.split.name, options.out / "accuracy-against-time.png")


if __name__ == "__main__":
    main()
