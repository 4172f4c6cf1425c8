"""Input pipelines: against plain Python, under faults, and across checkpoints."""

import gc
import itertools
import multiprocessing
import os
import random
import threading
import time
import weakref

import numpy as np
import pytest
import tensorflow as tf

from headrace.data import mapping
from headrace.formats import examples
from headrace.ops import parsing

Dataset, experimental = tf.data.Dataset, tf.data.experimental


def listed(elements):
    return [tf.nest.map_structure(lambda x: np.asarray(x).tolist(), element) for element in elements]


def unoptimised(dataset):
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False
    return dataset.with_options(options)


def one_by_one(values):
    """A source that has no rows to work on in bulk."""
    return Dataset.from_generator(lambda: iter(values), output_signature=tf.TensorSpec([], tf.int64))


def chunks(values, size):
    return [values[at : at + size] for at in range(0, len(values), size)]


def in_turn(lists, block):
    return [
        x for blocks in itertools.zip_longest(*[chunks(each, block) for each in lists]) for b in blocks for x in b or ()
    ]


# Each step on a dataset of integers, and on a list of them. The shuffled order is checked against the reference.
STEPS = [
    (lambda d, k: d.map(lambda x: x * 3 % 1009 + k), lambda v, k: [x * 3 % 1009 + k for x in v]),
    (lambda d, k: d.filter(lambda x: x % (k + 1) > 0), lambda v, k: [x for x in v if x % (k + 1)]),
    (lambda d, k: d.skip(k), lambda v, k: v[k:]),
    (lambda d, k: d.take(k * 170), lambda v, k: v[: k * 170]),
    (lambda d, k: d.shard(k, k // 2), lambda v, k: v[k // 2 :: k]),
    (lambda d, k: d.repeat(2), lambda v, k: v * 2),
    (lambda d, k: d.cache().prefetch(k), lambda v, k: v),
    (lambda d, k: d.batch(k).rebatch(k + 2).unbatch(), lambda v, k: v),
    (lambda d, k: d.batch(k).map(tf.reduce_sum, 2), lambda v, k: list(map(sum, chunks(v, k)))),
    (lambda d, k: d.enumerate().map(lambda i, x: i - x), lambda v, k: [i - x for i, x in enumerate(v)]),
    (lambda d, k: d.concatenate(Dataset.range(k)), lambda v, k: v + list(range(k))),
    (lambda d, k: d.unique(), lambda v, k: list(dict.fromkeys(v))),
    (
        lambda d, k: d.window(k + 20).flat_map(lambda w: w.take(9)),
        lambda v, k: [x for w in chunks(v, k + 20) for x in w[:9]],
    ),
    (
        lambda d, k: d.window(3, k, 2, k % 2 == 1).flat_map(lambda w: w.batch(3)).unbatch(),
        lambda v, k: [x for at in range(0, len(v) - 4 * (k % 2), k) for x in v[at : at + 5 : 2]],
    ),
    (
        lambda d, k: (
            d.enumerate()
            .window(k, 2)
            .flat_map(lambda i, x: Dataset.zip(x.batch(k), i.batch(k)))
            .map(lambda x, i: x[-1] - i[0])
        ),
        lambda v, k: [v[at : at + k][-1] - at for at in range(0, len(v), 2)],
    ),
    (
        lambda d, k: Dataset.zip(Dataset.from_tensors(np.arange(20) * k).repeat(), d).map(lambda t, x: t[x % 20]),
        lambda v, k: [x % 20 * k for x in v],
    ),
    (lambda d, k: d.scan(np.int64(0), lambda s, x: (x, s)), lambda v, k: [0, *v][: len(v)]),
    (
        lambda d, k: Dataset.from_tensors(0).repeat(2).interleave(lambda _: d, 2, k),
        lambda v, k: in_turn([v, v], k),
    ),
    (lambda d, k: d.shuffle(k * k * k, k, False), lambda v, k: listed(one_by_one(v).shuffle(k * k * k, k, False))),
]


@pytest.mark.parametrize("seed", range(40))
def test_random_pipelines_match_plain_python_and_resume_anywhere(seed):
    chance = random.Random(seed)
    values = list(range(chance.choice([0, 5, 300, 1100])))
    steps = [(chance.choice(STEPS), chance.randint(1, 9)) for _ in range(4)]

    def build(dataset):
        for (on_dataset, _), k in steps:
            dataset = on_dataset(dataset, k)
        return dataset

    expected = values
    for (_, on_list), k in steps:
        expected = on_list(expected, k)
    dataset = build(Dataset.from_tensor_slices(np.array(values, np.int64)))
    assert listed(dataset) == listed(unoptimised(build(one_by_one(values)))) == expected
    assert int(dataset.cardinality()) in (len(expected), tf.data.UNKNOWN_CARDINALITY)
    first, at = dataset.as_numpy_iterator(), chance.randint(0, len(expected))
    second = build(Dataset.from_tensor_slices(np.array(values, np.int64))).as_numpy_iterator()
    assert list(itertools.islice(first, at)) == expected[:at]
    second.restore(first.save())
    assert list(second) == list(first) == expected[at:]


TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)
IDS = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "bb"], [1, 2]), 0)
FEATURES = {"n": tf.io.VarLenFeature(tf.int64), "x": tf.io.FixedLenFeature([], tf.float32, 2.0)}
RECORDS = [
    tf.train.Example(features={"feature": {"n": {"int64_list": {"value": range(count)}}}}).SerializeToString()
    for count in (2, 0, 3)
]


