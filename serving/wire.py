"""TF Serving's Predict messages, without TensorFlow.

`tensorflow-serving-api` imports all of TensorFlow, which takes seconds. These messages have the same field numbers.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from nextclick.serving.contract import MODEL_NAME, Arrays

PREDICT = "/tensorflow.serving.PredictionService/Predict"
_TENSORS = """
  nested_type { name: "%(entry)s" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type_name: "Tensor" } }
  field { name: "%(name)s" number: %(number)d label: LABEL_REPEATED type_name: "%(entry)s" }
"""
_SCHEMA = f"""
name: "wire.proto" syntax: "proto3"
message_type {{ name: "Dim" field {{ name: "size" number: 1 type: TYPE_INT64 }} }}
message_type {{ name: "Shape" field {{ name: "dim" number: 2 label: LABEL_REPEATED type_name: "Dim" }} }}
message_type {{ name: "Tensor"
  field {{ name: "dtype" number: 1 type: TYPE_INT32 }}
  field {{ name: "tensor_shape" number: 2 type_name: "Shape" }}
  field {{ name: "tensor_content" number: 4 type: TYPE_BYTES }}
  field {{ name: "float_val" number: 5 label: LABEL_REPEATED type: TYPE_FLOAT }}
  field {{ name: "int_val" number: 7 label: LABEL_REPEATED type: TYPE_INT32 }}
  field {{ name: "string_val" number: 8 label: LABEL_REPEATED type: TYPE_BYTES }}
  field {{ name: "bool_val" number: 11 label: LABEL_REPEATED type: TYPE_BOOL }} }}
message_type {{ name: "Version" field {{ name: "value" number: 1 type: TYPE_INT64 }} }}
message_type {{ name: "ModelSpec"
  field {{ name: "name" number: 1 type: TYPE_STRING }}
  field {{ name: "version" number: 2 type_name: "Version" }}
  field {{ name: "signature_name" number: 3 type: TYPE_STRING }}
  field {{ name: "version_label" number: 4 type: TYPE_STRING }} }}
message_type {{ name: "PredictRequest"
  field {{ name: "model_spec" number: 1 type_name: "ModelSpec" }}
  {_TENSORS % {"name": "inputs", "entry": "InputsEntry", "number": 2}}
  field {{ name: "output_filter" number: 3 label: LABEL_REPEATED type: TYPE_STRING }} }}
message_type {{ name: "PredictResponse"
  {_TENSORS % {"name": "outputs", "entry": "OutputsEntry", "number": 1}}
  field {{ name: "model_spec" number: 2 type_name: "ModelSpec" }} }}
"""
_MESSAGES = message_factory.GetMessages(
    [text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())], descriptor_pool.DescriptorPool()
)
PredictRequest: Any = _MESSAGES["PredictRequest"]
PredictResponse: Any = _MESSAGES["PredictResponse"]

# TensorFlow's number for each type, with its NumPy type and the field that holds its values.
TYPES: dict[int, tuple[np.dtype, str]] = {
    1: (np.dtype(np.float32), "float_val"),
    3: (np.dtype(np.int32), "int_val"),
    7: (np.dtype(object), "string_val"),
    10: (np.dtype(bool), "bool_val"),
}
_NUMBERS = {dtype: (number, field) for number, (dtype, field) in TYPES.items()}


def pack(arrays: Mapping[str, np.ndarray], tensors: Any) -> None:
    for name, array in arrays.items():
        tensor = tensors[name]
        tensor.dtype, field = _NUMBERS[array.dtype]
        for size in array.shape:
            tensor.tensor_shape.dim.add().size = size
        getattr(tensor, field).extend(array.ravel().tolist())


def unpack(tensor: Any) -> np.ndarray:
    """Raises ValueError if the values do not fit the shape. As in TensorFlow, the last value fills a short list."""
    (dtype, field), shape = TYPES[tensor.dtype], [dim.size for dim in tensor.tensor_shape.dim]
    if tensor.tensor_content:
        return np.frombuffer(tensor.tensor_content, dtype).reshape(shape)
    values = getattr(tensor, field)[:]
    return np.array(values + values[-1:] * (math.prod(shape) - len(values)), dtype).reshape(shape)


def predict_request(signature: str, inputs: Arrays, model: str = MODEL_NAME) -> Any:
    message = PredictRequest()
    message.model_spec.name, message.model_spec.signature_name = model, signature
    pack(inputs, message.inputs)
    return message
