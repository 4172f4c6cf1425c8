"""The rows of a BigQuery table as a dataset, through Google's client for the Storage Read API."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from headrace.core import errors
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.data import stages
from headrace.data.background import Depth, Prefetch
from headrace.data.dataset import DatasetV2
from headrace.data.ops.declare import dataset_op
from headrace.data.reader import Reader, Source, Tuning
from headrace.data.runs import LONGEST, Rows, Run, strings

try:
    import pyarrow
    from google.api_core.exceptions import GoogleAPIError
    from google.auth.exceptions import GoogleAuthError
    from google.cloud import bigquery_storage_v1 as storage
    from google.cloud.bigquery_storage_v1.services.big_query_read import BigQueryReadClient as PlainClient

    from headrace.data.arrow import Columns
except ImportError as error:
    raise ImportError(f'BigQueryDataset needs {error.name}: pip install "headrace[cloud]"') from None

PAUSES = (0.0, 0.25, 1.0, 4.0, 15.0, 30.0)  # seconds before each new try of a stream that gives nothing
_MOST_STREAMS = 1000  # the service's own limit
_LEAST_TIME_LEFT = 3 * 3600  # seconds, of a session's six hours, for a pass to start in it
_TABLE = re.compile(r"projects/([^/]+)/datasets/([^/]+)/tables/([^/]+)|([^/]+)[.:]([^./:]+)\.([^./:]+)")
_PASSING = ("UNAVAILABLE", "UNKNOWN", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED", "ABORTED", "INTERNAL")


def _status(error: Exception) -> str:
    """The name of a failure's gRPC status."""
    code = getattr(getattr(error, "cause", None) or error, "grpc_status_code", None)
    if code:
        return code.name
    return "UNAUTHENTICATED" if "google.auth" in type(error).__module__ else "UNKNOWN"


@contextlib.contextmanager
def _reported(table: str) -> Iterator[None]:
    """gRPC's statuses have the names of TensorFlow's errors."""
    try:
        yield
    except (GoogleAPIError, GoogleAuthError) as error:
        kind = getattr(errors, _status(error).title().replace("_", "") + "Error")
        raise kind(None, None, f"BigQuery table {table}: {str(error)[:500]}") from None


class _Table:
    """A request for rows, and the session that serves it."""

    def __init__(self, name: str, request: Any, client: Any, defaults: Mapping[str, Any]) -> None:
        self.name, self._request, self._client, self._lock = name, request, client, threading.Lock()
        self._process = os.getpid() if client is not None else None
        self._owns_client = client is None
        self._session, self.schema = self._new_session()
        self.columns = Columns(self.schema, defaults)

    @property
    def client(self) -> Any:
        if self._process != os.getpid():
            if not self._owns_client:
                raise RuntimeError("A BigQuery client cannot be used after a fork; make it in the new process")
            self._client, self._process = storage.BigQueryReadClient(), os.getpid()
        return self._client

    def _new_session(self) -> tuple[Any, Any]:
        with _reported(self.name):
            session = self.client.create_read_session(self._request, timeout=120)
        return session, pyarrow.ipc.read_schema(pyarrow.py_buffer(session.arrow_schema.serialized_schema))

    def streams(self) -> list[bytes]:
        """The names of the streams for a new pass."""
        with self._lock:
            session = self._session
            if session.expire_time and session.expire_time.timestamp() - time.time() < _LEAST_TIME_LEFT:
                session, schema = self._new_session()
                if schema != self.schema:
                    raise Fault(f"the columns of {self.name} have changed", running=errors.FailedPreconditionError)
                self._session = session
        return [stream.name.encode() for stream in session.streams]


class _Names(Reader):
    """The names of a session's streams as one run, so that a saved position holds them."""

    saved = ("ended",)

    def __init__(self, table: _Table) -> None:
        self._table, self.ended = table, False

    def produce(self) -> Run:
        if self.ended:
            return None
        self.ended = True
        return Rows([strings(self._table.streams())])


