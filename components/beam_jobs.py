"""Running a stage's Beam jobs, on this machine or on any runner that Beam's options name."""

import logging
import pickle
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import apache_beam as beam
from apache_beam.io.filesystem import BeamIOError
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions

from nextclick.components.settings import BeamSettings
from nextclick.models.batches import THREADS
from nextclick.serving.errors import UserError

# Named, because Beam's default local runner tries to download one.
LOCAL = "--runner=FnApiRunner"
# Threads in this process, which Arrow, DuckDB and NumPy let run at once. Beam's other modes open ports to the network.
WORKERS = f"--direct_num_workers={THREADS}"
logging.getLogger("apache_beam.runners.portability.fn_api_runner.fn_runner").addFilter(
    lambda record: "direct_running_mode" not in str(record.msg)  # it warns that threads will not help
)
# Beam does not know Dask's runner by name, and that runner would give 128 of our large elements to one task.
DASK = ["--runner=apache_beam.runners.dask.dask_runner.DaskRunner", "--dask_partition_size=1"]


class Parcel(NamedTuple):
    """Where a value lies in the scratch folder."""

    name: str
    offset: int


class Scratch:
    """A folder that the driver and every worker can reach."""

    def __init__(self, root: str) -> None:
        self.root = root

    def path(self, name: str) -> str:
        return FileSystems.join(self.root, name)

    def put(self, name: str, value: object) -> None:
        with FileSystems.create(self.path(name)) as file:
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)

    def send(self, name: str, keyed: Iterable[tuple[int, object]]) -> list[tuple[int, Parcel]]:
        """Puts the values in one file, for GroupByKey to carry only their places. The local runner would otherwise
        hold them all in memory, and copy each several times on one core.
        """
        parcels = []
        with FileSystems.create(self.path(name)) as file:
            for key, value in keyed:
                parcels.append((key, Parcel(name, file.tell())))
                pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        return parcels

    def get(self, name: str, offset: int = 0) -> Any:
        with FileSystems.open(self.path(name)) as file:
            file.seek(offset)
            return pickle.load(file)  # written by this job's own workers

    def names(self, prefix: str) -> list[str]:
        found = FileSystems.match([self.path(prefix).replace("[", "[[]") + "*"])[0].metadata_list
        return sorted(FileSystems.split(file.path)[1] for file in found)

    def each(self, prefix: str) -> Iterator[Any]:
        return map(self.get, self.names(prefix))


def _guarded(element: Any, function: Callable[..., Iterable[Any] | None], scratch: Scratch) -> Iterator[Any]:
    """Each runner wraps a worker's exception in its own way, so the message for the user travels in a file."""
    try:
        yield from function(element) or ()
    except (UserError, OSError) as error:
        scratch.put("error", error)
        raise


class Jobs:
    """Beam jobs that hand each other files. Workers write the stage's TFRecords into `scratch`; they move to `out`."""

    def __init__(self, settings: BeamSettings, out: Path) -> None:
        # Of two values for one option the later counts, so the user's come last.
        given = [
            flag for option in settings.options for flag in (DASK if option == "--runner=DaskRunner" else [option])
        ]
        self.flags, self.out = [LOCAL, WORKERS, *given], out
        self.block_bytes = settings.block_bytes
        shared = PipelineOptions(self.flags).view_as(GoogleCloudOptions).temp_location
        self.scratch = Scratch(FileSystems.join(shared or str(out), f"scratch-{uuid.uuid4().hex}"))

    def __enter__(self) -> Self:
        FileSystems.mkdirs(self.scratch.root)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        for name in self.scratch.names("") if failure is None else ():
            if name.endswith(".tfrecord"):
                with FileSystems.open(self.scratch.path(name)) as source, (self.out / name).open("wb") as target:
                    shutil.copyfileobj(source, target)
        # An object store has no folders: there, a name that ends in a slash stands for all that begin with it.
        with suppress(BeamIOError):
            FileSystems.delete([self.scratch.root + "/" * ("://" in self.scratch.root)])

    def share(self, file: Path, name: str) -> str:
        """Puts a file of this machine where the workers can read it."""
        with file.open("rb") as source, FileSystems.create(self.scratch.path(name)) as target:
            shutil.copyfileobj(source, target)
        return name

    def run(
        self, name: str, elements: list[Any], *steps: Callable[[Any], Iterable[Any] | None] | beam.PTransform
    ) -> None:
        """A function among `steps` takes one element and gives any number of them."""
        try:
            pipeline = beam.Pipeline(options=PipelineOptions(self.flags))
        except ValueError as error:
            raise UserError(f"Beam refuses its options: {error}") from error
        flow = pipeline | f"{name}/start" >> beam.Create(elements)
        for number, step in enumerate(steps):
            transform = step if isinstance(step, beam.PTransform) else beam.FlatMap(_guarded, step, self.scratch)
            flow |= f"{name}/{getattr(step, '__name__', number)}" >> transform
        try:
            pipeline.run().wait_until_finish()
        except Exception:
            if self.scratch.names("error"):
                raise self.scratch.get("error") from None
            raise
