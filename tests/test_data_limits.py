"""What input pipelines hold in memory, and what a killed process leaves behind."""

import gc
import gzip
import threading
import time
import tracemalloc
import weakref

import numpy as np
import pytest
import tensorflow as tf
from clusters import wait_until

from headrace.formats import records

Dataset = tf.data.Dataset
LINE = b"1,2.5," + b"word " * 40 + b"\n"
READERS = {
    "records": (records.frame(LINE), tf.data.TFRecordDataset),
    "gzip": (records.frame(LINE), lambda path: tf.data.TFRecordDataset(path, "GZIP")),
    "lines": (LINE, tf.data.TextLineDataset),
    "fixed": (LINE, lambda path: tf.data.FixedLengthRecordDataset(path, len(LINE))),
    "csv": (LINE, lambda path: tf.data.experimental.CsvDataset(path, [0, 0.0, ""])),
}


@pytest.mark.parametrize("kind", READERS)
def test_a_larger_file_takes_no_more_memory(kind, tmp_path):
    (record, reader), peaks = READERS[kind], []
    for count in 1, 5_000, 50_000:
        (tmp_path / "f").write_bytes(gzip.compress(record * count, 1) if kind == "gzip" else record * count)
        dataset = reader(tmp_path / "f").shuffle(100).batch(500).prefetch(tf.data.AUTOTUNE)
        tracemalloc.start()
        total = sum(len(tf.nest.flatten(batch)[0]) for batch in dataset)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert total == count
    assert peaks[2] < 1.5 * peaks[1]


def test_autotune_keeps_to_the_memory_budget(monkeypatch):
    monkeypatch.setattr("headrace.data.ops.transformations.core_count", lambda: 8)

    def begun(budget):
        started, options = [], tf.data.Options()
        options.autotune.ram_budget = budget

        def work(n):
            started.append(n)
            time.sleep(0.001)
            return np.zeros(1000, np.uint8)

        dataset = Dataset.range(60).map(lambda n: tf.numpy_function(work, [n], tf.uint8), tf.data.AUTOTUNE)
        return started, iter(dataset.prefetch(tf.data.AUTOTUNE).with_options(options))

    started, iterator = begun(4000)
    assert max(time.sleep(0.003) or len(started) - taken for taken, _ in enumerate(iterator, 1)) <= 5
    started, iterator = begun(0)
    for _ in range(20):
        next(iterator)
    wait_until(lambda: len(started) > 25)


def test_a_dropped_iterator_frees_its_elements_and_closes_its_generator():
    arrays, closed = [], threading.Event()

    def generate():
        try:
            while True:
                time.sleep(0.001)
                yield 0
        finally:
            closed.set()

    dataset = Dataset.from_generator(generate, tf.int32).prefetch(4).shuffle(8)
    iterator = iter(dataset)
    next(iterator)
    arrays += [weakref.ref(x) for (x,) in iterator._handle._value.root.inner.buffer]
    del iterator
    gc.collect()
    assert arrays
    wait_until(lambda: closed.is_set() and all(array() is None for array in arrays))


@pytest.mark.parametrize("keep", ["cache", "snapshot"])
def test_what_a_killed_process_half_wrote_is_not_read(keep, run_python):
    program = f"""
        import os
        import tensorflow as tf

        count = 0
        for _ in tf.data.Dataset.range(5000).{keep}("kept"):
            count += 1
            if count == int(os.environ["DIE_AT"]):
                os._exit(0)
        print(count)
    """
    assert run_python(program, DIE_AT="3000").stdout == ""
    assert run_python(program, DIE_AT="0").stdout == "5000\n"


@pytest.mark.parametrize("shape", [(), (2, 3), (0,)])
def test_a_cache_file_keeps_dtypes_and_shapes(shape, tmp_path):
    numbers = np.arange(3000 * int(np.prod(shape))).reshape(3000, *shape)
    parts = numbers % 3 > 0, numbers.astype(np.float16), numbers, numbers.astype("S"), np.arange(3000) // 2990
    dataset = Dataset.from_tensor_slices(parts).map(lambda *x: (*x, tf.ones([x[-1] + 1]))).cache(tmp_path / "c")
    first, second = (list(dataset.as_numpy_iterator()) for _ in range(2))
    assert len(second) == 3000
    for at in 0, 1500, 2999:
        assert repr(first[at]) == repr(second[at])


def test_names_in_any_script(tmp_path):
    path = str(tmp_path / "données 数据" / "й.txt")
    tf.io.write_file(path, "ñ\n")
    assert tf.io.gfile.listdir(tmp_path / "données 数据") == ["й.txt"]
    lines = Dataset.list_files(str(tmp_path / "*" / "*.txt")).flat_map(tf.data.TextLineDataset)
    assert list(lines.as_numpy_iterator()) == ["ñ".encode()]
