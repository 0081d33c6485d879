"""BCHRec's second view and the two losses that tie it to the first. None of it runs outside training."""

import keras
import tensorflow as tf

from nextclick.models.parts import Part, saveable
from nextclick.models.prefixes import Prefixes

TEMPERATURE = 0.2
SAMPLES = 10
DRAWS = 1024  # at least one in twenty is a hit; should too few be, the next best item fills in


def unit(vectors: tf.Tensor) -> tf.Tensor:
    return tf.nn.l2_normalize(vectors, axis=-1)


@saveable
class SessionView(Part):
    """BCHRec Eq. 15 and 16: convolution on the graph of the batch's sessions, weighted by their Jaccard overlap."""

    def __init__(self, depth: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.depth = depth

    def call(self, clicks: tf.Tensor, prefixes: Prefixes) -> tf.Tensor:
        items, column = tf.unique(prefixes.items)
        cells, shape = tf.stack([prefixes.row, column], axis=1), [prefixes.size, tf.size(items)]
        holds = tf.minimum(tf.scatter_nd(cells, tf.ones_like(column, tf.float32), shape), 1.0)
        shared, sizes = tf.matmul(holds, holds, transpose_b=True), tf.reduce_sum(holds, axis=1)
        jaccard = shared / (sizes[:, None] + sizes[None, :] - shared)  # its diagonal of ones is the I of A + I
        adjacency = jaccard / tf.reduce_sum(jaccard, axis=1, keepdims=True)
        layers = [prefixes.mean(tf.gather(clicks, prefixes.click))]
        for _ in range(self.depth):
            layers.append(adjacency @ layers[-1])
        return tf.add_n(layers) / len(layers)


@saveable
class HardSamples(Part):
    """BCHRec §3.2.5: a view's best items, and a random draw from the rest of its top tenth."""

    def __init__(self, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.seeds = keras.random.SeedGenerator()

    def call(self, logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        rows, items = tf.shape(logits)[0], tf.shape(logits)[1]
        best = tf.minimum(SAMPLES, items // 2)
        pool = tf.maximum(items // 10, 2 * best)
        lowest = tf.raw_ops.NthElement(input=logits, n=pool - 1, reverse=True)[:, None]
        top = tf.math.top_k(logits, best + 1)
        # Ranking a tenth of the catalogue is slow, so this draws from all of it and keeps the draws that hit that part.
        drawn = keras.random.randint((rows, DRAWS), 0, items, seed=self.seeds)
        values = tf.gather(logits, drawn, batch_dims=1)
        hits, places = tf.math.top_k(tf.cast((values >= lowest) & (values <= top.values[:, -1:]), tf.int32), SAMPLES)
        return top.indices[:, :-1], tf.where(hits > 0, tf.gather(drawn, places, batch_dims=1), top.indices[:, -1:])


def contrast(last: tf.Tensor, session: tf.Tensor, positives: tf.Tensor, negatives: tf.Tensor) -> tf.Tensor:
    """One term of BCHRec Eq. 17, per session. `last` and `session` are [B, d]; the samples are [B, K, d].

    The session vector is added to both sides of each cosine: as printed, the term gives the encoders no gradient.
    """
    anchor = unit(last + session)[:, None]

    def mass(samples: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.exp(tf.reduce_sum(anchor * unit(samples + session[:, None]), -1) / TEMPERATURE), 1)

    return tf.math.log1p(mass(negatives) / mass(positives))


def perturbation(
    queries: tf.Tensor, keys: tf.Tensor, bias: tf.Tensor, targets: tf.Tensor, epsilon: float, kind: str
) -> tf.Tensor:
    """BCHRec Eq. 18, FGSM: the step on each item's vector that most raises a view's loss. It is held constant."""
    queries, keys, bias = tf.stop_gradient(queries), tf.stop_gradient(keys), tf.stop_gradient(bias)
    with tf.GradientTape() as tape:
        tape.watch(keys)
        logits = tf.matmul(queries, keys, transpose_b=True) + bias
        loss = tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits))
    gradient = tape.gradient(loss, keys)
    step = tf.sign(gradient) if kind == "sign" else tf.nn.l2_normalize(gradient, axis=1, epsilon=1e-30)
    return tf.stop_gradient(epsilon * step)


def divergence(clean: tf.Tensor, perturbed: tf.Tensor) -> tf.Tensor:
    """One term of BCHRec Eq. 19, per session: KL between the softmaxes (Eq. 20) of two sets of logits."""
    log_clean = tf.nn.log_softmax(clean)
    return tf.reduce_sum(tf.exp(log_clean) * (log_clean - tf.nn.log_softmax(perturbed)), axis=1)


@saveable
class CrossViewLosses(Part):
    """BCHRec Eq. 17 and 19 for both views, each summed over the sessions as in the models it descends from."""

    def __init__(self, depth: int, scale: float, epsilon: float, kind: str, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.scale, self.epsilon, self.kind = scale, epsilon, kind
        self.session_view = SessionView(depth)
        self.hard_samples = HardSamples()

    def call(
        self,
        sessions: tf.Tensor,
        convolved: tf.Tensor,
        plain: tf.Tensor,
        bias: tf.Tensor,
        prefixes: Prefixes,
        targets: tf.Tensor,
    ) -> dict[str, tf.Tensor]:
        """`convolved` and `plain` are the batch's items in the two views; `prefixes` and `targets` index them."""
        first, second = unit(sessions), unit(self.session_view(tf.gather(plain, prefixes.clicks), prefixes))

        def logits(view: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
            return tf.matmul(self.scale * view, keys, transpose_b=True) + bias

        def attacked_by(view: tf.Tensor) -> tf.Tensor:
            return convolved + perturbation(self.scale * view, convolved, bias, targets, self.epsilon, self.kind)

        first_logits, second_logits = logits(first, convolved), logits(second, convolved)
        first_best, first_hard = self.hard_samples(first_logits)
        second_best, second_hard = self.hard_samples(second_logits)
        negatives = tf.concat([tf.gather(convolved, second_hard), tf.gather(plain, first_hard)], axis=1)
        last = tf.gather(prefixes.clicks, prefixes.last_click)
        return {
            "contrast": tf.reduce_sum(
                contrast(tf.gather(convolved, last), first, tf.gather(convolved, second_best), negatives)
                + contrast(tf.gather(plain, last), second, tf.gather(plain, first_best), negatives)
            ),
            "divergence": tf.reduce_sum(
                divergence(first_logits, logits(second, attacked_by(first)))
                + divergence(second_logits, logits(first, attacked_by(second)))
            ),
        }
