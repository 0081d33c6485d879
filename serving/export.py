"""Writing a SavedModel, and checking that the stock TF Serving can run it."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

from nextclick.serving import contract, wire
from nextclick.serving.errors import UserError
from nextclick.serving.runtime import WARM_UP, Runtime
from nextclick.serving.signatures import Signatures
from nextclick.serving.versions import DESCRIPTION, Description

UNSERVABLE = ("PyFunc", "Scann", "Cudnn", "Xla")


def export(signatures: Signatures, description: Description, sample: list[list[str]], folder: Path) -> None:
    """`sample` is a few real sessions, which become the warm-up requests."""
    functions = {name: signatures.traced(name) for name in signatures.names}
    # Only what the functions read is saved: neither Keras' own objects nor the state of training.
    root = tf.Module()
    root.table = signatures.table
    root.weights = list({id(v): v for function in functions.values() for v in function.variables}.values())
    tf.saved_model.save(root, str(folder), functions, tf.saved_model.SaveOptions(experimental_custom_gradients=False))
    (folder / DESCRIPTION).parent.mkdir()
    (folder / DESCRIPTION).write_text(description.model_dump_json(indent=2))

    with tf.io.TFRecordWriter(str(folder / WARM_UP)) as writer:
        for name in functions:
            for sessions in (sample[:1], [*sample, []]):
                inputs = contract.request(sessions, deny=sample[0][:1])
                log = prediction_log_pb2.PredictionLog()
                message = wire.predict_request(name, inputs if name == "recommend" else {"session": inputs["session"]})
                log.predict_log.request.ParseFromString(message.SerializeToString())
                writer.write(log.SerializeToString())


def unservable_ops(folder: Path) -> list[str]:
    graph = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    found = {node.op for node in nodes if any(word in node.op for word in UNSERVABLE)}
    compiled = [f for f in graph.library.function if "_XlaMustCompile" in f.attr and f.attr["_XlaMustCompile"].b]
    return sorted(found) + ["XLA-compiled functions"] * bool(compiled)


def check_serves(folder: Path) -> str | None:
    """Why the stock server would not load the export, or would answer nonsense with it. None if all is well."""
    if ops := unservable_ops(folder):
        return f"TF Serving lacks {', '.join(ops)}"
    try:
        with Runtime(folder) as runtime:
            answers = runtime.warm_up()
    except (tf.errors.OpError, UserError) as error:
        return f"its export does not run in the C++ session runtime ({str(error.__cause__ or error)[:200]})"
    if not all(np.isfinite(answer["scores"]).all() for answer in answers) or not answers[0]["count"].all():
        return "it gives empty lists, or scores that are not finite"
    return None