def words_of(n):
    return tf.strings.split(tf.gather(["a bb c", "", " bb"], n % 3))


def lines_of(n):
    return tf.strings.split(tf.gather(["a bb c", "", " bb", "", "bb a"], [n % 5, n % 4]))


ON_WHOLE_RUNS = [
    lambda x, n: (tf.cast(n, tf.float32) / 7 + tf.tanh(x) * [1.0, 2.0, 3.0], tf.constant("same")),
    lambda x, n: (tf.reshape(x, [-1])[1::2], x[..., None, 0], tf.transpose(x), tf.reverse(x, [0])),
    lambda x, n: (
        tf.concat([x, TABLE], 0),
        tf.stack([n, 4], -1),
        tf.unstack(x, axis=1)[2],
        tf.pad(x, [[1, 0], [0, 2]]),
    ),
    lambda x, n: (tf.one_hot(n % 4, 4), tf.gather(TABLE, n % 4), tf.gather(x, [2, 0], axis=1), tf.shape(x) + n),
    lambda x, n: (tf.reduce_max(x), tf.argmax(x, 1), tf.where(n > 9, x, 0.0), tf.squeeze(tf.expand_dims(x, 0), 0)),
    lambda x, n: tf.strings.to_number(tf.strings.as_string(n)),
    lambda x, n: (n, words_of(n), tf.strings.length(words_of(n)) + 1, IDS.lookup(words_of(n))),
    lambda x, n: (lines_of(n).values, lines_of(n).row_splits, lines_of(n).to_tensor("?")),
    lambda x, n: IDS.lookup(lines_of(n)).to_tensor(-1, shape=[None, 2]),
    lambda x, n: tf.range(n, n + 7, 2),
    lambda x, n: tf.nest.flatten(tf.io.parse_single_example(tf.gather(RECORDS, n % 3), FEATURES), True),
]


@pytest.mark.parametrize("function", ON_WHOLE_RUNS)
def test_a_map_of_whole_runs_gives_the_same_bits(function, monkeypatch):
    x = np.random.default_rng(0).standard_normal((40, 2, 3), np.float32)
    dataset = Dataset.from_tensor_slices((x, np.arange(40, dtype=np.int32))).map(function)
    expected = listed(unoptimised(dataset))
    monkeypatch.setattr(mapping, "bound", lambda *_: None)  # which serves for single elements
    assert listed(dataset) == expected


