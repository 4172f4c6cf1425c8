"""gs:// against gcp-storage-emulator and s3:// against moto, each behind a proxy that can fail on request."""

import gc
import http.client
import http.server
import logging
import multiprocessing
import os
import threading
import urllib.request

import loopback
import numpy as np
import pytest
import tensorflow as tf

from headrace.formats import files, object_stores

gfile = tf.io.gfile
GCS_PORT, S3_PORT, PROXY_OFFSET = 9023, 9024, 100  # the namespace is ours alone


class Proxy(http.server.BaseHTTPRequestHandler):
    """Notes each request. `faults` are what happens to the next downloads: a status, or "cut" for half a body."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    seen, faults = [], []

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.seen.append((self.command, self.path, self.headers.get("Range")))
        port = self.server.server_port - PROXY_OFFSET
        is_download = self.command == "GET" and ("alt=media" in self.path if port == GCS_PORT else "?" not in self.path)
        fault = self.faults.pop(0) if self.faults and is_download else None
        connection = http.client.HTTPConnection("127.0.0.1", port)
        # Cloud Storage takes the chunks of an upload by POST too, as gcsfs sends them; the emulator only by PUT.
        method = "PUT" if "upload_id=" in self.path and self.command == "POST" else self.command
        connection.request(method, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"})
        response = connection.getresponse()
        data = b"" if type(fault) is int else response.read()
        self.send_response_only(fault if type(fault) is int else response.status)
        for name, value in () if type(fault) is int else response.getheaders():
            if self.command == "HEAD" or name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        if self.command != "HEAD":
            self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if fault == "cut" else data)
        self.close_connection = fault == "cut" or self.command == "HEAD"
        connection.close()

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = forward

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module", autouse=True)
def servers():
    from gcp_storage_emulator.server import create_server
    from moto.server import ThreadedMotoServer

    loopback.bring_up()
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    os.environ.update(
        STORAGE_EMULATOR_HOST=f"http://127.0.0.1:{GCS_PORT + PROXY_OFFSET}",
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{S3_PORT + PROXY_OFFSET}",
        AWS_ACCESS_KEY_ID="nobody",
        AWS_SECRET_ACCESS_KEY="nothing",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )
    stores = [
        create_server("127.0.0.1", GCS_PORT, in_memory=True, default_bucket="bucket"),
        ThreadedMotoServer("127.0.0.1", S3_PORT, verbose=False),
    ]
    for store, port in zip(stores, (GCS_PORT, S3_PORT)):
        store.start()
        proxy = http.server.ThreadingHTTPServer(("127.0.0.1", port + PROXY_OFFSET), Proxy)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
    urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:{S3_PORT}/bucket", method="PUT")).close()
    yield
    for store in stores:
        store.stop()


@pytest.fixture(params=["gs", "s3"])
def folder(request):
    Proxy.seen.clear()
    Proxy.faults.clear()
    return f"{request.param}://bucket/{request.node.originalname[5:25]} é[1]"


def test_gfile(folder):
    a, b, c, empty = (gfile.join(folder, name) for name in ("a.txt", "in/b #1.txt", "c.bin", "in/empty"))
    assert not gfile.exists(folder)
    gfile.makedirs(empty)
    assert gfile.isdir(empty) and gfile.listdir(empty) == [] and gfile.isdir(folder + "/")
    with gfile.GFile(a, "w") as file:
        file.write("ñ\r\n")
        file.flush()
        assert files.read(a) == "ñ\r\n".encode()
    with gfile.GFile(a, "ab") as file:
        file.write(b"two")
        assert file.tell() == 7
    assert list(gfile.GFile(a)) == ["ñ\r\n", "two"]
    tf.io.write_file(b, "")
    gfile.copy(a, c)
    assert gfile.stat(c).length == 7 and gfile.stat(c).mtime_nsec > 1e18 and gfile.stat(empty).is_directory
    assert sorted(gfile.listdir(folder)) == ["a.txt", "c.bin", "in"]
    assert gfile.glob(folder + "/*.txt") == [a] and gfile.glob(folder + "/*/b*") == [b]
    assert [sorted(names) for _, _, names in gfile.walk(folder)] == [["a.txt", "c.bin"], ["b #1.txt"], []]
    with pytest.raises(tf.errors.AlreadyExistsError):
        gfile.rename(a, c)
    gfile.rename(c, c, overwrite=True)
    gfile.rename(folder + "/in", folder + "/out")
    assert sorted(gfile.listdir(folder)) == ["a.txt", "c.bin", "out"]
    assert sorted(gfile.listdir(folder + "/out")) == ["b #1.txt", "empty"]
    assert gfile.GFile(folder + "/out/b #1.txt").read() == ""
    tf.io.write_file(folder + "-neighbour", "kept")
    gfile.rmtree(folder)
    assert not gfile.exists(folder) and gfile.exists(folder + "-neighbour")
    for use in gfile.remove, gfile.rmtree, gfile.listdir, gfile.stat, tf.io.read_file, lambda x: gfile.GFile(x).read():
        with pytest.raises(tf.errors.NotFoundError, match=r"a\.txt"):
            use(a)


def test_a_missing_bucket(folder):
    path = folder.replace("bucket", "absent") + "/a"
    assert not gfile.exists(path) and gfile.glob(path + "*") == []
    with pytest.raises(tf.errors.NotFoundError, match="absent"):
        tf.io.write_file(path, "a")


def test_a_failed_write_leaves_the_old_object(folder):
    files.write(folder + "/kept", b"old")
    with pytest.raises(KeyError), files.replacing(folder + "/kept") as file:
        file.write(b"new")
        file.flush()
        raise KeyError
    assert files.read(folder + "/kept") == b"old" and gfile.listdir(folder) == ["kept"]


def test_a_large_object_is_read_in_ranges(folder, monkeypatch, tmp_path):
    data, path = np.random.default_rng(0).bytes(6_000_000), folder + "/large"
    (tmp_path / "large").write_bytes(data)
    gfile.copy(tmp_path / "large", path)
    monkeypatch.setattr(object_stores, "BLOCK", 1_000_000)
    Proxy.seen.clear()
    with gfile.GFile(path, "rb") as file:
        file.seek(2_500_000)
        assert b"".join(file.read(100) for _ in range(1000)) == data[2_500_000:2_600_000]
        assert [wanted for _, _, wanted in Proxy.seen if wanted] == ["bytes=2000000-2999999"]
        file.seek(0)
        assert file.read() == data
        file.seek(0)
        files.write(path, data[::-1])
        with pytest.raises(tf.errors.AbortedError, match="replaced"):
            file.read()


def test_failed_requests_are_retried(folder):
    with tf.io.TFRecordWriter(folder + "/records") as writer:
        for number in range(1000):
            writer.write(b"%d" % number)
    for fault in 503, "cut":
        Proxy.faults.append(fault)
        assert list(map(int, tf.data.TFRecordDataset(folder + "/records").as_numpy_iterator())) == list(range(1000))
        assert not Proxy.faults
    Proxy.faults.append(403)
    with pytest.raises(tf.errors.PermissionDeniedError, match="records"):
        tf.io.read_file(folder + "/records")


def test_datasets(folder):
    for shard in range(3):
        tf.io.write_file(f"{folder}/{shard}.csv", f"a,b\n{shard},x\n")
    names = tf.data.Dataset.list_files(folder + "/*.csv", shuffle=False)
    lines = names.interleave(lambda name: tf.data.TextLineDataset(name).skip(1), num_parallel_calls=2)
    assert list(lines.as_numpy_iterator()) == [b"0,x", b"1,x", b"2,x"]
    rows = tf.data.experimental.make_csv_dataset(folder + "/*.csv", 3, num_epochs=1, shuffle=False)
    assert rows.get_single_element()["a"].numpy().tolist() == [0, 1, 2]
    tf.data.Dataset.range(5).save(folder + "/saved", "GZIP")
    tf.data.Dataset.load(folder + "/saved", compression="GZIP").map(lambda x: x * 2).save(folder + "/saved")
    cached = tf.data.Dataset.load(folder + "/saved").cache(folder + "/cache")
    next(iter(cached))
    gc.collect()
    assert not gfile.glob(folder + "/cache*")
    for _ in range(2):
        assert list(cached.as_numpy_iterator()) == [0, 2, 4, 6, 8] and gfile.glob(folder + "/cache*")


def test_checkpoints(folder):
    weights = tf.Variable([1.0, 2.0])
    checkpoint = tf.train.Checkpoint(weights=weights)
    manager = tf.train.CheckpointManager(checkpoint, folder, max_to_keep=2)
    for _ in range(3):
        weights.assign_add([1, 1])
        manager.save()
    assert gfile.glob(folder + "/*.index") == [f"{folder}/ckpt-{number}.index" for number in (2, 3)]
    checkpoint.restore(f"{folder}/ckpt-2").assert_consumed()
    assert weights.numpy().tolist() == [3, 4]
    checkpoint.write(f"{folder}/ckpt-3")
    weights.assign([0, 0])
    assert tf.train.CheckpointManager(checkpoint, folder, 2).restore_or_initialize() == f"{folder}/ckpt-3"
    assert weights.numpy().tolist() == [3, 4] and len(gfile.listdir(folder)) == 5


def test_saved_models(folder):
    tf.io.write_file(folder + "/words.txt", "a\nb\n")
    module = tf.Module()
    module.scale = tf.Variable(3, dtype=tf.int64)
    words = tf.lookup.TextFileInitializer(folder + "/words.txt", tf.string, -2, tf.int64, -1)
    module.table = tf.lookup.StaticHashTable(words, -1)
    module.ids = tf.function(lambda x: module.table.lookup(x) * module.scale, [tf.TensorSpec([None], tf.string)])
    for _ in range(2):
        tf.saved_model.save(module, folder + "/model")
    gfile.remove(folder + "/words.txt")
    assert tf.saved_model.load(folder + "/model").ids(["b", "z"]).numpy().tolist() == [3, -3]


def logged(folder):
    (path,) = gfile.glob(folder + "/events*")
    return [event.step for event in tf.compat.v1.train.summary_iterator(path) if event.HasField("summary")]


def test_summaries(folder):
    writer = tf.summary.create_file_writer(folder)
    Proxy.seen.clear()
    with writer.as_default():
        for step in range(50):
            tf.summary.scalar("loss", 1.0, step)
        assert len(Proxy.seen) < 10
        writer.flush()
        assert logged(folder) == list(range(50))
    writer.close()


def test_summaries_of_a_writer_that_is_never_closed(folder, run_python):
    run_python(f"""
        import tensorflow as tf
        tf.summary.create_file_writer({folder!r}).set_as_default()
        tf.summary.scalar("loss", 1.0, 7)
    """)
    assert logged(folder) == [7]


def read_in_child(path):
    os._exit(list(tf.data.TextLineDataset(path).as_numpy_iterator()) != [b"a"])


def test_reading_after_a_fork(folder):
    tf.io.write_file(folder + "/a", "a\n")
    child = multiprocessing.get_context("fork").Process(target=read_in_child, args=[folder + "/a"], daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("folder", ["gs"], indirect=True)
def test_keras(folder):
    pytest.importorskip("tensorboard")
    keras = tf.keras
    for number in range(4):
        tf.io.write_file(f"{folder}/images/{number % 2}/{number}.png", tf.io.encode_png(np.zeros((2, 2, 3), np.uint8)))
    data = keras.utils.image_dataset_from_directory(folder + "/images", image_size=(2, 2))
    model = keras.Sequential([keras.Input((2, 2, 3)), keras.layers.Flatten(), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    with tf.profiler.experimental.Profile(folder + "/profile"):
        model.fit(data, callbacks=[keras.callbacks.TensorBoard(folder + "/logs", write_graph=False)], verbose=0)
    model.save(folder + "/model.keras")
    np.testing.assert_equal(keras.models.load_model(folder + "/model.keras").get_weights(), model.get_weights())
    assert data.class_names == ["0", "1"] and logged(folder + "/logs/train")
    assert gfile.glob(folder + "/profile/plugins/profile/*/trace.json")


def test_the_top_of_a_bucket(folder):
    bucket = folder.partition("/the_top")[0]
    for text in "a", "b":
        with gfile.GFile(bucket + "/appended", "a") as file:
            file.write(text)
    gfile.makedirs(bucket)
    assert gfile.GFile(bucket + "/appended").read() == "ab" and gfile.glob(bucket + "/app*") == [bucket + "/appended"]
    assert gfile.isdir(bucket) and "appended" in gfile.listdir(bucket + "/") and gfile.stat(bucket).is_directory
    with pytest.raises(tf.errors.FailedPreconditionError):
        gfile.makedirs(bucket + "/appended")
    gfile.remove(bucket + "/appended")


def test_s3_without_credentials(run_python, tmp_path):
    program = """
        import tensorflow as tf
        try:
            tf.io.read_file("s3://bucket/a")
        except tf.errors.UnauthenticatedError as error:
            print(error)
    """
    nothing = {name: "" for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    assert "s3://bucket/a" in run_python(program, HOME=str(tmp_path), **nothing).stdout
