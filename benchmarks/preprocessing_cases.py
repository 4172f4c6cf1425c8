"""Preprocessing as tutorials and projects write it, for preprocessing.py.

A case makes its inputs, and gives a dataset to read or a function to call.
"""

import functools
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image
from pipelines import photograph

CASES = {}
tf.keras.utils.disable_interactive_logging()
Dataset, layers, AUTOTUNE = tf.data.Dataset, tf.keras.layers, tf.data.AUTOTUNE


def case(make):
    CASES[make.__name__] = lambda: make(np.random.default_rng(0))
    return make


def sentences(rng, count, longest=30):
    words = np.array([f"{'Word' if n % 7 else 'wörd'}{n}{',.!'[n % 3] * (n % 11 == 0)}" for n in range(20_000)])
    return [" ".join(words[rng.zipf(1.3, size) % len(words)]) for size in rng.integers(3, longest, count)]


def table(rng, count):
    numbers = {f"n{n}": rng.normal(n, 3, count).astype(np.float32) for n in range(5)}
    words = {f"s{n}": np.char.add("kind", rng.integers(0, 9 * n + 4, count).astype(str)) for n in range(3)}
    return numbers | words | {"age": rng.integers(18, 90, count)}


def sequences(rng, count):
    lengths = rng.integers(2, 100, count)
    return tf.RaggedTensor.from_row_lengths(rng.integers(1, 9999, lengths.sum()), lengths)


def pictures(rng, count, side):
    return Dataset.from_tensor_slices((rng.integers(0, 255, (count, side, side, 3), np.uint8), np.arange(count) % 10))


@functools.cache
def photo_files():
    rng = np.random.default_rng(0)
    for n in range(24):
        tf.io.write_file(f"photos/kind{n % 3}/{n}.jpg", tf.io.encode_jpeg(photograph(rng, 240 + 5 * n, 400 - 3 * n)))
    return Dataset.from_tensor_slices(sorted(map(str, Path("photos").glob("*/*")))).repeat(3)


def records(name, messages):
    with tf.io.TFRecordWriter(name) as writer:
        for message in messages:
            writer.write(message.SerializeToString())
    return tf.data.TFRecordDataset(name)


def example(**lists):
    def feature(values):
        kind = {"S": "bytes_list", "i": "int64_list", "f": "float_list"}[np.asarray(values[:1]).dtype.kind]
        return {kind: {"value": values}}

    return tf.train.Example(features={"feature": {name: feature(values) for name, values in lists.items()}})


# Text


@case
def adapt_text(rng):
    texts, layer = Dataset.from_tensor_slices(sentences(rng, 4000, 100)).batch(64), layers.TextVectorization(5000)
    return lambda: (layer.adapt(texts), layer.get_vocabulary())[1]


@case
def adapt_tf_idf(rng):
    texts, layer = sentences(rng, 600), layers.TextVectorization(2000, output_mode="tf_idf", ngrams=2)
    return lambda: (layer.adapt(texts), layer(texts[:50]))[1]


@case
def adapt_lookups(rng):
    columns = Dataset.from_tensor_slices(table(rng, 8192)).batch(256)

    def adapt():
        made = {"s2": layers.StringLookup(), "age": layers.IntegerLookup(), "n1": layers.Normalization(None)}
        for name, layer in made.items():
            layer.adapt(columns.map(lambda row: row[name]))  # noqa: B023
        return made["s2"].get_vocabulary(), made["age"].get_vocabulary()

    return adapt


@case
def vectorise_reviews(rng):
    def standardise(text):
        text = tf.strings.regex_replace(tf.strings.lower(text), "<br />", " ")
        return tf.strings.regex_replace(text, r"[!\"#$%&'()*+,\-./:;<=>?@]", "")

    texts, layer = sentences(rng, 2000, 300), layers.TextVectorization(9000, standardise, output_sequence_length=250)
    layer.adapt(texts[:300])
    return Dataset.from_tensor_slices(texts).batch(32).map(lambda text: layer(tf.expand_dims(text, -1)))


@case
def vectorise_each(rng):
    texts, layer = sentences(rng, 2000), layers.TextVectorization(9000)
    layer.adapt(texts[:300])
    return Dataset.from_tensor_slices(texts).map(layer).padded_batch(32)


