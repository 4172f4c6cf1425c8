"""tf.data and tf.io."""

import collections
import gzip
import sqlite3
import zlib
from pathlib import Path

import numpy as np
import tensorflow as tf


def value_of(x):
    if isinstance(x, tf.data.Dataset):
        return [tf.nest.map_structure(value_of, element) for element in x]
    if isinstance(x, tf.RaggedTensor):
        return [x.flat_values, list(x.nested_row_splits)]
    return [x.indices, x.values, x.dense_shape] if isinstance(x, tf.SparseTensor) else x


def values_of(structure):
    return tf.nest.map_structure(value_of, structure)


def described(*datasets):
    return [(str(data), data.cardinality(), value_of(data.take(40))) for data in datasets]


def failure_of(work):
    try:
        return work()
    except Exception as error:
        return type(error).__name__


def steps(dataset, count):
    """What each call of `next` gives or raises."""
    iterator = iter(dataset)
    return [failure_of(lambda: next(iterator)) for _ in range(count)]


def written(name, contents):
    Path(name).write_bytes(contents)
    return name


def feature(values):
    kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(values[0])]
    return {kind: {"value": values}}


def example(**features):
    message = tf.train.Example(features={"feature": {key: feature(x) for key, x in features.items() if x}})
    return message.SerializeToString(deterministic=True)


def program_data_sources():
    Dataset, experimental = tf.data.Dataset, tf.data.experimental
    pair = collections.namedtuple("Pair", "a b")
    renewed = Dataset.random(1, rerandomize_each_iteration=True)
    return described(
        Dataset.range(9, 0, -4, output_type=tf.float32),
        Dataset.counter(2, -3, tf.int32),
        Dataset.random(1),
        renewed,
        renewed,
        Dataset.from_tensors((pair(1, "a"), None, {"z": [1.0], "y": True})),
        Dataset.from_tensor_slices([Dataset.range(1), Dataset.range(2)]),
        experimental.from_list([(1, [1]), (2, [1, 2])]),
        Dataset.from_generator(lambda n: ((i, [b"a"] * i) for i in range(n)), (tf.int64, tf.string), args=[3]),
        Dataset.from_generator(
            lambda: [tf.ragged.constant([[1], []])], output_signature=tf.RaggedTensorSpec([2, None], tf.int32)
        ),
        experimental.from_variant(experimental.to_variant(Dataset.range(2)), tf.TensorSpec([], tf.int64)),
    )


def program_data_transformations():
    count, experimental = tf.data.Dataset.range, tf.data.experimental
    total = experimental.Reducer(lambda key: np.int64(0), lambda state, x: state + x, lambda state: state * 2)
    grown = count(4).reduce(tf.zeros([0], tf.int64), lambda state, x: tf.concat([state, [x]], 0))
    pipelines = described(
        count(3).map(lambda x: [x, [x, x], {"a": [1, 2]}, None], num_parallel_calls=2).batch(2),
        count(7).window(3, 1, 2),
        count(8).window(2, 3, drop_remainder=True),
        count(3).enumerate(5).window(2),
        count(5).interleave(lambda x: count(x * 10, x * 11), 2, 2),
        count(6).interleave(lambda x: count(x * 100, x * 103), 3, num_parallel_calls=2),
        count(3).interleave(lambda x: count(x * 100, x * 100 + 9 + x), 3, 2),
        count(3).scan(np.int64(0), lambda state, x: (state + x, state)),
        count(9).take_while(lambda x: x < 2),
        count(9).map(lambda x: x * x % 5).unique(),
        count(9).group_by_window(lambda x: 2 - x % 3, lambda key, window: window.batch(9), 2),
        count(9).apply(experimental.group_by_reducer(lambda x: 2 - x % 3, total)),
        count(2).map(lambda x: {"a": x}).apply(experimental.pad_to_cardinality(3)),
        count(4).filter(lambda x: x > 1).apply(experimental.assert_cardinality(2)),
        count(3000).map(lambda x: tf.stack([x, x % 7]) * 3).filter(lambda x: x[1] > 3).shard(3, 1).skip(600).batch(9),
    )
    return pipelines, grown, count(1, 2).get_single_element(), experimental.at(count(5, 9).batch(2), 1)


