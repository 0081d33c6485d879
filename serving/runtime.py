"""An export, loaded into the C++ session runtime that TF Serving uses."""

import copy
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import config_pb2
from tensorflow_serving.apis import prediction_log_pb2

from nextclick.models.batches import THREADS, in_parts
from nextclick.serving import versions, wire
from nextclick.serving.contract import Arrays
from nextclick.serving.errors import UserError

WARM_UP = "assets.extra/tf_serving_warmup_requests"


def in_batches(function: Callable[[Arrays], Arrays], inputs: Arrays, size: int, threads: int = THREADS) -> Arrays:
    """Calls `function` on `size` rows at a time, which bounds its memory, and joins the outputs."""
    count = len(inputs["session"])
    if count <= size:
        return function(inputs)
    parts = list(in_parts(lambda rows: function({name: inputs[name][rows] for name in inputs}), count, size, threads))
    width = max(part["items"].shape[1] for part in parts)
    for part in parts:
        for name, filler in (("items", b""), ("scores", 0)):
            padded = np.full((len(part[name]), width), filler, part[name].dtype)
            padded[:, : part[name].shape[1]] = part[name]
            part[name] = padded
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class Runtime:
    """With `inline`, each call runs on one thread, which is quickest for a few sessions at a time."""

    def __init__(self, folder: Path, inline: bool = False) -> None:
        self.folder = folder
        self.description = versions.describe(folder)
        self.batch_size, self.threads = self.description.batch_size, 1 if inline else THREADS
        config = tf.compat.v1.ConfigProto()
        if inline:
            config.inter_op_parallelism_threads, config.intra_op_parallelism_threads = -1, 1
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        try:
            with self._session.graph.as_default():
                meta = tf.compat.v1.saved_model.load(self._session, ["serve"], str(folder))
        except (tf.errors.OpError, OSError, RuntimeError, ValueError) as error:
            cause = next((line for line in str(error).splitlines() if line.strip()), "")[:200]
            raise UserError(f"{folder} is damaged ({cause}). `nextclick rollback` goes back a version.") from error
        # Copies, so that the whole MetaGraph is not kept alive behind them.
        self.signatures = {name: copy.deepcopy(s) for name, s in meta.signature_def.items() if name[:2] != "__"}
        self.input_types = {name: {k: v.dtype for k, v in s.inputs.items()} for name, s in self.signatures.items()}
        self._calls: dict[str, Callable[[Arrays], Arrays]] = {}

    @cached_property
    def version(self) -> int:
        return int(self.folder.name)

    def _callable(self, signature: Any) -> Callable[[Arrays], Arrays]:
        inputs, outputs = list(signature.inputs), list(signature.outputs)
        feed, fetch = [signature.inputs[k].name for k in inputs], [signature.outputs[k].name for k in outputs]
        # The public make_callable goes through Session.run whenever there are inputs, at 0.1 ms a call.
        call = self._session._make_callable_from_options(config_pb2.CallableOptions(feed=feed, fetch=fetch))
        return lambda rows: dict(zip(outputs, call(*(rows[name] for name in inputs)), strict=True))

    def run(self, signature: str, inputs: Arrays) -> Arrays:
        if signature not in self._calls:  # optimising a signature's graph takes half a second
            self._calls[signature] = self._callable(self.signatures[signature])
        return in_batches(self._calls[signature], inputs, self.batch_size, self.threads)

    def warm_up(self) -> list[Arrays]:
        """Runs the export's warm-up requests, as TF Serving does before it serves a version."""
        answers = []
        for record in tf.compat.v1.io.tf_record_iterator(str(self.folder / WARM_UP)):
            request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
            inputs = {name: wire.unpack(tensor) for name, tensor in request.inputs.items()}
            answers.append(self.run(request.model_spec.signature_name, inputs))
        return answers

    def close(self) -> None:
        self._calls.clear()
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