def test_keras_text_and_time_series_pipelines_run_in_bulk(monkeypatch):
    layer = tf.keras.layers.TextVectorization(output_sequence_length=3, vocabulary=["a", "b"])
    texts = Dataset.from_tensor_slices(["A, b!", "", "c b a a"] * 32).batch(3).map(layer)
    series = tf.keras.utils.timeseries_dataset_from_array(np.arange(70), np.arange(70), 3, 2, 3, batch_size=None)
    monkeypatch.setattr(mapping, "bound", lambda *_: None)
    assert listed(texts) == [[[2, 3, 0], [0, 0, 0], [1, 3, 2]]] * 32
    assert listed(series) == [([at, at + 3, at + 6], at) for at in range(0, 64, 2)]


def test_a_map_with_state_sees_each_change_and_runs_no_further_than_it_is_read():
    scale, calls = tf.Variable(1, dtype=tf.int64), tf.Variable(0)
    iterator = iter(Dataset.range(1, 100).map(lambda x: (x * scale, calls.assign_add(1))).batch(2))
    assert listed([next(iterator)]) == [([1, 2], [1, 2])]
    scale.assign(10)
    assert listed([next(iterator)]) == [([30, 40], [3, 4])] and int(calls) == 4


def test_a_function_may_change_its_element_in_place():
    def add(row):
        row["a"], row["b"] = row["a"] + 1, row.pop("c")
        return row

    assert listed(Dataset.from_tensors({"a": 1, "c": 5}).map(add)) == [{"a": 2, "b": 5}]


def test_slicing_and_shuffling_copy_nothing():
    x = tf.zeros([300, 50])
    assert np.shares_memory(next(iter(Dataset.from_tensor_slices(x).shuffle(99).skip(3)))._value, x._value)


def slow_but_for_seven(count):
    def work(n):
        time.sleep(0.001)
        return n

    return Dataset.range(count).map(lambda n: tf.numpy_function(work, [n], tf.int64) + 0 // (n - 7), 3).prefetch(2)


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith(("headrace-map", "headrace-prefetch"))]


def test_threads_keep_the_order_deliver_failures_in_place_and_stop_with_their_iterator():
    others, iterator = set(workers()), slow_but_for_seven(1000).as_numpy_iterator()
    assert list(itertools.islice(iterator, 7)) == list(range(7))
    with pytest.raises(tf.errors.InvalidArgumentError):
        next(iterator)
    restored = slow_but_for_seven(1000).as_numpy_iterator()
    restored.restore(iterator.save())
    assert list(itertools.islice(iterator, 12)) == list(itertools.islice(restored, 12)) == list(range(8, 20))
    running = set(workers()) - others
    del iterator, restored
    gc.collect()
    for thread in running:
        thread.join()
    assert running


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_pipeline_runs_after_a_fork():
    dataset = slow_but_for_seven(12).ignore_errors()
    started, expected = iter(dataset), listed(dataset)
    listed(itertools.islice(started, 6))
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)

    def work():
        with pytest.raises(RuntimeError, match="after a fork"):
            next(started)
        writer.send(listed(dataset))

    child = context.Process(target=work, daemon=True)
    child.start()
    assert reader.poll(200) and reader.recv() == expected
    child.join()


def test_checkpoints_hold_an_iterators_position_and_a_datasets_next_epoch(tmp_path):
    def objects():
        data = Dataset.range(20).shuffle(20, seed=5)
        return {"data": data, "iterator": iter(Dataset.range(20).shuffle(8).repeat(3))}

    first, second = objects(), objects()
    seen = listed(first["data"]), listed(itertools.islice(first["iterator"], 27))
    tf.train.Checkpoint(**second).restore(tf.train.Checkpoint(**first).save(str(tmp_path / "at"))).assert_consumed()
    due, rest = listed(first["data"]), listed(first["iterator"])
    assert listed(second["data"]) == due != seen[0]
    assert listed(second["iterator"]) == rest and len(rest) == 33


