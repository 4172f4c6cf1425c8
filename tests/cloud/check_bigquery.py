"""BigQueryDataset against a gRPC server that speaks the Storage Read API's own messages."""

import datetime
import decimal
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import loopback
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import tensorflow as tf
from google.cloud.bigquery_storage_v1 import BigQueryReadClient, types
from google.cloud.bigquery_storage_v1.services.big_query_read.transports import BigQueryReadGrpcTransport

from headrace.data import bigquery
from headrace.data.bigquery import BigQueryDataset

COUNT, PAGE, Status = 5000, 300, grpc.StatusCode
TABLES = {
    "numbers": pa.table({"id": range(COUNT), "half": np.arange(COUNT) / 2, "name": [f"é{n}" for n in range(COUNT)]}),
    "kinds": pa.table(
        {
            "count": [1, None, 3],
            "ratio": [0.5, None, 2.0],
            "flag": [True, None, False],
            "raw": [b"\0\xff", None, b""],
            "price": pa.array([decimal.Decimal("1.1"), None, decimal.Decimal("-3")], pa.decimal128(38, 9)),
            "day": [datetime.date(1970, 1, 3)] * 3,
            "at": pa.array([datetime.datetime(1970, 1, 1, 0, 0, 2)] * 3, pa.timestamp("us", "UTC")),
            "tags": [["a", "b"], [], None],
            "place": [{"x": 1.0, "y": 2.0}, None, {"x": 3.0, "y": None}],
            "items": [[{"sku": 1}, {"sku": 2}], [], [{"sku": 3}]],
            "deep": [[{"inner": [1]}], [], []],
        }
    ),
}
FILTERS = {"": None, "id >= 4990": pc.field("id") >= 4990, "id < 0": pc.field("id") < 0}


class Service:
    """`breaks` are the statuses that end the next reads, each after so many pages."""

    def __init__(self):
        self.streams, self.sessions, self.reads, self.breaks, self.hours, self.barrier = {}, [], [], [], 6, None

    def create(self, request, context):
        wanted = request.read_session
        if (table := TABLES.get(wanted.table.removeprefix("projects/p/datasets/d/tables/"))) is None:
            context.abort(Status.NOT_FOUND, "no such table")
        names, condition = wanted.read_options.selected_fields, wanted.read_options.row_restriction
        if condition not in FILTERS or set(names) - set(table.column_names):
            context.abort(Status.INVALID_ARGUMENT, "bad filter or column")
        assert wanted.data_format == types.DataFormat.ARROW
        table = table.filter(FILTERS[condition]) if condition else table
        table = table.select([name for name in table.column_names if name in names or not names])
        self.sessions.append(request)
        count = min(request.max_stream_count, 3, len(table))
        bounds = np.linspace(0, len(table), count + 1).astype(int)
        parts = {f"sessions/{len(self.sessions)}/streams/{n}": table[bounds[n] : bounds[n + 1]] for n in range(count)}
        self.streams |= parts
        return types.ReadSession(
            arrow_schema={"serialized_schema": table.schema.serialize().to_pybytes()},
            streams=[{"name": name} for name in parts],
            expire_time=datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=self.hours),
        )

    def read(self, request, context):
        self.reads.append((request.read_stream, request.offset))
        status, pages = self.breaks.pop(0) if self.breaks else (None, None)
        if self.barrier:
            self.barrier.wait(200)
        for number, batch in enumerate(self.streams[request.read_stream][request.offset :].to_batches(PAGE)):
            data = batch.serialize().to_pybytes()
            if number == pages and status == "damage":
                data = data[:50]
            elif number == pages:
                context.abort(status, "broken")
            yield types.ReadRowsResponse(arrow_record_batch={"serialized_record_batch": data}, row_count=len(batch))


@pytest.fixture
def service(monkeypatch):
    loopback.bring_up()
    monkeypatch.setattr(bigquery, "PAUSES", (0, 0))
    service, server = Service(), grpc.server(ThreadPoolExecutor(8))
    methods = {
        "CreateReadSession": grpc.unary_unary_rpc_method_handler(
            service.create, types.CreateReadSessionRequest.deserialize, types.ReadSession.serialize
        ),
        "ReadRows": grpc.unary_stream_rpc_method_handler(
            service.read, types.ReadRowsRequest.deserialize, types.ReadRowsResponse.serialize
        ),
    }
    name = "google.cloud.bigquery.storage.v1.BigQueryRead"
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, methods)])
    with grpc.insecure_channel(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}") as channel:
        server.start()
        client = BigQueryReadClient(transport=BigQueryReadGrpcTransport(channel=channel))  # which has no credentials
        service.rows = lambda table, *args, **options: BigQueryDataset(f"p.d.{table}", *args, client=client, **options)
        yield service
        server.stop(0)


def ids(rows):
    return [int(row["id"]) for row in rows]


