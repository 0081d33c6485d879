"""The TFRecords of prepared data. Each `tf.train.Example` is a block of rows, with a serialised tensor a feature."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf
from tensorflow.core.framework import tensor_pb2

from nextclick.models.sessions import UNKNOWN, Sessions

PARTS = ("train", "validation", "holdout", "test")


def write_records(path: str | Path, blocks: Iterable[Mapping[str, np.ndarray]]) -> None:
    with tf.io.TFRecordWriter(str(path)) as writer:
        for block in blocks:
            example = tf.train.Example()
            for name, array in block.items():
                example.features.feature[name].bytes_list.value.append(_serialise(array))
            writer.write(example.SerializeToString())


def _serialise(array: np.ndarray) -> bytes:
    if array.dtype != object:
        return tf.make_tensor_proto(array).SerializeToString()
    shape = tf.TensorShape(array.shape).as_proto()  # make_tensor_proto checks each string in Python
    return tensor_pb2.TensorProto(
        dtype=tf.string.as_datatype_enum, tensor_shape=shape, string_val=array
    ).SerializeToString()


def read_records(path: str | Path) -> Iterator[dict[str, np.ndarray]]:
    for record in tf.data.TFRecordDataset(str(path)).as_numpy_iterator():
        features = tf.train.Example.FromString(record).features.feature
        yield {
            name: tf.make_ndarray(tensor_pb2.TensorProto.FromString(f.bytes_list.value[0]))
            for name, f in features.items()
        }


def _strings(array: np.ndarray) -> pa.Array:
    return pa.array(array, pa.binary()).cast(pa.string())


def places_in(vocabulary: pa.Array, ids: pa.Array) -> np.ndarray:
    """Each id's place in `vocabulary`, or UNKNOWN."""
    return pc.fill_null(pc.index_in(ids, vocabulary), UNKNOWN).to_numpy()


@dataclass(frozen=True)
class SessionBlock:
    """Sessions with the shop's own ids: click i is on `ids[clicks[i]]`."""

    ids: pa.Array
    clicks: np.ndarray
    lengths: np.ndarray
    starts: np.ndarray  # each session's first time
    ends: np.ndarray  # its last time; sessions are ordered by this, and then by `rows`
    rows: np.ndarray  # where its first click stands in the logs

    @property
    def sessions(self) -> Sessions:
        return Sessions(self.clicks, self.lengths)

    def take(self, chosen: np.ndarray) -> "SessionBlock":
        taken = self.sessions.take(chosen)
        return SessionBlock(
            self.ids, taken.items, taken.lengths, self.starts[chosen], self.ends[chosen], self.rows[chosen]
        )

    def keep_clicks(self, keep: np.ndarray) -> "SessionBlock":
        left = Sessions(np.where(keep, self.clicks, UNKNOWN), self.lengths).known()
        return SessionBlock(self.ids, left.items, left.lengths, self.starts, self.ends, self.rows)

    def in_time_order(self) -> "SessionBlock":
        return self.take(np.lexsort((self.rows, self.ends)))

    def numbered(self, vocabulary: pa.Array) -> Sessions:
        """With each item as its place in `vocabulary`, or as unknown."""
        return Sessions(places_in(vocabulary, self.ids)[self.clicks], self.lengths)

    def counts(self) -> pa.Table:
        return pa.table({"item": self.ids, "clicks": np.bincount(self.clicks, minlength=len(self.ids))})

    def lists(self) -> list[list[str]]:
        offsets = np.concatenate([[0], np.cumsum(self.lengths)])
        return pa.LargeListArray.from_arrays(offsets, self.ids.take(self.clicks)).to_pylist()

    def write(self, path: str | Path) -> None:
        used = np.bincount(self.clicks, minlength=len(self.ids)) > 0
        block = {field.name: getattr(self, field.name) for field in fields(self)}
        block["ids"] = self.ids.filter(used).cast(pa.binary()).to_numpy(zero_copy_only=False)
        block["clicks"] = (np.cumsum(used, dtype=np.int32) - 1)[self.clicks]
        write_records(path, [block])

    @classmethod
    def read(cls, path: str | Path) -> "SessionBlock":
        (block,) = read_records(path)
        return cls(_strings(block.pop("ids")), **block)

    @classmethod
    def join(cls, blocks: Iterable["SessionBlock"]) -> "SessionBlock":
        none = np.zeros(0, np.int64)
        parts = [cls(pa.array([], pa.string()), none.astype(np.int32), none, none, none, none), *blocks]
        encoded = pa.concat_arrays([part.ids for part in parts]).dictionary_encode()
        numbers = np.split(encoded.indices.to_numpy(), np.cumsum([len(part.ids) for part in parts]))
        clicks = np.concatenate([number[part.clicks] for number, part in zip(numbers, parts, strict=False)])
        rest = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("lengths", "starts", "ends", "rows")
        )
        return cls(encoded.dictionary, clicks, *rest)


def part_files(folder: Path, *parts: str) -> list[Path]:
    return [path for part in parts for path in sorted(folder.glob(f"{part}-*.tfrecord"))]


def read_part(folder: Path, *parts: str) -> SessionBlock:
    """The sessions of these parts of an ingested log, oldest first."""
    return SessionBlock.join(map(SessionBlock.read, part_files(folder, *parts))).in_time_order()