def test_a_position_of_another_pipeline_is_refused():
    with pytest.raises(tf.errors.InvalidArgumentError, match="not one of this pipeline"):
        Dataset.range(3).batch(2).as_numpy_iterator().restore(Dataset.range(3).as_numpy_iterator().save())


@pytest.mark.parametrize("keep", ["memory", "cache", "snapshot"])
def test_only_a_whole_pass_is_kept(keep, tmp_path):
    made = []
    source = Dataset.from_generator(lambda: (made.append(n) or n for n in range(4)), tf.int32)
    dataset = source.cache() if keep == "memory" else getattr(source, keep)(tmp_path / "kept")
    assert listed(dataset.take(2)) == [0, 1]
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    assert listed(dataset) == listed(dataset) == [0, 1, 2, 3] and made == [0, 1, 0, 1, 2, 3]


def test_a_dataset_saved_over_its_own_source_loses_nothing(tmp_path):
    Dataset.range(5).save(tmp_path)
    Dataset.load(tmp_path).concatenate(Dataset.range(50, 53)).save(tmp_path)
    with pytest.raises(tf.errors.InvalidArgumentError):
        Dataset.range(3).map(lambda x: 1 // (x - 2)).save(tmp_path)
    assert listed(Dataset.load(tmp_path)) == [0, 1, 2, 3, 4, 50, 51, 52]


def test_composite_and_empty_datasets_are_saved(tmp_path):
    ragged = tf.ragged.constant([[1], [], [2, 3]])
    Dataset.from_tensors((ragged, None, ragged.to_sparse())).save(tmp_path / "a[1]")
    rows, nothing, sparse = Dataset.load(tmp_path / "a[1]").get_single_element()
    assert rows.to_list() == [[1], [], [2, 3]] and nothing is None and sparse.values.numpy().tolist() == [1, 2, 3]
    Dataset.range(0).save(tmp_path / "b")
    assert not listed(Dataset.load(tmp_path / "b"))


def test_a_generator_is_released_with_its_dataset():
    class Payload:
        value = 3

    def use(payload):
        assert listed(Dataset.from_generator(lambda: [payload.value], tf.int32)) == [3]
        return weakref.ref(payload)

    reference = use(Payload())
    gc.collect()
    assert reference() is None


def test_a_subclass_of_dataset():
    class Evens(Dataset):
        def __init__(self, count):
            super().__init__(Dataset.range(0, 2 * count, 2)._variant_tensor)

        element_spec = tf.TensorSpec([], tf.int64)

    assert listed(Evens(3).batch(2)) == [[0, 2], [4]]
    assert int(tf.function(lambda data: data.reduce(np.int64(0), tf.add))(Evens(4))) == 12


def test_a_cut_record_fails_after_the_whole_ones(tmp_path):
    for name, records in ("cut", [b"one", b"two", b"x" * 100]), ("whole", [b"four"]):
        experimental.TFRecordWriter(tmp_path / name).write(Dataset.from_tensor_slices(records))
    os.truncate(tmp_path / "cut", 100)
    dataset = tf.data.TFRecordDataset([tmp_path / "cut", tmp_path / "whole"])
    assert listed(dataset.take(2)) == [b"one", b"two"]
    with pytest.raises(tf.errors.DataLossError, match="cut: the record at offset 38"):
        listed(dataset)
    assert listed(dataset.ignore_errors()) == [b"one", b"two", b"four"]


@pytest.mark.parametrize("block", [1, 2, 5, 1000])
def test_text_and_csv_across_blocks(block, tmp_path, monkeypatch):
    monkeypatch.setattr("headrace.formats.compression.BLOCK", block)
    path = tmp_path / "données.csv"
    path.write_bytes(b'\xef\xbb\xbf1,"up\r\n""down"""\r\n2,"a,b"\r3,\n4,end')
    rows = experimental.CsvDataset(path, [tf.int32, "-"])
    assert listed(rows) == [(1, b'up\r\n"down"'), (2, b"a,b"), (3, b"-"), (4, b"end")]
    assert listed(tf.data.TextLineDataset(path).skip(1)) == [b'""down"""', b'2,"a,b"3,', b"4,end"]
    assert b"".join(listed(tf.data.FixedLengthRecordDataset(path, 3, 2, 2))) == path.read_bytes()[2:-2]


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("a,1_0", "column 2 holds '1_0', which is not a valid int32"),
        ("a,3000000000", "column 2 holds '3000000000'"),
        ("a,", "column 2 is empty"),
        ("a,1,2", "a record has 3 fields"),
        ('a"b,1', "a quote is out of place"),
    ],
)
def test_a_bad_csv_field_is_located(row, problem, tmp_path):
    (tmp_path / "t.csv").write_text(f'name,n\n"two\nlines",1\n{row}\nlast,2\n')
    rows = experimental.CsvDataset(tmp_path / "t.csv", [tf.string, tf.int32], header=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"t.csv, line 4: {problem}"):
        listed(rows)
    assert [n for _, n in listed(rows.ignore_errors())] == [1, 2]


