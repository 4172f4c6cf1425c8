"""Times input pipelines on headrace and on Google's TensorFlow, and checks that they agree.

    python benchmarks/pipelines.py [NAME ...]
    python benchmarks/pipelines.py --scaling

Times are microseconds for each element, in the best of several passes, which the two sides take in turn: by the
clock, and of all threads' CPU time.
`--scaling` streams each kind of file at two sizes, each in a new process, on headrace alone.
"""

import contextlib
import json
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from run import Side, common

SCRIPT = Path(__file__).resolve()
COUNT, IMAGES, PASSES = 20_000, 200, 3
BARS = {
    **{"map_shuffle_batch": 10, "parse_then_batch": 3, "batch_then_parse": 3, "csv": 2},
    **{"tokenise_then_batch": 2, "batch_then_tokenise": 2, "jpeg": 1.2, "generator": 3},
}


def write_files(tf, rng):
    with tf.io.TFRecordWriter("examples") as writer:
        for n in range(COUNT):
            lists = {"x": {"float_list": {"value": rng.random(16)}}, "y": {"int64_list": {"value": [n]}}}
            writer.write(tf.train.Example(features={"feature": lists}).SerializeToString())
    Path("table").write_text("".join(f"{n},{rng.random():.5f},word{n % 50},{n % 7}\n" for n in range(COUNT)))
    Path("text").write_text(
        "".join(" ".join(f"Word{k}" for k in rng.integers(0, 999, rng.integers(4, 21))) + "\n" for _ in range(COUNT))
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


def further_pipelines(tf, rng):
    """Those without a bar of their own, as tutorials write them."""
    Dataset, keras, few = tf.data.Dataset, tf.keras, COUNT // 10
    serialized, text = list(tf.data.TFRecordDataset("examples").as_numpy_iterator()), Path("text").read_text()
    for shard in range(50):
        with tf.io.TFRecordWriter(f"shard-{shard:02}") as writer:
            for record in serialized[shard::50]:
                writer.write(record)
    for n, line in enumerate(text.splitlines()[:few]):
        tf.io.write_file(f"reviews/{n % 2}/{n}.txt", f"{line}, <br />" * 8)
    for n in range(IMAGES // 2):
        tf.io.write_file(f"photos/{n % 2}/{n}.jpg", tf.io.read_file("image"))
    Path("headed").write_text("id,size,word,label\n" + Path("table").read_text())
    features = {"x": tf.io.FixedLenFeature([16], tf.float32), "y": tf.io.FixedLenFeature([], tf.int64)}
    shards = Dataset.list_files("shard-*", seed=1).interleave(tf.data.TFRecordDataset, 8, num_parallel_calls=-1)
    parsed = shards.map(lambda record: tf.io.parse_single_example(record, features), -1)
    rows = tf.RaggedTensor.from_row_lengths(np.arange((lengths := rng.integers(1, 80, few)).sum()), lengths)
    sequences = Dataset.from_tensor_slices(rows).map(lambda row: row)
    series = Dataset.from_tensor_slices(rng.random(few + 20, np.float32))
    windows = series.window(21, 1, drop_remainder=True).flat_map(lambda window: window.batch(21))
    columns = {f"c{n}": rng.random(COUNT) for n in range(10)} | {"word": np.array(text.split()[:COUNT])}
    small = Dataset.from_tensor_slices(rng.integers(0, 255, (few, 32, 32, 3), np.uint8))
    reviews = keras.utils.text_dataset_from_directory("reviews", seed=1, verbose=False)
    photos = keras.utils.image_dataset_from_directory("photos", image_size=(180, 180), seed=1, verbose=False)
    vectorise = keras.layers.TextVectorization(output_sequence_length=100, vocabulary=[f"word{n}" for n in range(999)])
    augment = keras.Sequential([keras.layers.RandomFlip(seed=1), keras.layers.RandomRotation(0.1, seed=1)])
    classes = [Dataset.from_tensor_slices(rng.random((few, 8))).repeat() for _ in range(2)]
    tf.random.set_seed(1)

    def jitter(image):
        image = tf.image.random_crop(tf.image.resize_with_crop_or_pad(image, 40, 40), [32, 32, 3], seed=1)
        return tf.cast(tf.image.random_flip_left_right(image, seed=1), tf.float32) / 255

    def doubled(x):
        return tf.numpy_function(lambda x: x * 2, [x], tf.float32)

    return {
        "interleave": (COUNT, parsed.shuffle(1000, seed=1).batch(32).prefetch(-1)),
        "cache": (COUNT, parsed.cache().shuffle(1000, seed=1).batch(32)),
        "cache_in_file": (COUNT, parsed.cache("cache").batch(32)),
        "padded_batch": (few, sequences.shuffle(500, seed=1).padded_batch(32)),
        "ragged_batch": (few, sequences.ragged_batch(32).map(lambda batch: batch.to_tensor())),
        "buckets": (few, sequences.bucket_by_sequence_length(tf.size, [20, 40, 60], [32] * 4)),
        "windows": (few, windows.map(lambda window: (window[:-1], window[-1])).shuffle(500, seed=1).batch(32)),
        "timeseries": (few, keras.utils.timeseries_dataset_from_array(rng.random((few + 19, 4)), None, 20)),
        "make_csv_dataset": (COUNT, tf.data.experimental.make_csv_dataset("headed", 32, num_epochs=1, shuffle_seed=1)),
        "dict_of_columns": (COUNT, Dataset.from_tensor_slices(columns).shuffle(COUNT, seed=1).batch(32)),
        "sample": (few, Dataset.sample_from_datasets(classes, [0.5, 0.5], seed=1).take(few).batch(32)),
        "numpy_function": (few, series.take(few).map(doubled).batch(32)),
        "random_crop": (few, small.map(jitter).batch(32).prefetch(-1)),
        "text_folders": (few, reviews.map(lambda texts, labels: (vectorise(texts), labels))),
        "image_folders": (IMAGES // 2, photos.map(lambda x, y: (augment(x, training=True), y), -1).prefetch(-1)),
    }


def photograph(rng, height, width):
    """Smooth shapes at several scales, and a little grain."""
    from PIL import Image

    layers = [Image.fromarray(rng.integers(0, 256, (n, n, 3), np.uint8)) for n in (4, height // 24 + 5, height // 4)]
    smooth = sum(np.asarray(x.resize((width, height), 3)) * share for x, share in zip(layers, (0.6, 0.3, 0.1)))
    return (smooth + rng.normal(0, 2, smooth.shape)).clip(0, 255).astype(np.uint8)


def photo_pipelines(tf, rng):
    """Photographs of changing sizes."""
    Dataset, io, image = tf.data.Dataset, tf.io, tf.image
    for name, side in {"small": 32, "medium": 375, "large": 1500}.items():
        for n in range(3 if name == "large" else 12):
            extra = n * (name != "small")
            pixels = photograph(rng, side + 3 * extra, side + (side // 3 - 5 * extra) * (name != "small"))
            io.write_file(f"{name}/{n % 2}/{n}.jpg", io.encode_jpeg(pixels, quality=90))
            if name != "large":
                io.write_file(f"{name}-png/{n % 2}/{n}.png", io.encode_png(pixels))

    def loaded(folder, count, decode=lambda data: io.decode_jpeg(data, 3), side=224):
        paths = Dataset.from_tensor_slices(np.resize(sorted(map(str, Path(folder).glob("*/*"))), count))
        pictures = paths.map(lambda path: image.resize(decode(io.read_file(path)), [side, side]), -1)
        return count, pictures.batch(16).prefetch(-1)

    def as_floats(data):
        return image.convert_image_dtype(io.decode_jpeg(data, 3), tf.float32)

    folders = tf.keras.utils.image_dataset_from_directory("medium", image_size=(180, 180), seed=1, verbose=False)
    return {
        "photo_small": loaded("small", 1600, side=32),
        "photo_medium": loaded("medium", 160),
        "photo_large": loaded("large", 16),
        "photo_floats": loaded("medium", 160, as_floats),
        "photo_any": loaded("medium", 160, lambda data: io.decode_image(data, 3, expand_animations=False)),
        "photo_crop": loaded("medium", 160, lambda data: io.decode_and_crop_jpeg(data, [50, 70, 250, 300], 3)),
        "photo_png_small": loaded("small-png", 1600, lambda data: io.decode_png(data, 3), 32),
        "photo_png": loaded("medium-png", 48, lambda data: io.decode_png(data, 3)),
        "photo_folders": (120, folders.repeat(10)),
    }


def serve(names):
    """Lists the pipelines, then answers each line, which names one, with the times and the sums of one pass."""
    import tensorflow as tf

    answers, sys.stdout, rng = sys.stdout, sys.stderr, np.random.default_rng(0)
    write_files(tf, rng)
    known = pipelines(tf, rng)
    for more in photo_pipelines, further_pipelines:
        known |= {} if names and set(names) <= set(known) else more(tf, rng)
    print("null", file=answers, flush=True)
    for line in sys.stdin:
        answer = {"names": [name for name in known if name in names or not names]}
        if name := json.loads(line):
            count, dataset = known[name]
            began = np.array([time.perf_counter(), time.process_time()])
            for element in dataset:
                last = element
            times = ([time.perf_counter(), time.process_time()] - began) / count * 1e6
            sums = [float(np.sum(x, dtype=np.float64)) for x in tf.nest.flatten(last) if x.dtype != tf.string]
            answer = {"times": times.tolist(), "sums": sums}
        print(json.dumps(answer), file=answers, flush=True)


def best(passes):
    return *np.min([one["times"] for one in passes], 0), passes[-1]["sums"]


def main(names):
    sides = [Side(python, [SCRIPT, "--serve", *names]) for python in (sys.executable, common.reference_python())]
    print(f"{'':20}{'headrace':>10}{'reference':>10}{'ratio':>8}{'by CPU':>8}{'bar':>6}")
    for name in sides[0].ask(None)["names"]:
        turns = [[side.ask(name) for side in sides] for _ in range(PASSES * (4 if names else 1))]
        (wall, cpu, sums), (their_wall, their_cpu, their_sums) = map(best, zip(*turns))
        races = name == "image_folders"  # parallel calls draw from the layers' seeds in any order
        note = "" if races or np.allclose(sums, their_sums, rtol=1e-3) else "  the results differ"
        ratios = f"{their_wall / wall:8.1f}{their_cpu / cpu:8.1f}{BARS.get(name, ''):6}"
        print(f"{name:20}{wall:10.2f}{their_wall:10.2f}{ratios}{note}")


def stream(kind, path):
    import tensorflow as tf

    features = {"x": tf.io.FixedLenFeature([16], tf.float32)}
    dataset = (
        {
            "examples": lambda: tf.data.TFRecordDataset(path).map(lambda x: tf.io.parse_single_example(x, features)),
            "table": lambda: tf.data.experimental.CsvDataset(path, [0, 0.0, "", 0]),
            "text": lambda: tf.data.TextLineDataset(path).map(tf.strings.lower),
        }[kind]()
        .shuffle(1000)
        .batch(256)
    )
    for count in 100, -1:  # the first pass compiles
        began = time.process_time()
        for _ in dataset.take(count):
            pass
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    print(json.dumps([time.process_time() - began, int(peak) / 1024]))


def scaling():
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_files(tf, np.random.default_rng(0))
        for kind in "examples", "table", "text":
            for copies in 10, 10, 100:  # the first fills the kernel cache
                Path("large").write_bytes(Path(kind).read_bytes() * copies)
                done = common.run(sys.executable, SCRIPT, "--stream", kind, "large", timeout=600, cwd=folder)
                found = json.loads(done.stdout) if not done.returncode else sys.exit(done.stderr)
                if copies == 10:
                    small = found
            print(f"{kind:10}", "{:.2f} s, {:.0f} MB; ten times the size: {:.2f} s, {:.0f} MB".format(*small, *found))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--serve", *names]:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                serve(names)
        case ["--stream", kind, path]:
            stream(kind, path)
        case ["--scaling"]:
            scaling()
        case names:
            main(names)