def program_data_random_orders():
    Dataset, count = tf.data.Dataset, tf.data.Dataset.range
    epochs = count(5).shuffle(3, 1).repeat(2)

    def parity(x):
        return tf.cast(x % 2, tf.int32)

    return described(
        epochs,
        epochs,
        count(5).shuffle(5, 1, reshuffle_each_iteration=False).repeat(2),
        count(5).shuffle(tf.data.UNKNOWN_CARDINALITY, 0),
        count(5000).map(lambda x: x + 1).shuffle(1500, 7).batch(500),
        Dataset.choose_from_datasets([count(2), count(10, 16)], count(2).repeat()),
        Dataset.sample_from_datasets([count(6), count(10, 16)], [0.3, 0.7], seed=1),
        Dataset.sample_from_datasets([count(6), count(10, 16), count(20, 22)], seed=2, stop_on_empty_dataset=True),
        count(20).rejection_resample(parity, [0.3, 0.7], [0.5, 0.5], seed=1),
        count(90).rejection_resample(parity, [0.2, 0.8], seed=3),
    )


def program_data_batches():
    Dataset, count = tf.data.Dataset, tf.data.Dataset.range
    rows, ragged = count(4).map(tf.range), tf.ragged.constant([[1, 2], [], [3]])
    named = rows.map(lambda x: {"n": x, "s": tf.strings.as_string(x)})
    return described(
        rows.padded_batch(3),
        named.padded_batch(2, {"n": [4], "s": [None]}, {"n": np.int64(-1), "s": "-"}, drop_remainder=True),
        rows.ragged_batch(2),
        rows.map(lambda x: (tf.ones([3, tf.size(x), 2]), 1)).ragged_batch(2, True),
        rows.sparse_batch(3, [5]),
        rows.bucket_by_sequence_length(tf.size, [2, 5], [2, 2, 2], pad_to_bucket_boundary=True),
        rows.bucket_by_sequence_length(tf.size, [1], [1, 2]),
        count(8).batch(4, True).rebatch(2),
        count(8).batch(4).rebatch([2, 0, 1]),
        Dataset.from_tensor_slices((ragged, [4, 5, 6])).batch(2),
        Dataset.from_tensors(ragged).repeat(2).batch(2).unbatch().unbatch(),
        Dataset.from_tensor_slices(ragged.to_sparse()).shuffle(3, 1).batch(2),
    )