@case
def bags_of_words(rng):
    texts, layer = sentences(rng, 2000), layers.TextVectorization(5000, output_mode="multi_hot", ngrams=2)
    layer.adapt(texts[:500])
    return Dataset.from_tensor_slices(texts).batch(32).map(layer, AUTOTUNE)


@case
def characters(rng):
    text = " ".join(sentences(rng, 2000))
    lookup = layers.StringLookup(vocabulary=sorted(set(text)))

    def read():
        ids = Dataset.from_tensor_slices(lookup(tf.strings.unicode_split(text, "UTF-8")))
        pairs = ids.batch(101, drop_remainder=True).map(lambda row: (row[:-1], row[1:]))
        return list(pairs.shuffle(1000, seed=1).batch(64).prefetch(AUTOTUNE))

    return read


@case
def translation(rng):
    Path("pairs").write_text("\n".join(map("\t".join, zip(sentences(rng, 2000), sentences(rng, 2000)))))
    words = tf.lookup.KeyValueTensorInitializer([f"word{n}" for n in range(3000)], np.arange(3000))
    vocabulary = tf.lookup.StaticVocabularyTable(words, 5)

    def ids(text):
        text = tf.strings.regex_replace(tf.strings.lower(text), "([.,!])", r" \1 ")
        return tf.concat([[1], vocabulary.lookup(tf.strings.split(tf.strings.strip(text))), [2]], 0)

    pairs = tf.data.TextLineDataset("pairs").map(lambda line: tf.strings.split(line, "\t"))
    pairs = pairs.map(lambda pair: (ids(pair[0]), ids(pair[1])), AUTOTUNE).filter(lambda x, y: tf.size(x) < 28)
    return pairs.bucket_by_sequence_length(lambda x, y: tf.shape(x)[0], [10, 20], [64, 32, 16])


@case
def ragged_tokens(rng):
    texts, layer = sentences(rng, 4000), layers.TextVectorization(9000, ragged=True)
    layer.adapt(texts[:300])

    def shifted(ids):
        return ids[:, :-1].to_tensor(), ids[:, 1:].to_tensor()

    return Dataset.from_tensor_slices(texts).batch(64).map(layer).map(shifted)


@case
def spelled_words(rng):
    lookup = layers.StringLookup(vocabulary=list("Word0123456789 "))
    texts = Dataset.from_tensor_slices(sentences(rng, 1000, 6)).map(lambda x: tf.strings.join(["<", x, ">"]))
    return texts.map(lambda x: lookup(tf.strings.unicode_split(x, "UTF-8"))).padded_batch(32)


@case
def masked_tokens(rng):
    def mask(ids):
        hidden = tf.random.uniform(tf.shape(ids), seed=1) < 0.15
        return tf.where(hidden, tf.constant(3, ids.dtype), ids), tf.cast(hidden, tf.float32)

    return Dataset.from_tensor_slices(sequences(rng, 2000)).map(mask).padded_batch(32)


@case
def packed_tokens(rng):
    return Dataset.from_tensor_slices(sequences(rng, 2000)).map(lambda x: x + 1).unbatch().batch(128).batch(8)


@case
def ragged_batches(rng):
    rows = Dataset.from_tensor_slices(sequences(rng, 4000)).map(lambda x: {"ids": x[:64], "size": tf.size(x)})
    return rows.shuffle(500, seed=1).ragged_batch(32)


# Tables of features


@case
def feature_layers(rng):
    columns = table(rng, 8000)
    made = {name: layers.Normalization(None, mean=1.0, variance=9.0) for name in columns if name[0] == "n"}
    for name in "s0", "s1":
        made[name] = layers.StringLookup(vocabulary=np.unique(columns[name]), output_mode="one_hot")
    made["s2"] = layers.Hashing(16, output_mode="one_hot")
    made["age"] = layers.Discretization([30, 50], output_mode="one_hot")

    def encode(row):
        parts = [tf.cast(layer(row[name][:, None]), tf.float32) for name, layer in made.items()]
        return tf.concat([tf.reshape(x, [64, -1]) for x in parts], -1)

    return Dataset.from_tensor_slices(columns).shuffle(8000, seed=1).batch(64).map(encode)