class _Stream(Reader):
    """One stream's rows. After a break or a restore, the service is asked for those from `offset` on."""

    saved = ("offset", "ended")
    _responses: Any = None

    def __init__(self, table: _Table, name: str) -> None:
        self._table, self._name, self.offset, self.ended = table, name, 0, False
        self._pending: Iterator[Any] = iter(())

    def _response(self) -> Any:
        """The client's own resumption would try for a day, and without a pause."""
        pauses = iter(PAUSES)
        while True:
            try:
                if self._responses is None:
                    request = {"read_stream": self._name, "offset": self.offset}
                    self._responses = PlainClient.read_rows(self._table.client, request, retry=None)
                return next(self._responses, None)
            except GoogleAPIError as error:
                self._responses = None
                if _status(error) not in _PASSING or (pause := next(pauses, None)) is None:
                    raise
                time.sleep(pause)

    def produce(self) -> Run:
        if (item := next(self._pending, None)) is not None:
            self.offset += 1 if isinstance(item, Exception) else len(item)
            if isinstance(item, Exception):
                raise Fault(f"BigQuery table {self._table.name}: {item.problem}", item.fix)  # type: ignore[attr-defined]
            return item
        if self.ended:
            return None
        self.ended = True  # also after a failure that outlasts the tries
        with _reported(self._table.name):
            response = self._response()
        if response is None:
            return None
        if response.row_count:
            try:
                data = pyarrow.py_buffer(response.arrow_record_batch.serialized_record_batch)
                batch = pyarrow.ipc.read_record_batch(data, self._table.schema)
                batch.validate(full=True)
            except (pyarrow.ArrowException, OSError, EOFError) as error:
                problem = f"BigQuery table {self._table.name}: the rows from offset {self.offset} are damaged: {error}"
                raise Fault(problem, running=errors.DataLossError) from None
            self._pending = self._table.columns.runs(batch)
        self.ended = False
        return []

    def __del__(self) -> None:
        if self._responses is not None:
            self._responses.cancel()


@dataset_op("BigQueryDataset", "")
def _rows(*, table: Any, streams: int) -> Source:
    def one_stream(element: Any) -> Source:
        def start(tuning: Tuning) -> Reader:
            stream = _Stream(table, element[0].item().decode())
            return Prefetch(stream, Depth(2), known_slow=True) if tuning.background else stream

        return Source(start)

    return Source(lambda tuning: _Parallel(_Names(table), one_stream, streams, LONGEST, tuning))


class _Parallel(stages.Interleave):
    """Opens every stream before it waits for the first."""

    def produce(self) -> Run:
        for slot in () if self.outer_ended else self.slots:
            if slot.inner is None and (name := self.outer.next()) is not None:
                slot.start(name)
                if isinstance(slot.inner, Prefetch):
                    slot.inner.begin()
        self.outer_ended = not self.outer.peek()
        return super().produce()


class BigQueryDataset(DatasetV2):
    """The rows of `project.dataset.table`, as dicts from column names to tensors.

    `row_filter` is a SQL condition, which the service applies. `defaults` gives the value that stands for NULL in a
    column. `project` pays for the read, and is by default the table's. `client` is a `BigQueryReadClient`.
    """

    def __init__(
        self,
        table: str,
        columns: Sequence[str] | None = None,
        row_filter: str | None = None,
        *,
        defaults: Mapping[str, Any] | None = None,
        streams: int = 1,
        project: str | None = None,
        client: Any = None,
    ) -> None:
        if not (found := _TABLE.fullmatch(table)):
            raise ValueError(f"table must read like 'project.dataset.table', not {table!r}")
        if isinstance(columns, str | bytes) or (columns is not None and not len(columns)):
            raise ValueError(f"columns must be a list of names, or None for all; not {columns!r}")
        if not isinstance(streams, int | np.integer) or not 1 <= streams <= _MOST_STREAMS:
            raise ValueError(f"streams must be from 1 to {_MOST_STREAMS}, not {streams!r}")
        owner, dataset, name = filter(None, found.groups())
        request = storage.types.CreateReadSessionRequest(
            parent=f"projects/{project or owner}",
            max_stream_count=int(streams),
            read_session={
                "table": f"projects/{owner}/datasets/{dataset}/tables/{name}",
                "data_format": "ARROW",
                "read_options": {
                    "selected_fields": [] if columns is None else list(columns),
                    "row_restriction": row_filter or "",
                },
            },
        )
        source = _Table(table, request, client, defaults or {})
        self._element_spec = source.columns.element_spec
        super().__init__(raw.BigQueryDataset(table=source, streams=int(streams)))
