"""Times input pipelines on headrace and on Google's TensorFlow, and checks that they agree.

    python benchmarks/pipelines.py [NAME ...]

Times are microseconds for each element, in the best of three passes: by the clock, and of all threads' CPU time.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "conformance"))
import common

COUNT, IMAGES = 20_000, 200


def write_files(tf, rng):
    with tf.io.TFRecordWriter("examples") as writer:
        for n in range(COUNT):
            lists = {"x": {"float_list": {"value": rng.random(16)}}, "y": {"int64_list": {"value": [n]}}}
            writer.write(tf.train.Example(features={"feature": lists}).SerializeToString())
    Path("table").write_text("".join(f"{n},{rng.random():.5f},word{n % 50},{n % 7}\n" for n in range(COUNT)))
    Path("text").write_text(
        "".join(" ".join(f"Word{k}" for k in rng.integers(0, 999, 12)) + "\n" for _ in range(COUNT))
    )
    image = rng.integers(0, 255, (25, 25, 3), np.uint8).repeat(15, 0).repeat(20, 1)
    tf.io.write_file("image", tf.io.encode_jpeg(image, quality=90))


def pipelines(tf, rng):
    """For each name, the number of elements and the dataset."""
    Dataset, io = tf.data.Dataset, tf.io
    pixels = Dataset.from_tensor_slices((rng.integers(0, 255, (COUNT, 28, 28), np.uint8), np.arange(COUNT)))
    records, lines = tf.data.TFRecordDataset("examples"), tf.data.TextLineDataset("text")
    features = {"x": io.FixedLenFeature([16], tf.float32), "y": io.FixedLenFeature([], tf.int64)}
    signature = tf.TensorSpec([8]), tf.TensorSpec([], tf.int32)

    def scaled(x, y):
        return tf.cast(x, tf.float32) / 255, y

    def ids(text):
        return tf.strings.to_hash_bucket_fast(tf.strings.split(tf.strings.lower(text)), 999)

    def picture(path):
        return tf.image.resize(io.decode_jpeg(io.read_file(path), 3), [224, 224])

    def pairs():
        return ((np.ones(8, np.float32), n) for n in range(COUNT // 5))

    return {
        "map_shuffle_batch": (COUNT, pixels.map(scaled).shuffle(1000, seed=1).batch(32)),
        "parse_then_batch": (COUNT, records.map(lambda record: io.parse_single_example(record, features)).batch(32)),
        "batch_then_parse": (COUNT, records.batch(32).map(lambda batch: io.parse_example(batch, features))),
        "csv": (COUNT, tf.data.experimental.CsvDataset("table", [0, 0.0, "", 0]).batch(32)),
        "tokenise_then_batch": (COUNT, lines.map(ids).padded_batch(32)),
        "batch_then_tokenise": (COUNT, lines.batch(32).map(lambda batch: ids(batch).to_tensor())),
        "jpeg": (IMAGES, Dataset.from_tensors("image").repeat(IMAGES).map(picture, -1).batch(16).prefetch(-1)),
        "generator": (COUNT // 5, Dataset.from_generator(pairs, output_signature=signature).batch(32)),
    }


def measure(names):
    import tensorflow as tf

    rng, results = np.random.default_rng(0), {}
    write_files(tf, rng)
    for name, (count, dataset) in pipelines(tf, rng).items():
        if names and name not in names:
            continue
        passes = []
        for _ in range(3):
            began = time.perf_counter(), time.process_time()
            for element in dataset:
                last = element
            passes.append([time.perf_counter() - began[0], time.process_time() - began[1]])
        sums = [float(np.sum(x, dtype=np.float64)) for x in tf.nest.flatten(last) if x.dtype != tf.string]
        results[name] = *(np.min(passes, 0) / count * 1e6).tolist(), sums
    print(json.dumps(results))


def measured_by(python, names):
    with tempfile.TemporaryDirectory() as folder:
        done = common.run(python, Path(__file__).resolve(), "--measure", *names, timeout=600, cwd=folder)
    return json.loads(done.stdout) if not done.returncode else sys.exit(done.stderr)


def main(names):
    ours, theirs = (measured_by(python, names) for python in (sys.executable, common.reference_python()))
    print(f"{'':20}{'headrace':>10}{'reference':>10}{'ratio':>8}{'by CPU':>8}")
    for name, (wall, cpu, sums) in ours.items():
        their_wall, their_cpu, their_sums = theirs[name]
        note = "" if np.allclose(sums, their_sums, rtol=1e-3) else "  the results differ"
        print(f"{name:20}{wall:10.2f}{their_wall:10.2f}{their_wall / wall:8.1f}{their_cpu / cpu:8.1f}{note}")


if __name__ == "__main__":
    measure(sys.argv[2:]) if sys.argv[1:2] == ["--measure"] else main(sys.argv[1:])