def program_data_failures():
    Dataset, count = tf.data.Dataset, tf.data.Dataset.range
    bad, rows = count(6).map(lambda x: 12 // (x - 2)), count(4).map(tf.range)
    pipelines = [
        *(
            bad,
            bad.take(9).batch(2),
            bad.take(9).batch(4),
            bad.shuffle(2, 1),
            bad.take(4),
            bad.cache(),
            bad.prefetch(1),
        ),
        *(Dataset.zip(bad, count(6)), count(2).interleave(lambda x: bad, 2), bad.ignore_errors()),
        count(40).map(lambda x: 12 // (x - 2)).take(7),
    ]
    refused = [
        lambda: list(rows.batch(2)),
        lambda: list(rows.padded_batch(2, [2])),
        lambda: list(count(2).apply(tf.data.experimental.assert_cardinality(3))),
        lambda: list(Dataset.from_generator(lambda: [1 / 0], tf.int32)),
        lambda: list(Dataset.from_generator(lambda: [[1, 2]], output_signature=tf.TensorSpec([1], tf.int32))),
        lambda: count(3).get_single_element(),
        lambda: count(3).reduce(0, lambda state, x: x),
        lambda: count(3).concatenate(Dataset.from_tensors(1.0)),
        lambda: count(3).batch(0),
        lambda: count(3).filter(lambda x: x),
        lambda: Dataset.list_files("nothing*"),
        lambda: Dataset.load("nothing"),
        lambda: setattr(count(3).options(), "deterministic", True),
        lambda: setattr(tf.data.Options(), "deterministic", 3),
    ]
    return [steps(pipeline, 8) for pipeline in pipelines], list(map(failure_of, refused))


def program_data_storage():
    Dataset = tf.data.Dataset
    data = Dataset.range(6).map(lambda x: {"n": x, "s": tf.fill([x], "a")})
    data.save("plain")
    data.save("sharded", "GZIP", lambda x: x["n"] // 4)
    cached, kept = data.cache("cached"), data.snapshot("kept")
    iterator = Dataset.range(9).shuffle(4, 1).batch(2).as_numpy_iterator()
    first, position, second = next(iterator), iterator.save(), next(iterator)
    iterator.restore(position)
    joined = Dataset.load("sharded", compression="GZIP", reader_func=lambda shards: shards.flat_map(lambda x: x))
    passes = [value_of(each) for each in (Dataset.load("plain"), joined, cached, cached, kept, kept)]
    same = [data.fingerprint() == other.fingerprint() for other in (data, data.take(2))]
    return passes, first, second, list(iterator), same, len(Dataset.load("plain"))


def program_data_tables():
    Dataset, experimental = tf.data.Dataset, tf.data.experimental
    words = Dataset.from_tensor_slices(["a", "b", "c"])
    ids = experimental.index_table_from_dataset(words, num_oov_buckets=2)
    names = experimental.table_from_dataset(words.enumerate(), default_value="?", key_dtype=tf.int64)
    return ids.lookup(tf.constant(["c", "x", "y"])), names.lookup(tf.constant([1, 7], tf.int64))


def program_data_files():
    data, experimental = tf.data, tf.data.experimental
    tf.io.write_file("in/a.txt", b"\xef\xbb\xbfa\rb\r\n\nc\n\r")
    text = [written("in/b.txt", b"1\n2\n3"), "in/a.txt"]
    experimental.TFRecordWriter("records", "ZLIB").write(data.TextLineDataset(text))
    with sqlite3.connect("table.db") as database:
        database.executescript("create table t (a, b); insert into t values (1, 'x'), (2, 'y')")
    pipelines = described(
        data.TextLineDataset(text),
        data.TextLineDataset(data.Dataset.list_files("in/*.txt", seed=2), num_parallel_reads=2),
        data.TextLineDataset(written("c.gz", gzip.compress(b"x\ny") + gzip.compress(b"z\n")), "GZIP"),
        data.TFRecordDataset(["records"] * 2, "ZLIB"),
        data.FixedLengthRecordDataset(written("fixed", b"abcdefg"), 2, 1, 2),
        experimental.SqlDataset("sqlite", "table.db", "select * from t", (tf.int32, tf.string)),
    )
    uneven = failure_of(lambda: list(data.FixedLengthRecordDataset("fixed", 2)))
    return pipelines, uneven, tf.io.read_file(text[0]), tf.io.matching_files("in/*")


def program_data_csv():
    experimental = tf.data.experimental
    table = written("t.csv", b'a,b,c,d,e,f\r\n1,1.5,"x,\n""y""",,3000000000,1e60\r\n,NA,,,,\n +3 ,-inf,z,,1,2')
    damaged = written("damaged.csv", b'1,a\nx,b\n3\n4,"d"\n,e\n6,f')
    pipelines = described(
        experimental.CsvDataset(table, [0, [2.5], "-"], header=True, na_value="NA", select_cols=[0, 1, 2]),
        experimental.CsvDataset(table, ["", tf.constant(7, tf.float64)], header=True, exclude_cols=[0, 1, 3, 4]),
        experimental.CsvDataset(damaged, [tf.int64, tf.string]).ignore_errors(),
        experimental.make_csv_dataset(table, 2, na_value="NA", shuffle_seed=3, num_epochs=2, label_name="a"),
        experimental.make_csv_dataset(table, 2, select_columns=["e", 2], shuffle=False),
    )
    return pipelines, tf.io.decode_csv([['1;"a;b"'], [";"]], [7, "x"], ";"), tf.io.decode_csv('a"', [""], ",", False)


def program_io_examples():
    io, ragged = tf.io, tf.io.RaggedFeature
    records = [
        example(n=[-i, 2**40], x=[0.5 * i] * (i % 3), s=[b"a\0" * i] * (i % 2), at=[3, 1][: i % 3]) for i in range(20)
    ]
    features = {
        "n": io.FixedLenFeature([2, 1], tf.int64),
        "s": io.FixedLenFeature([], tf.string, "none"),
        "absent": io.VarLenFeature(tf.int64),
        "sparse": io.SparseFeature("at", "x", tf.float32, 5),
    }
    varied = {
        "x": io.FixedLenSequenceFeature([], tf.float32, True, -1.0),
        "s": io.VarLenFeature(tf.string),
        "at": ragged(tf.int64),
    }
    nested = [
        example(v=[1, 2, 3, 4], splits=[0, 3, 3, 4], lengths=[3, 0, 1], starts=[0, 3], limits=[1, 4], ids=[0, 0, 2, 2]),
        example(v=[5, 6], splits=[0, 2], lengths=[2], starts=[0, 0], limits=[2], ids=[1, 1], pairs=[1]),
    ]
    partitions = {
        "splits": [ragged.RowSplits("splits")],
        "lengths": [ragged.RowLengths("lengths")],
        "starts": [ragged.RowStarts("starts")],
        "limits": [ragged.UniformRowLength(1), ragged.RowLimits("limits")],
        "ids": [ragged.ValueRowIds("ids")],
        "uniform": [ragged.UniformRowLength(2)],
    }
    partitioned = {key: ragged(tf.int64, "v", parts) for key, parts in partitions.items()}
    cases = [(records, features), (records, varied), (nested, partitioned)]
    parsed = [[io.parse_example(some, wanted), io.parse_single_example(some[1], wanted)] for some, wanted in cases]
    with io.TFRecordWriter("examples") as writer:
        for record in records:
            writer.write(record)
    batches = tf.data.experimental.make_batched_features_dataset("examples", 8, features, label_key="n", shuffle_seed=1)
    singly = tf.data.TFRecordDataset("examples").map(lambda record: io.parse_single_example(record, varied))
    wrong = [io.FixedLenFeature([2], tf.float32), io.FixedLenFeature([], tf.float32, 0), io.VarLenFeature(tf.int64)]
    failures = [failure_of(lambda kind=kind: io.parse_example(records, {"x": kind})) for kind in wrong]
    return values_of(parsed), described(batches.take(3), singly.take(3)), failures


def program_io_sequence_examples():
    io = tf.io

    def sequence(count):
        lists = {"pairs": [[i, -i] for i in range(count)], "words": [[b"w"] * (i + 1) for i in range(count)]}
        lists |= {"lengths": [[i, 1] for i in range(count)], "sparse": lists["words"]}
        listed = {key: {"feature": list(map(feature, steps))} for key, steps in lists.items() if steps}
        context = {"feature": {"id": feature([count])}}
        return tf.train.SequenceExample(context=context, feature_lists={"feature_list": listed}).SerializeToString()

    context = {"id": io.FixedLenFeature([], tf.int64), "none": io.VarLenFeature(tf.float32)}
    lists = {
        "pairs": io.FixedLenSequenceFeature([2], tf.int64, allow_missing=True),
        "sparse": io.VarLenFeature(tf.string),
        "ragged": io.RaggedFeature(tf.string, "words"),
        "nested": io.RaggedFeature(tf.string, "words", [io.RaggedFeature.RowLengths("lengths")]),
    }
    batch = io.parse_sequence_example([sequence(2), sequence(0), sequence(3)], context, lists)
    required = {"pairs": io.FixedLenSequenceFeature([2], tf.int64)}
    missing = failure_of(lambda: io.parse_single_sequence_example(sequence(0), None, required))
    return values_of([batch, io.parse_single_sequence_example(sequence(2), context, lists)]), missing


def program_io_decoding():
    io = tf.io
    tensors = [tf.constant(x) for x in (1, [True, False], [[1.5], [2.5]], [1j], ["a", ""], np.zeros((0, 2), "float16"))]
    serialized = [io.serialize_tensor(x) for x in tensors]
    fields = ["dtype", "int_val", "tensor_shape"]
    protos = [tf.make_tensor_proto(x).SerializeToString() for x in (3, [[1.0]])]
    sizes, values = io.decode_proto(protos, "tensorflow.TensorProto", fields, [tf.int32, tf.int32, tf.string])
    from_json = io.decode_json_example('{"features": {"feature": {"a": {"int64List": {"value": ["1"]}}}}}')
    refused = [
        lambda: io.decode_raw(["ab", "a"], tf.uint8),
        lambda: io.decode_raw("abc", tf.int16),
        lambda: io.decode_base64("+/8"),
        lambda: io.parse_tensor(serialized[0], tf.float32),
        lambda: io.parse_tensor("junk", tf.float32),
        lambda: io.decode_csv("1,x", [0, 0]),
        lambda: io.decode_compressed("junk", "GZIP"),
    ]
    return [
        serialized,
        [io.parse_tensor(text, x.dtype) for text, x in zip(serialized, tensors)],
        io.parse_tensor(b'\x08\x07\x12\x04\x12\x02\x08\x02"\x05\x01\x02abc', tf.string),
        io.decode_raw([["abcd"], ["efgh"]], tf.int16, little_endian=False),
        io.decode_raw(["", ""], tf.int32),
        io.decode_raw(["abc", "a"], tf.uint16, fixed_length=2),
        [io.encode_base64([b"\xfb\xff", b""], pad) for pad in (False, True)],
        io.decode_base64(["YQ", "YQ==", "-_8"]),
        io.decode_compressed([zlib.compress(b"abc")], "ZLIB"),
        io.parse_example(from_json, {"a": io.FixedLenFeature([], tf.int64)}),
        sizes,
        values,
        [tf.make_ndarray(type(tf.make_tensor_proto(1)).FromString(x)) for x in encoded(sizes, values, fields)],
        list(map(failure_of, refused)),
    ]


def encoded(sizes, values, fields):
    return tf.io.encode_proto(sizes, values, fields, "tensorflow.TensorProto").numpy()[:1]


def program_data_seeded_functions():
    tf.random.set_seed(1)
    drawn = tf.data.Dataset.range(3).map(lambda _: tf.random.uniform([], 0, 100, tf.int32))
    first, second = iter(drawn), iter(drawn)
    return list(drawn), list(drawn), list(drawn.repeat(2)), [next(first), next(second), next(first)]


def drained(session, fetches, feeds=None):
    found = []
    while not isinstance(item := failure_of(lambda: session.run(fetches, feeds)), str):
        found.append(item)
    return found, item


def program_data_saved_iterator():
    v1, found = tf.compat.v1, []
    with tf.Graph().as_default():
        iterator = v1.data.Dataset.range(9).shuffle(4, seed=1).make_initializable_iterator()
        v1.add_to_collection(v1.GraphKeys.SAVEABLE_OBJECTS, tf.data.experimental.make_saveable_from_iterator(iterator))
        saver, following = v1.train.Saver(), iterator.get_next()
        with v1.Session() as session:
            session.run(iterator.initializer)
            found += [session.run(following) for _ in range(3)]
            path = saver.save(session, "./at", write_meta_graph=False)
        with v1.Session() as session:
            session.run(iterator.initializer)
            saver.restore(session, path)
            return found, drained(session, following)


def program_data_in_sessions():
    v1, found = tf.compat.v1, []
    Dataset, Iterator = v1.data.Dataset, v1.data.Iterator
    with tf.Graph().as_default():
        rows, handle = v1.placeholder(tf.float32, [None, 2]), v1.placeholder(tf.string, [])
        train = Dataset.from_tensor_slices({"x": rows}).map(lambda row: (row["x"], 1)).batch(2)
        lines = v1.data.TextLineDataset(written("lines", b"1\n2\n"))
        test = lines.map(lambda line: (tf.fill([2], tf.strings.to_number(line)), 0)).batch(1, True)
        started, once = train.make_initializable_iterator(), test.make_one_shot_iterator()
        shared = Iterator.from_structure(train.output_types, train.output_shapes)
        fed = Iterator.from_string_handle(handle, v1.data.get_output_types(train), v1.data.get_output_shapes(train))
        other = Dataset.range(2).make_one_shot_iterator()
        optional = other.get_next_as_optional()
        found += [str(x) for x in (test, shared.element_spec, test.output_shapes, once.output_types)]
        found += [
            failure_of(lambda: shared.make_initializer(lines.map(lambda x: (x, x)))),
            failure_of(lambda: once.initializer),
        ]
        for _ in range(2):
            with v1.Session() as session:
                feeds = {rows: np.arange(6.0).reshape(3, 2)}
                found.append(drained(session, started.get_next()))
                for start in started.initializer, started.initializer:
                    session.run(start, feeds)
                    found.append(drained(session, started.get_next()))
                for dataset in train, test:
                    session.run(shared.make_initializer(dataset), feeds)
                    found.append(drained(session, shared.get_next()))
                session.run(started.initializer, feeds)
                names = session.run([started.string_handle(), once.string_handle(), other.string_handle()])
                found += [drained(session, fed.get_next(), {handle: name}) for name in names]
                found += [session.run(optional.has_value()) for _ in range(3)]
    sparse = Dataset.from_sparse_tensor_slices(tf.sparse.from_dense([[1, 0], [0, 0]]))
    mixed = Dataset.from_tensors((tf.sparse.from_dense([1, 0]), tf.ragged.constant([[1], []])))
    return (
        found,
        list(sparse),
        str(mixed.output_shapes),
        str(mixed.output_classes[1]),
        list(Dataset.range(2).make_one_shot_iterator()),
    )
