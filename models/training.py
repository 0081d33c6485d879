"""The one training loop."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from nextclick.models import metrics
from nextclick.models.batches import in_parts
from nextclick.models.hypergraph import Hypergraph
from nextclick.models.losses import NegativeSampler
from nextclick.models.network import Network
from nextclick.models.prefixes import Prefixes
from nextclick.models.recommender import Recommender
from nextclick.models.sessions import Sessions, ranges

MIN_BATCHES = 100  # per epoch: a small log gets small batches, or it would get too few steps to learn from
MIN_BATCH_SIZE = 16
WARM_UP = 0.03
VALIDATION_EXAMPLES = 8192
NOISE = 0.5  # points of P@20 plus MRR@20, on that many examples
INTEGERS = tf.TensorSpec([None], tf.int32)


@dataclass
class Progress:
    """All that is needed to go on after an epoch."""

    history: list[dict[str, float]] = field(default_factory=list)
    variables: list[np.ndarray] = field(default_factory=list)
    best: list[np.ndarray] = field(default_factory=list)


class Watcher:
    """Follows one phase of training. This one keeps nothing and says nothing."""

    def start(self, phase: str, steps: int, resume: bool = True) -> Progress:
        """Returns where an earlier, interrupted run of this phase had got to."""
        return Progress()

    def advance(self, steps: int) -> None:
        pass

    def epoch_done(self, progress: Progress) -> None:
        pass

    def finish(self) -> None:
        pass


def reproducible(function: Callable[..., Any], inputs: list[tf.TensorSpec]) -> Callable[..., Any]:
    """Traces `function`, to be run one op at a time; each op still uses every core.

    Left to itself TensorFlow adds three or more tensors in whichever order they become free, and then no seed
    reproduces. A GPU's sums are not reproducible anyway, and need the default executor.
    """
    traced = tf.function(function, input_signature=inputs, autograph=False)
    executor = None if tf.config.list_logical_devices("GPU") else "SINGLE_THREADED_EXECUTOR"

    def run(*arguments: object) -> Any:
        with tf.experimental.function_executor_type(executor):
            return traced(*arguments)

    return run


def learning_rate(peak: float, done: float) -> float:
    """A short warm-up, then a cosine down to zero, by the share of training that is `done`."""
    return peak * min(done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)


def sample_targets(sessions: Sessions, limit: int) -> np.ndarray:
    targets = sessions.targets()
    return np.sort(np.random.default_rng(0).permutation(targets)[:limit])


def map_examples(
    function: Callable[[Prefixes, tf.Tensor], tuple[tf.Tensor, ...]], model: Recommender, sessions: Sessions
) -> Callable[[np.ndarray], Iterator[list[np.ndarray]]]:
    """Traces `function(prefixes, next items)`, to be run over targets of `sessions` in batches of bounded memory."""
    items, size = tf.constant(sessions.items), model.batch_size

    def on_batch(items: tf.Tensor, ends: tf.Tensor, lengths: tf.Tensor) -> tuple[tf.Tensor, ...]:
        prefixes = Prefixes.before(items, ends, tf.minimum(lengths, model.settings.max_length))
        return function(prefixes, tf.gather(items, ends))

    traced = reproducible(on_batch, [INTEGERS] * 3)

    def run(targets: np.ndarray) -> Iterator[list[np.ndarray]]:
        lengths = sessions.prefix_lengths(targets)
        return in_parts(
            lambda rows: [t.numpy() for t in traced(items, targets[rows], lengths[rows])], len(targets), size
        )

    return run


def validator(model: Recommender, sessions: Sessions) -> Callable[[], dict[str, float]]:
    """Scores a fixed sample of `sessions`, or nothing if they hold no example."""
    targets = sample_targets(sessions, VALIDATION_EXAMPLES)

    def rank(prefixes: Prefixes, wanted: tf.Tensor) -> tuple[tf.Tensor, ...]:
        scores, items = model.top_k(prefixes, max(metrics.CUTOFFS) + 1)
        return scores, items == wanted[:, None]

    run = map_examples(rank, model, sessions)
    return lambda: metrics.means(np.concatenate([metrics.ranks(*b) for b in run(targets)])) if len(targets) else {}


def best_epoch(history: list[dict[str, float]]) -> int:
    """Counted from 1. Within noise the later epoch wins, since its learning rate has settled further."""
    quality = [row.get("P@20", 0) + row.get("MRR@20", 0) for row in history]
    return max((epoch for epoch, value in enumerate(quality, 1) if value >= max(quality) - NOISE), default=0)


class Trainer:
    """Fits a network to `sessions`."""

    def __init__(self, network: Network, sessions: Sessions, graph: Hypergraph | None, watcher: Watcher) -> None:
        self.network, self.sessions, self.graph, self.watcher = network, sessions, graph, watcher
        s = self.settings = network.settings
        self.clicks = np.bincount(sessions.items, minlength=network.num_items)
        self.optimizer = network.make_optimizer()
        self.batch_size = min(
            s.batch_size, max(MIN_BATCH_SIZE, len(self._targets(np.arange(len(sessions)))) // MIN_BATCHES)
        )
        self.items, self.chance = tf.constant(sessions.items), tf.constant(self._sampler(None).chance, tf.float32)
        spec = [INTEGERS] * 4 + [tf.TensorSpec([None]), tf.TensorSpec([])]
        self._step = reproducible(self._untraced_step, spec)

    def _sampler(self, random: np.random.Generator | None) -> NegativeSampler:
        s = self.settings
        in_batch = s.loss == "top1" or s.encoder == "gru"
        return NegativeSampler(self.clicks, 1 if in_batch else s.negatives, np.random.default_rng(random))

    def _targets(self, chosen: np.ndarray) -> np.ndarray:
        """The examples of the `chosen` sessions, in their order."""
        chosen = chosen[self.sessions.lengths[chosen] > 1]
        starts, lengths = self.sessions.starts[chosen], self.sessions.lengths[chosen]
        return ranges(starts + 1, lengths - 1) if self.settings.every_prefix else starts + lengths - 1

    def _untraced_step(
        self,
        items: tf.Tensor,
        ends: tf.Tensor,
        lengths: tf.Tensor,
        negatives: tf.Tensor,
        chance: tf.Tensor,
        rate: tf.Tensor,
    ) -> dict[str, tf.Tensor]:
        prefixes = Prefixes.before(items, ends, tf.minimum(lengths, self.settings.max_length))
        with tf.GradientTape() as tape:
            terms = self.network.loss_terms(prefixes, tf.gather(items, ends), negatives, chance, self.graph)
        self.optimizer.apply(tape.gradient(terms["total"], self.optimizer.weights), rate)
        return terms

    def fit(
        self,
        phase: str,
        epochs: list[np.ndarray],
        peak_rate: float,
        validate: Callable[[], dict[str, float]],
        stop_after: int | None = None,
    ) -> list[dict[str, float]]:
        """Trains on the sessions that each of `epochs` lists, and keeps the epoch that validates best."""
        s, network = self.settings, self.network
        steps = [math.ceil(len(self._targets(chosen)) / self.batch_size) for chosen in epochs]
        variables = [*network.trainable_variables, *self.optimizer.variables]
        variables += [v for v in network.non_trainable_variables if v.name not in ("catalogue", "by_column")]
        progress = self.watcher.start(phase, sum(steps))
        for variable, value in zip(variables, progress.variables, strict=bool(progress.variables)):
            variable.assign(value)
        self.watcher.advance(sum(steps[: len(progress.history)]))

        for epoch in range(len(progress.history), len(epochs)):
            if epoch == stop_after or epoch - best_epoch(progress.history) >= s.patience:
                break
            random = np.random.default_rng([s.seed, epoch, len(self.sessions)])
            sampler, targets = self._sampler(random), self._targets(random.permutation(epochs[epoch]))
            if s.shuffle == "examples":
                random.shuffle(targets)
            started, terms = time.perf_counter(), []
            for step, ends in enumerate(np.array_split(targets, steps[epoch]) if len(targets) else []):
                done = (sum(steps[:epoch]) + step + 0.5) / sum(steps)
                rate = learning_rate(peak_rate, done) if s.decay else peak_rate
                batch = self.items, ends, self.sessions.prefix_lengths(ends), sampler.draw(), self.chance
                terms.append({name: float(term) for name, term in self._step(*batch, np.float32(rate)).items()})
                self.watcher.advance(1)
            speed = len(targets) / (time.perf_counter() - started)
            losses = {f"loss/{name}": float(np.mean([t[name] for t in terms])) for name in (terms[0] if terms else ())}
            if not all(map(math.isfinite, losses.values())):
                raise FloatingPointError("Training diverged: the loss is not finite. Lower model.learning_rate.")
            network.store_catalogue(self.graph)
            progress.history.append({"epoch": epoch + 1, "examples_per_second": speed, **losses, **validate()})
            progress.variables = [variable.numpy() for variable in variables]
            if best_epoch(progress.history) == epoch + 1:
                progress.best = progress.variables[: len(network.trainable_weights)]
            self.watcher.epoch_done(progress)

        self.watcher.finish()
        for weight, value in zip(network.trainable_weights, progress.best, strict=True):
            weight.assign(value)
        network.store_catalogue(self.graph)
        return progress.history