def test_columns_and_filter(service):
    rows = service.rows("numbers", ["name", "id"], "id >= 4990", project="payer")
    assert rows.element_spec == {"id": tf.TensorSpec([], tf.int64), "name": tf.TensorSpec([], tf.string)}
    batch = rows.batch(100).get_single_element()
    assert batch["id"].numpy().tolist() == list(range(4990, 5000)) and batch["name"][0] == "é4990"
    assert service.sessions[0].parent == "projects/payer"
    assert ids(service.rows("numbers", row_filter="id < 0")) == []
    total = tf.function(lambda data: data.reduce(np.int64(0), lambda total, row: total + row["id"]))
    assert total(rows) == sum(range(4990, 5000))


def test_streams_are_read_at_once_and_in_a_fixed_order(service):
    service.barrier = threading.Barrier(3)
    rows = service.rows("numbers", streams=8)
    first = ids(rows)
    assert sorted(first) == list(range(COUNT)) and first != sorted(first) and ids(rows) == first
    assert len(service.sessions) == 1


def test_types_nulls_and_repeated_fields(service):
    defaults = {"count": -1, "flag": False, "raw": "?", "place.x": 9}
    rows = service.rows("kinds", TABLES["kinds"].column_names[:-1], defaults=defaults)
    found = tf.nest.map_structure(
        lambda x: x.to_list() if isinstance(x, tf.RaggedTensor) else x.numpy().tolist(),
        rows.ragged_batch(3).get_single_element(),
    )
    expected = {
        "count": [1, -1, 3],
        "ratio": [0.5, np.nan, 2],
        "flag": [True, False, False],
        "raw": [b"\0\xff", b"?", b""],
        "price": [1.1, np.nan, -3],
        "day": [2] * 3,
        "at": [2_000_000] * 3,
        "tags": [[b"a", b"b"], [], []],
        "place": {"x": [1, 9, 3], "y": [2, np.nan, np.nan]},
        "items": {"sku": [[1, 2], [], [3]]},
    }
    np.testing.assert_equal(found, expected)


def test_a_null_without_a_default_fails_at_its_row(service):
    rows = iter(service.rows("kinds", ["count"]))
    assert next(rows)["count"] == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="'count' holds NULL"):
        next(rows)
    assert next(rows)["count"] == 3


def test_a_broken_stream_resumes_at_its_offset(service):
    service.breaks = [(Status.UNAVAILABLE, 2), (Status.UNAVAILABLE, 0), (Status.INTERNAL, 1), (Status.UNAVAILABLE, 1)]
    assert ids(service.rows("numbers")) == list(range(COUNT))
    assert [offset for _, offset in service.reads] == [0, 600, 600, 900, 1200]


@pytest.mark.parametrize(
    ("breaks", "error"),
    [
        ([(Status.UNAVAILABLE, 1)] + [(Status.UNAVAILABLE, 0)] * 2, tf.errors.UnavailableError),
        ([(Status.PERMISSION_DENIED, 1)], tf.errors.PermissionDeniedError),
        ([("damage", 1)], tf.errors.DataLossError),
    ],
)
def test_a_lasting_failure_comes_after_the_good_rows(service, breaks, error):
    service.breaks, found = list(breaks), []
    with pytest.raises(error, match=r"p\.d\.numbers"):
        found.extend(int(row["id"]) for row in service.rows("numbers"))
    assert found == list(range(PAGE))


def test_an_iterator_resumes_in_its_own_session(service):
    rows = service.rows("numbers", streams=3).as_numpy_iterator()
    head = [int(next(rows)["id"]) for _ in range(1500)]
    state, tail = rows.save(), ids(rows)
    service.reads.clear()
    restored = service.rows("numbers", streams=3).as_numpy_iterator()
    restored.restore(state)
    assert ids(restored) == tail and sorted(head + tail) == list(range(COUNT))
    assert all(name.startswith("sessions/1/") and offset for name, offset in service.reads)


def test_an_old_session_is_renewed_for_a_new_pass(service):
    service.hours = 1
    assert len(ids(service.rows("numbers", row_filter="id >= 4990").repeat(2))) == 20 and len(service.sessions) == 3


def test_a_dropped_iterator_stops_its_threads(service):
    next(iter(service.rows("numbers", streams=3)))
    gc.collect()
    deadline = time.monotonic() + 200
    while any(thread.name == "headrace-prefetch" for thread in threading.enumerate()):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("table", "options", "error", "cause"),
    [
        ("absent", {}, tf.errors.NotFoundError, "no such table"),
        ("numbers", {"row_filter": "nonsense"}, tf.errors.InvalidArgumentError, "bad filter"),
        ("numbers/x", {}, ValueError, "project.dataset.table"),
        ("numbers", {"columns": "id"}, ValueError, "list of names"),
        ("numbers", {"streams": 0}, ValueError, "streams"),
        ("numbers", {"defaults": {"idd": 0}}, ValueError, "idd"),
        ("kinds", {}, TypeError, "deep.inner"),
    ],
)
def test_bad_requests(service, table, options, error, cause):
    with pytest.raises(error, match=cause):
        service.rows(table, **options)
