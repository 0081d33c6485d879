"""Fitting the re-ranker, on sessions that neither the first stage nor the tables have seen."""

import math
import time

import numpy as np
import tensorflow as tf

from nextclick.models.candidate_scorer import PAIR_FEATURES, PREFIX_FEATURES
from nextclick.models.optimizer import Optimizer
from nextclick.models.prefixes import Prefixes
from nextclick.models.reranker import CANDIDATES, Reranked
from nextclick.models.sessions import Sessions
from nextclick.models.training import Progress, Watcher, learning_rate, map_examples, sample_targets

MAX_EXAMPLES = 80_000  # at 16 kB each
CHECK_SHARE, MAX_CHECKED = 0.15, 2048  # the first examples choose the epoch, and may choose no training at all
NOISE = 0.02  # of their loss; within it the later epoch wins, since its learning rate has settled further
EPOCHS, BATCH_SIZE, LEARNING_RATE = 5, 128, 6e-3


def _examples(model: Reranked, sessions: Sessions) -> list[np.ndarray]:
    """Features and labels, in order, of the examples whose target is among the candidates."""

    def features(prefixes: Prefixes, wanted: tf.Tensor) -> tuple[tf.Tensor, ...]:
        found = model.candidates(prefixes)
        is_target = found.items == wanted[:, None]
        rows = tf.where(tf.reduce_any(is_target, axis=1))[:, 0]
        parts = (
            tf.cast(found.of_pair, tf.float16),
            found.of_prefix,
            tf.argmax(tf.cast(is_target, tf.int32), 1, tf.int32),
        )
        return tuple(tf.gather(part, rows) for part in parts)

    targets = sample_targets(sessions, MAX_EXAMPLES)
    arrays: list[np.ndarray] = [
        np.empty((len(targets), min(CANDIDATES, model.num_items), PAIR_FEATURES), np.float16),
        np.empty((len(targets), PREFIX_FEATURES), np.float32),
        np.empty(len(targets), np.int32),
    ]
    filled = 0
    for batch in map_examples(features, model, sessions)(targets):
        for array, part in zip(arrays, batch, strict=True):
            array[filled : filled + len(part)] = part
        filled += len(batch[0])
    return [array[:filled] for array in arrays]


def fit_reranker(model: Reranked, sessions: Sessions, watcher: Watcher, phase: str, pace: float) -> None:
    """A softmax over each example's candidates. With too few examples to check it on, the re-ranker stays as it is."""
    watcher.start(phase, EPOCHS + 1, resume=False)
    examples, scorer = _examples(model, sessions), model.scorer
    checked = min(int(len(examples[0]) * CHECK_SHARE), MAX_CHECKED)
    learned = len(examples[0]) - checked
    watcher.advance(1)
    if learned < BATCH_SIZE:
        watcher.finish()
        return
    scorer.standardise(examples[0][:2000])
    optimizer = Optimizer(scorer.trainable_weights, {})

    def loss(of_pair: tf.Tensor, of_prefix: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        logits = scorer(tf.cast(of_pair, tf.float32), of_prefix)
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))

    @tf.function(jit_compile=True, autograph=False)
    def step(batch: list[tf.Tensor], rate: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            value = loss(*batch)
        optimizer.apply(tape.gradient(value, optimizer.weights), rate)
        return value

    def check() -> float:
        return float(loss(*(tf.constant(array[:checked]) for array in examples)))

    random, steps = np.random.default_rng(model.settings.seed), learned // BATCH_SIZE
    progress, lowest = Progress(best=scorer.get_weights()), check()
    for epoch in range(EPOCHS):
        started, values = time.perf_counter(), []
        for number, rows in enumerate(checked + random.permutation(learned)[: steps * BATCH_SIZE].reshape(steps, -1)):
            rate = learning_rate(pace * LEARNING_RATE, (epoch * steps + number + 0.5) / (EPOCHS * steps))
            values.append(float(step([array[rows] for array in examples], np.array(rate, np.float32))))
        speed, value = learned / (time.perf_counter() - started), check()
        losses = {"loss/reranker": math.fsum(values) / steps, "loss/reranker_unseen": value}
        progress.history.append({"epoch": epoch + 1, "examples_per_second": speed, **losses})
        if value < lowest + NOISE:
            progress.best, lowest = scorer.get_weights(), min(value, lowest)
        watcher.advance(1)
        watcher.epoch_done(progress)
    watcher.finish()
    scorer.set_weights(progress.best)