@pytest.mark.parametrize("seed", range(5))
def test_examples_parse_alike_in_bulk_and_singly_even_when_damaged(seed):
    chance, keys, dtypes = random.Random(seed), ["n", "x", "s"], [np.dtype(kind) for kind in ("int64", "f", "O")]

    def record():
        lists = {
            "n": {
                "int64_list": {
                    "value": [chance.randint(-(2**63), 2**63) >> chance.randint(1, 63)] * chance.randint(0, 3)
                }
            },
            "x": {"float_list": {"value": [chance.random()] * chance.randint(0, 3)}},
            "s": {"bytes_list": {"value": [chance.randbytes(chance.randint(0, 200))] * chance.randint(0, 3)}},
        }
        example = tf.train.Example(features={"feature": dict(chance.sample(list(lists.items()), 2))})
        return example.SerializeToString(deterministic=True)

    def outcome(read):
        try:
            return [
                (
                    column.values.tobytes() if column.values.dtype != object else column.values.tolist(),
                    column.counts.tolist(),
                )
                for column in read()
            ]
        except examples.Fault:
            return "refused"

    for attempt in range(300):
        records = [record() for _ in range(5)]
        damaged = bytearray(records[3])
        if attempt % 3 == 1:
            damaged[chance.randrange(min(len(damaged), 40))] = chance.randrange(chance.choice([32, 256]))
        records[3] = bytes(damaged[: chance.randrange(len(damaged))] if attempt % 3 == 2 else damaged)

        def singly(records=records):
            messages = examples.parsed(tf.train.Example, records)
            return examples.columns_of([message.features.feature for message in messages], keys, dtypes)

        native = parsing.plain_columns(np.array(records, object), keys, dtypes)
        assert outcome(native.copy) == outcome(singly) if native else attempt % 3


def test_a_python_loop_over_a_traced_dataset_is_refused(monkeypatch):
    monkeypatch.setattr("headrace.data.iterators._MOST_TRACED_READS", 20)
    with pytest.raises(tf.errors.OperatorNotAllowedInGraphError, match="cannot end"):
        tf.function(lambda data: list(data), autograph=False)(Dataset.range(3))


def test_the_batch_size_that_keras_asks_for():
    from tensorflow.python.data.experimental.ops.distribute import compute_batch_size

    batches = Dataset.range(9).batch(4)
    datasets = batches.map(tf.square), Dataset.zip(batches, batches.rebatch(2)), batches.unbatch()
    assert [int(compute_batch_size(dataset)) for dataset in datasets] == [4, -1, -1]
