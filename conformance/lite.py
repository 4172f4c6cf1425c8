"""Checks `.tflite` files in both directions: each side converts Keras models, and both run every file.

    python conformance/lite.py [MODEL ...] [--fashion-mnist]

A line gives each interpreter's largest difference from Keras, and then from the other, over the largest output.
"""

import argparse
import contextlib
import io
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import common
import numpy as np

# How far from Keras the outputs of each mode may be.
MODES = {"float32": 1e-4, "float16": 5e-3, "dynamic": 0.05, "int8": 0.1, "int16x8": 0.05}
MODELS = "dense", "convolutional", "depthwise", "transposed", "recurrent", "attention"
# Its converter crashes on these, refuses them, or loses the attention scores beside their mask.
BEYOND_THE_REFERENCE = {(name, mode) for name in ("recurrent", "attention") for mode in ("int8", "int16x8")}
BEYOND_THE_REFERENCE |= {("transposed", "int16x8")}


def build(name):
    import keras
    from keras import layers

    def attention():
        tokens = keras.Input((10,), dtype="int32")
        x = layers.Embedding(50, 32)(tokens)
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 8)(x, x, use_causal_mask=True))
        return keras.Model(tokens, layers.GlobalAveragePooling1D()(layers.Dense(64, "gelu")(x)))

    image, norm = keras.Input((16, 16, 3)), layers.BatchNormalization
    stacks = {
        "dense": lambda: [keras.Input((40,)), layers.Dense(64, "relu"), norm(), layers.Dense(5, "softmax")],
        "convolutional": lambda: [
            image,
            layers.Conv2D(32, 3),
            norm(),
            layers.ReLU(),
            layers.MaxPool2D(),
            layers.Flatten(),
            layers.Dense(5),
        ],
        "depthwise": lambda: [
            image,
            layers.Conv2D(128, 1),
            layers.DepthwiseConv2D(3, 2, "same"),
            norm(),
            layers.ReLU(6.0),
            layers.Conv2D(16, 1),
        ],
        "transposed": lambda: [image, layers.Conv2DTranspose(48, 3, 2, activation="swish"), layers.AveragePooling2D(2)],
        "recurrent": lambda: [
            keras.Input((7, 8), 1),
            layers.Bidirectional(layers.LSTM(32, return_sequences=True)),
            layers.GRU(16),
        ],
    }
    keras.utils.set_random_seed(0)
    return attention() if name == "attention" else keras.Sequential(stacks[name]())


def converted(model, mode, samples):
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [] if mode == "float32" else [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_types = [tf.float16] * (mode == "float16")
    if mode.startswith("int"):
        converter.representative_dataset = lambda: ([x] for x in samples)
    if mode == "int16x8":
        wide = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [wide, tf.lite.OpsSet.TFLITE_BUILTINS]
    with contextlib.redirect_stdout(io.StringIO()):
        return converter.convert()


def convert_all(folder, side, *names):
    rng = np.random.default_rng(0)
    for name in names:
        model = build(name)
        shape, dtype = (1, *model.input_shape[1:]), model.inputs[0].dtype
        samples = [(rng.random(shape) * (50 if dtype == "int32" else 1)).astype(dtype) for _ in range(8)]
        for mode in MODES:
            if side == "headrace" or (name, mode) not in BEYOND_THE_REFERENCE:
                case = converted(model, mode, samples), samples[0], np.asarray(model(samples[0]))
                Path(folder, f"{side} {name} {mode}.case").write_bytes(pickle.dumps(case))


def outputs(data, x):
    import tensorflow as tf

    runner = tf.lite.Interpreter(model_content=data).get_signature_runner()
    return runner(**dict.fromkeys(runner.get_input_details(), x))["output_0"]


def run_all(folder, side):
    for path in Path(folder).glob("*.case"):
        np.save(path.with_suffix(f".{side}.npy"), outputs(*pickle.loads(path.read_bytes())[:2]))


def train_on_fashion(folder):
    sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
    import keras
    from fashion_mnist import read_split
    from keras import layers

    (images, labels), (test_images, test_labels) = map(read_split, ("train", "t10k"))
    images, test_images = (np.float32(each[..., None]) / 255 for each in (images, test_images))
    keras.utils.set_random_seed(0)
    stack = [layers.Conv2D(16, 3), layers.BatchNormalization(), layers.ReLU(), layers.MaxPool2D(), layers.Flatten()]
    model = keras.Sequential([keras.Input((28, 28, 1)), *stack, layers.Dense(64, "relu"), layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(images, labels, 64, verbose=0)
    files = {mode: converted(model, mode, images[:200, None]) for mode in ("float32", "int8")}
    Path(folder, "fashion").write_bytes(pickle.dumps((files, test_images, test_labels)))


def score_on_fashion(folder):
    files, images, labels = pickle.loads(Path(folder, "fashion").read_bytes())
    scores = {mode: np.mean(outputs(data, images).argmax(1) == labels) for mode, data in files.items()}
    print("Fashion-MNIST in the reference's interpreter:", *[f"{mode} {score:.2%}" for mode, score in scores.items()])
    sys.exit(int(scores["int8"] < scores["float32"] - 0.01))


def on(side, function, *arguments):
    python = sys.executable if side == "headrace" else common.reference_python()
    code = f"import sys, lite; lite.{function.__name__}(*sys.argv[1:])"
    command = [*common.offline(), python, "-c", code, *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parent, stderr=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"{function.__name__} failed on {side}:\n{done.stderr[-2000:]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--fashion-mnist", action="store_true", help="needs Debian's dataset-fashion-mnist")
    args, sides, verdicts = parser.parse_args(), ("headrace", "reference"), []
    with tempfile.TemporaryDirectory() as folder:
        for side in sides:
            on(side, convert_all, folder, side, *args.models)
        for side in sides:
            on(side, run_all, folder, side)
        for path in sorted(Path(folder).glob("*.case")):
            want = pickle.loads(path.read_bytes())[2]
            ours, theirs = (np.load(path.with_suffix(f".{side}.npy")) for side in sides)
            gaps = [np.abs(a - b).max() / np.abs(want).max() for a, b in ((ours, want), (theirs, want), (ours, theirs))]
            verdicts.append(max(gaps) < MODES[path.stem.split()[-1]])
            print("ok  " if verdicts[-1] else "FAIL", f"{path.stem:34}", *[f"{gap:8.1e}" for gap in gaps], flush=True)
        print(f"{sum(verdicts)} of {len(verdicts)} files agree", flush=True)
        if args.fashion_mnist:
            on("headrace", train_on_fashion, folder)
            on("reference", score_on_fashion, folder)
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
