"""tf.compat.v1.summary.FileWriter, which writes messages that its caller has made."""

import os
import time
import warnings
from typing import Any, ClassVar

from headrace.core import context
from headrace.formats import schemas
from headrace.formats.events import EventFile


class FileWriter:
    """A new event file in `logdir`. It queues nothing, so it keeps any limit on its queue."""

    def __init__(
        self,
        logdir: Any,
        graph: Any = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        graph_def: Any = None,
        filename_suffix: str | None = None,
        session: Any = None,
    ) -> None:
        if context.executing_eagerly():
            raise RuntimeError("FileWriter needs a default graph; in eager code, use tf.summary.create_file_writer")
        self._logdir, self._suffix, self._delay = os.fspath(logdir), filename_suffix or "", flush_secs
        self._file: EventFile | None = EventFile(self._logdir, self._suffix, self._delay)
        self._run_tags: set[str] = set()
        if graph is not None or graph_def is not None:
            self.add_graph(graph, graph_def=graph_def)

    def get_logdir(self) -> Any:
        """The folder of the file."""
        return self._logdir

    def add_event(self, event: Any) -> None:
        """Writes an Event as it is."""
        if self._file is None:
            warnings.warn("This FileWriter is closed, so the event is dropped; call reopen first", stacklevel=2)
        else:
            self._file.write(event)

    def _add(self, step: Any, **fields: Any) -> None:
        self.add_event(schemas.Event(wall_time=time.time(), step=None if step is None else int(step), **fields))

    def add_summary(self, summary: Any, global_step: Any = None) -> None:
        """Writes a Summary, which may be serialised."""
        self._add(global_step, summary=schemas.Summary.FromString(summary) if isinstance(summary, bytes) else summary)

    def add_session_log(self, session_log: Any, global_step: Any = None) -> None:
        """Writes a SessionLog."""
        self._add(global_step, session_log=session_log)

    def add_graph(self, graph: Any, global_step: Any = None, graph_def: Any = None) -> None:
        """Writes a Graph or a GraphDef."""
        if graph is not None and graph_def is not None:
            raise ValueError("Pass graph or graph_def, not both")
        given = graph_def if graph is None else graph
        given = given.as_graph_def(add_shapes=True) if hasattr(given, "as_graph_def") else given
        if not isinstance(given, schemas.GraphDef):
            raise TypeError(f"Expected a tf.Graph or a GraphDef, not {type(given).__name__}")
        self._add(global_step, graph_def=given.SerializeToString())

    def add_meta_graph(self, meta_graph_def: Any, global_step: Any = None) -> None:
        """Writes a MetaGraphDef."""
        if not isinstance(meta_graph_def, schemas.MetaGraphDef):
            raise TypeError(f"Expected a MetaGraphDef, not {type(meta_graph_def).__name__}")
        self._add(global_step, meta_graph_def=meta_graph_def.SerializeToString())

    def add_run_metadata(self, run_metadata: Any, tag: str, global_step: Any = None) -> None:
        """Writes a RunMetadata under a tag that is new to this writer."""
        if tag in self._run_tags:
            raise ValueError(f"The tag {tag!r} has been used already")
        self._run_tags.add(tag)
        self._add(global_step, tagged_run_metadata={"tag": tag, "run_metadata": run_metadata.SerializeToString()})

    def flush(self) -> None:
        """Uploads the events that are waiting. A local file has them all already."""
        if self._file is not None:
            self._file.flush()

    def close(self) -> None:
        """Ends the file."""
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def reopen(self) -> None:
        """Starts a new file, if the writer is closed."""
        self._file = self._file or EventFile(self._logdir, self._suffix, self._delay)

    def __enter__(self) -> "FileWriter":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class FileWriterCache:
    """One shared FileWriter for each folder."""

    _writers: ClassVar[dict[Any, FileWriter]] = {}

    @staticmethod
    def get(logdir: Any) -> FileWriter:
        """The folder's writer, which starts with the default graph."""
        if logdir not in FileWriterCache._writers:
            FileWriterCache._writers[logdir] = FileWriter(logdir, context.state.graph)
        return FileWriterCache._writers[logdir]

    @staticmethod
    def clear() -> None:
        """Closes and forgets every writer."""
        while FileWriterCache._writers:
            FileWriterCache._writers.popitem()[1].close()