@case
def feature_space(rng):
    rows = Dataset.from_tensor_slices(table(rng, 2000))
    kinds = {"n0": "float_normalized", "n1": "float", "s0": "string_categorical", "age": "integer_categorical"}
    space = tf.keras.utils.FeatureSpace(kinds, crosses=[("s0", "age")])
    rows = rows.map(lambda row: {name: row[name] for name in kinds}).batch(32)
    space.adapt(rows)
    return rows.map(space, AUTOTUNE)


@case
def csv_lines(rng):
    Path("rows.csv").write_text("\n".join(",".join(map(str, row)) for row in zip(*table(rng, 4000).values())))

    def parse(line):
        fields = tf.io.decode_csv(line, [0.0] * 5 + [""] * 3 + [0])
        return (tf.stack(fields[:5]) - 2) / 3, tf.one_hot(fields[-1] // 10, 9)

    return tf.data.TextLineDataset("rows.csv").skip(1).map(parse).shuffle(1000, seed=1).batch(32)


@case
def split_numbers(rng):
    Path("numbers").write_text("\n".join(" ".join(map(str, row)) for row in rng.random((2000, 20)).round(4)))
    rows = tf.data.TextLineDataset("numbers").map(lambda line: tf.strings.to_number(tf.strings.split(line)))
    return rows.map(lambda row: (row[:-1], row[-1])).batch(32)


@case
def click_records(rng):
    made = (example(user=[b"u%d" % n], seen=rng.integers(0, 999, n % 20 + 1), x=rng.random(8)) for n in range(4000))
    features = {"user": tf.io.FixedLenFeature([], tf.string), "seen": tf.io.VarLenFeature(tf.int64)}
    features["x"] = tf.io.FixedLenFeature([8], tf.float32)

    def parse(record):
        row = tf.io.parse_single_example(record, features)
        return tf.strings.to_hash_bucket_fast(row["user"], 99), tf.sparse.to_dense(row["seen"]), tf.math.log1p(row["x"])

    return records("clicks", made).map(parse, AUTOTUNE).padded_batch(64)


@case
def token_records(rng):
    made = records("tokens", (example(ids=rng.integers(0, 999, n % 30 + 1)) for n in range(2000)))
    features = {"ids": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)}
    return made.map(lambda record: tf.io.parse_single_example(record, features)).padded_batch(32)


@case
def sparse_batches(rng):
    made = records("sparse", (example(seen=rng.integers(0, 999, n % 20 + 1)) for n in range(4000)))
    return made.map(lambda x: tf.io.parse_single_example(x, {"seen": tf.io.VarLenFeature(tf.int64)})).batch(64)


@case
def stored_tensors(rng):
    made = (example(x=[tf.io.serialize_tensor(rng.random((20, 8), np.float32)).numpy()]) for _ in range(2000))

    def parse(record):
        text = tf.io.parse_single_example(record, {"x": tf.io.FixedLenFeature([], tf.string)})["x"]
        return tf.ensure_shape(tf.io.parse_tensor(text, tf.float32), [20, 8])

    return records("tensors", made).map(parse, AUTOTUNE).batch(32)


@case
def balanced_classes(rng):
    rows = Dataset.from_tensor_slices((rng.random((6000, 8), np.float32), rng.integers(0, 3, 6000)))
    classes = [rows.filter(lambda x, y, kind=kind: y == kind).repeat() for kind in range(3)]
    return Dataset.sample_from_datasets(classes, seed=1).take(3000).batch(32)


@case
def paired_windows(rng):
    series = Dataset.from_tensor_slices((rng.random((1500, 4), np.float32), rng.random(1500, np.float32)))
    windows = series.window(24, 1, drop_remainder=True).flat_map(lambda x, y: Dataset.zip(x.batch(24), y.batch(24)))
    return windows.map(lambda x, y: (x - tf.reduce_mean(x, 0), y[-1])).batch(32)


@case
def interleaved_lines(rng):
    for n in range(20):
        Path(f"part{n}.txt").write_text("\n".join(sentences(rng, 200)))

    def labelled(path):
        return tf.data.TextLineDataset(path).skip(1).map(lambda line: (line, tf.strings.length(path)))

    return Dataset.list_files("part*.txt", seed=1).interleave(labelled, 4, 2, AUTOTUNE).batch(32)


@case
def nested_slices(rng):
    rows = Dataset.from_tensor_slices(rng.random((500, 8, 4), np.float32))
    return rows.interleave(lambda x: Dataset.from_tensor_slices(x).map(tf.square), 4).batch(32)


@case
def python_functions(rng):
    rows = Dataset.from_tensor_slices(sentences(rng, 500))
    return rows.map(lambda x: tf.py_function(lambda t: [[len(w) for w in t.numpy().split()]], [x], [tf.int32])[0])


# Images


@case
def standardised_images(rng):
    def augment(image, label):
        image = tf.image.random_crop(tf.pad(image, [[4, 4], [4, 4], [0, 0]], "REFLECT"), [32, 32, 3], seed=1)
        image = tf.image.random_brightness(tf.image.convert_image_dtype(image, tf.float32), 0.2, seed=2)
        image = tf.image.random_contrast(tf.image.random_flip_left_right(image, seed=3), 0.8, 1.2, seed=4)
        return tf.image.per_image_standardization(image), tf.one_hot(label, 10)

    return pictures(rng, 1000, 32).map(augment).batch(64)


@case
def colour_jitter(rng):
    def augment(pair, n):
        seed, image = tf.stack([n, n]), tf.cast(pair[0], tf.float32) / 255
        image = tf.image.stateless_random_saturation(tf.image.stateless_random_hue(image, 0.1, seed), 0.5, 1.5, seed)
        image = tf.image.rot90(image, tf.cast(n % 4, tf.int32))
        if tf.random.stateless_uniform([], seed) < 0.2:
            image = tf.image.grayscale_to_rgb(tf.image.rgb_to_grayscale(image))
        return tf.clip_by_value(image, 0, 1)

    return Dataset.zip(pictures(rng, 96, 160), Dataset.counter()).map(augment, AUTOTUNE).batch(32)


@case
def labelled_photos(rng):
    def load(path):
        label = tf.argmax(tf.strings.split(path, "/")[-2] == ["kind0", "kind1", "kind2"])
        return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), 3), [180, 180]) / 255, label

    return photo_files().map(load, AUTOTUNE).batch(24).prefetch(AUTOTUNE)


@case
def inception_crops(rng):
    def load(n, path):
        data, seed = tf.io.read_file(path), tf.stack([n, n])
        begin, size, _ = tf.image.stateless_sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(data), tf.zeros([1, 0, 4]), seed, use_image_if_no_bounding_boxes=True
        )
        image = tf.io.decode_and_crop_jpeg(data, tf.concat([begin[:2], size[:2]], 0), 3)
        image = tf.image.stateless_random_flip_left_right(tf.image.resize(image, [224, 224]), seed)
        return (image - [123.7, 116.3, 103.5]) / [58.4, 57.1, 57.4]

    return photo_files().enumerate().map(load, AUTOTUNE).batch(24).prefetch(AUTOTUNE)


@case
def letterboxes(rng):
    def load(path):
        return tf.image.resize_with_pad(tf.io.decode_jpeg(tf.io.read_file(path), 3), 256, 256)

    return photo_files().map(load, AUTOTUNE).batch(24)


@case
def central_crops(rng):
    def load(path):
        image = tf.image.central_crop(tf.io.decode_jpeg(tf.io.read_file(path), 3), 0.875)
        return tf.image.resize(image, [224, 224], "bicubic"), tf.image.resize(image, [128, 128], "nearest")

    return photo_files().map(load, AUTOTUNE).batch(24)


@case
def smoothed_photos(rng):
    def load(path):
        return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), 3), [128, 128], antialias=True)

    return photo_files().map(load, AUTOTUNE).batch(24)


@case
def image_records(rng):
    made = (example(image=[tf.io.encode_png(photograph(rng, 32, 32)).numpy()], label=[n % 9]) for n in range(600))
    features = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}

    def parse(record):
        row = tf.io.parse_single_example(record, features)
        return tf.cast(tf.io.decode_png(row["image"], 3), tf.float32) / 255, row["label"]

    return records("images", made).map(parse, AUTOTUNE).batch(32).prefetch(AUTOTUNE)


@case
def segmentation_pairs(rng):
    photo = Image.fromarray(photograph(rng, 300, 400))
    photo.save("photo.png")
    photo.quantize(21).save("mask.png")

    def load(photo, mask):
        pixels = tf.io.decode_image(tf.io.read_file(photo), 3, tf.float32, expand_animations=False)
        return tf.image.resize(pixels, [128, 128]), tf.io.decode_png(tf.io.read_file(mask), 3)[::2, ::2]

    return Dataset.from_tensors(("photo.png", "mask.png")).repeat(24).map(load, AUTOTUNE).batch(8)


@case
def augmenting_layers(rng):
    steps = [layers.RandomZoom(0.2, seed=1), layers.RandomTranslation(0.1, 0.1, seed=2)]
    steps += [layers.RandomContrast(0.2, seed=3), layers.RandomCrop(80, 80, seed=4), layers.Rescaling(1 / 255)]
    augment = tf.keras.Sequential(steps)
    return pictures(rng, 96, 96).batch(32).map(lambda x, y: (augment(x, training=True), y))


@case
def enlarged_digits(rng):
    digits = Dataset.from_tensor_slices(rng.integers(0, 255, (640, 28, 28, 1), np.uint8))
    return digits.map(lambda x: tf.image.grayscale_to_rgb(tf.image.resize(x, [96, 96])) / 127.5 - 1).batch(32)


@case
def mixed_up(rng):
    def mix(first, second):
        share = tf.random.uniform([tf.shape(first[0])[0], 1, 1, 1], seed=1)
        return tf.cast(first[0], tf.float32) * share + tf.cast(second[0], tf.float32) * (1 - share)

    images = pictures(rng, 2000, 32)
    return Dataset.zip(*[images.shuffle(1000, seed=seed).batch(64) for seed in (1, 2)]).map(mix)


# Sound


@functools.cache
def sound_files():
    rng = np.random.default_rng(0)
    for n in range(32):
        sound = rng.uniform(-0.5, 0.5, (16000 - 200 * (n % 5), 1)).astype(np.float32)
        tf.io.write_file(f"sounds/{n}.wav", tf.audio.encode_wav(sound, 16000))
    paths = Dataset.from_tensor_slices(sorted(map(str, Path("sounds").iterdir()))).repeat(4)
    return paths.map(lambda path: tf.squeeze(tf.audio.decode_wav(tf.io.read_file(path), 1)[0], -1), AUTOTUNE)


def log_mel(sound):
    power = tf.abs(tf.signal.stft(sound, 400, 160, 512)) ** 2
    return tf.math.log(tf.tensordot(power, tf.signal.linear_to_mel_weight_matrix(64, 257, 16000, 80, 7600), 1) + 1e-6)


@case
def spectrograms(rng):
    def spectrogram(sound):
        sound = tf.concat([sound, tf.zeros([16000] - tf.shape(sound))], 0)
        return tf.abs(tf.signal.stft(sound, 255, 128))[..., None]

    return sound_files().map(spectrogram, AUTOTUNE).batch(32)


@case
def cepstra(rng):
    return sound_files().map(lambda x: tf.signal.mfccs_from_log_mel_spectrograms(log_mel(x))[:, :13]).padded_batch(32)


@case
def mel_batches(rng):
    return Dataset.from_tensor_slices(rng.normal(size=(96, 32000)).astype(np.float32)).batch(32).map(log_mel)


@case
def eager_mel(rng):
    sounds = [tf.constant(rng.normal(size=size), tf.float32) for size in rng.integers(8000, 160_000, 12)]
    return lambda: [log_mel(sound) for sound in sounds]


@case
def filtered_sound(rng):
    sound, window = tf.constant(rng.normal(size=(4, 80_000)), tf.float32), tf.signal.inverse_stft_window_fn(256)

    @tf.function
    def filtered():
        spectrum = tf.signal.stft(sound, 1024, 256)
        size, phase = tf.abs(spectrum) ** 0.9, tf.math.angle(spectrum)
        changed = tf.cast(size, tf.complex64) * tf.exp(tf.complex(0.0, phase))
        return tf.signal.inverse_stft(changed, 1024, 256, window_fn=window)

    return filtered
