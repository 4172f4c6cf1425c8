"""Checks that what headrace saves opens in the reference and gives the same results, and the reverse.

    python conformance/interchange.py [CASE ...]

Each case has a function that writes files, and one that opens them and gives results. The reference reading
its own files sets the expected results.
"""

import contextlib
import pickle
import shutil
import sys
import tempfile
import traceback
from pathlib import Path

import common
import differ
import numpy as np
import old_graphs

WORDS = ["the mill", "race runs past the mill", "größe"]


def values(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def module(tf):
    class Model(tf.Module):
        def __init__(self):
            self.w, self.scale = tf.Variable(values(3, 3), name="w"), tf.constant(values(3))
            self.parts = {"a/b.c": [tf.Variable(["x", "größe"]), tf.Variable(7, trainable=False)]}
            Path("words.txt").write_text("mill\nrace\n")
            self.table = tf.lookup.StaticHashTable(
                tf.lookup.TextFileInitializer("words.txt", tf.string, -2, tf.int64, -1), -1
            )
            self.counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)

        @tf.function
        def __call__(self, x, twice=False):
            for _ in tf.range(3):
                x = tf.tanh(x @ self.w)
            x = x @ self.w if tf.reduce_sum(x) > 0 else x * self.scale
            return {"y": x + x if twice else x}

        @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
        def find(self, words):
            self.parts["a/b.c"][1].assign_add(1)
            return self.table.lookup(words), self.counts.lookup(words), self.parts["a/b.c"][1] * 2

        @tf.function(input_signature=[tf.RaggedTensorSpec([None, None], tf.int32), tf.SparseTensorSpec([None])])
        def composites(self, ragged, sparse):
            return ragged.with_values(ragged.values + 1), tf.sparse.to_dense(sparse), None

        @tf.function(input_signature=[tf.TensorSpec([None, 3])])
        def surrogate(self, x):
            @tf.custom_gradient
            def rounded(y):
                slope = tf.cos(y)
                return tf.round(y), lambda dy: dy * slope * self.scale + x

            return rounded(x @ self.w)

        @tf.function(input_signature=[tf.TensorSpec([], tf.int32)])
        def noise(self, n):
            return tf.random.uniform([n], seed=3) if n > 1 else tf.random.normal([n])

    return Model()


def write_module(tf):
    model = module(tf)
    model.counts.insert(["race"], tf.constant([5], tf.int64))
    for twice in (False, True):
        model.__call__.get_concrete_function(tf.TensorSpec([None, 3]), twice)
    serve = model.__call__.get_concrete_function(tf.TensorSpec([None, 3]))
    tf.saved_model.save(model, "model", {"serving_default": serve, "find": model.find})
    Path("words.txt").unlink()


def read_module(tf):
    tf.saved_model.save(first := tf.saved_model.load("model"), "again", dict(first.signatures))
    results = []
    for model in first, tf.saved_model.load("again"):
        x, words = tf.constant(values(2, 3)), tf.constant(["race", "mill", "pond"])
        with tf.GradientTape() as tape:
            y = model(x, twice=True)["y"] + model.surrogate(x)
        ragged, dense, _ = model.composites(tf.ragged.constant([[1], [2, 3]]), tf.SparseTensor([[1]], [2.0], [3]))
        results += [y, tape.gradient(y, model.w), model.find(words), ragged.to_list(), dense, model.noise(4).shape[0]]
        results += [model.signatures["find"](words=words), model.signatures["serving_default"](x)]
        results += [model.parts["a/b.c"][0].numpy().tolist(), model.w.name]
    return results


def write_session(tf):
    write_module(tf)


def read_session(tf):
    """As TensorFlow Serving would, in the reference."""
    inputs = {"find": ("words", ["race", "pond"]), "serving_default": ("x", values(2, 3))}
    if "__headrace__" in vars(tf):
        model = tf.saved_model.load("model")
        return [model.signatures[key](tf.constant(value)) for key, (_, value) in inputs.items()]
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], "model").signature_def
        return [
            session.run(
                {name: info.name for name, info in signatures[key].outputs.items()},
                {signatures[key].inputs[argument].name: value},
            )
            for key, (argument, value) in inputs.items()
        ]


def composite_results(tf, lengths, x):
    ids = tf.range(tf.size(x)) % 3
    ragged, counts = (tf.RaggedTensor.from_row_lengths(each, lengths) for each in (x, ids))
    nested = tf.RaggedTensor.from_value_rowids(ragged, tf.constant([0, 2, 2], tf.int64))
    sparse, dense = ragged.to_sparse(), ragged.to_tensor()
    sparse = tf.SparseTensor(sparse.indices, sparse.values, [3, 3])
    others = [tf.sparse.add(sparse, tf.sparse.transpose(sparse)), tf.sparse.concat(1, [sparse, sparse])]
    others += [tf.sparse.slice(sparse, [1, 0], [2, 2]), tf.sparse.softmax(sparse), sparse * dense, sparse / (dense + 9)]
    return [
        *map(tf.sparse.to_dense, others),
        *(ragged.to_tensor(7.0, shape=shape) for shape in ([None, 2], tf.stack([lengths[2], 4]))),
        nested.to_tensor(),
        tf.RaggedTensor.from_row_lengths(
            tf.RaggedTensor.from_value_rowids(x, ragged.value_rowids()), [1, 2]
        ).to_tensor(),
        tf.gather(ragged, [2, 0]).to_tensor(),
        tf.sparse.add(sparse, dense),
        tf.sparse.reduce_sum(sparse, 1, True),
        tf.sparse.reduce_max(sparse, 0),
        tf.sparse.segment_mean(dense, [0, 2, 1], [0, 0, 2]),
        tf.sparse.segment_sqrt_n(dense, [0, 2], [1, 1], 3),
        tf.math.bincount(counts, axis=-1, minlength=3, binary_output=True),
        tf.math.bincount(counts.to_sparse(), ragged.to_sparse(), axis=-1),
        tf.matmul(tf.cast(dense[None] * 9, tf.int8), tf.cast(dense[None] * 9, tf.int8), output_type=tf.int32),
        tf.TensorArray(tf.float32, 5).unstack(x).gather([3, 1]),
    ]


def older_results(tf, x, variable):
    """Ops that only the reference has under these names."""
    ops, square, boxes = tf.raw_ops, x[:, None] * x, [[0, 0, 1, 1], [0, 0, 1, 1.1], [2, 2, 3, 3]]
    example = tf.train.Example(features={"feature": {"a": {"int64_list": {"value": [4, 5]}}}}).SerializeToString()
    layout = {"sparse_keys": ["a"], "dense_keys": ["b"], "sparse_types": [tf.int64], "dense_shapes": [[]]}
    return [
        ops.ParseExample(serialized=[example], names=[], dense_defaults=[x[0]], **layout),
        ops.ParseSingleExample(serialized=example, num_sparse=1, dense_defaults=[x[0]], **layout),
        ops.BiasAddV1(value=square, bias=x),
        ops.BatchMatMul(x=square[None, :2], y=square[None], adj_y=True),
        ops.InTopK(predictions=square, targets=tf.range(5), k=2),
        ops.NonMaxSuppressionV2(boxes=boxes, scores=x[:3], max_output_size=3, iou_threshold=0.5),
        ops.Empty(shape=[2], dtype=tf.float32, init=True),
        variable.gather_nd([[1]]),
    ]


def write_composite(tf):
    model = tf.Module()
    specs = tf.TensorSpec([None], tf.int64), tf.TensorSpec([None])
    model.call = tf.function(lambda *args: composite_results(tf, *args), input_signature=specs)
    tf.saved_model.save(model, "model", {})


def read_composite(tf):
    return tf.saved_model.load("model").call([2, 0, 3], values(5))


def write_older(tf):
    model = tf.Module()
    model.v = tf.Variable([1.0, 2.0])
    model.call = tf.function(lambda x: tf.nest.flatten(older_results(tf, x, model.v)))
    model.call.get_concrete_function(tf.TensorSpec([5]))
    tf.saved_model.save(model, "model", {})


def read_older(tf):
    model = tf.saved_model.load("model")  # the reference frees its variables with it
    return model.call(values(5))


def network(tf, kind):
    layers = tf.keras.layers
    x = tf.keras.Input((), dtype="string") if kind == "text" else tf.keras.Input((6, 4))
    stack = {
        "dense": lambda: [layers.Dense(5, "silu"), layers.Dropout(0.5)],
        "convolution": lambda: [layers.Conv1D(5, 3), layers.BatchNormalization(), layers.MaxPooling1D()],
        "recurrent": lambda: [layers.Bidirectional(layers.LSTM(3, return_sequences=True)), layers.GRU(3)],
        "attention": lambda: [lambda y: layers.MultiHeadAttention(2, 3)(y, y), layers.LayerNormalization()],
        "text": lambda: [
            layers.TextVectorization(vocabulary=["mill", "the", "race"], output_sequence_length=4),
            layers.Embedding(5, 3),
        ],
    }[kind]()
    y = x
    for layer in [*stack, layers.Flatten(), layers.Dense(2)]:
        y = layer(y)
    model = tf.keras.Model(x, y)
    for variable in model.trainable_variables:
        variable.assign(values(*variable.shape) / 2)
    return model


def write_keras(tf, kind):
    network(tf, kind).export("model", verbose=False)


def read_keras(tf, kind):
    model, x = tf.saved_model.load("model"), tf.constant(WORDS if kind == "text" else values(3, 6, 4))
    with tf.GradientTape() as tape:
        y = model.serve(x)
        loss = tf.reduce_sum(y * y)
    gradients = tf.concat([tf.reshape(each, [-1]) for each in tape.gradient(loss, list(model.trainable_variables))], 0)
    layer = tf.keras.layers.TFSMLayer("model")
    return y, gradients, model.signatures["serving_default"](x), layer(x), len(layer.weights)


def _training(tf):
    model = network(tf, "convolution")
    model.compile("adam", "mse")
    return model, tf.train.CheckpointManager(tf.train.Checkpoint(model=model, module=module(tf)), "steps", 2)


def write_training(tf):
    model, manager = _training(tf)
    manager.checkpoint.module.counts.insert(["race"], tf.constant([5], tf.int64))
    for _ in range(3):
        model.train_on_batch(values(3, 6, 4), values(3, 2))
        manager.save()


def read_training(tf):
    """The optimizer is not built yet, so its state is restored later."""
    model, manager = _training(tf)
    manager.checkpoint.restore(manager.latest_checkpoint).expect_partial()
    losses = [model.train_on_batch(values(3, 6, 4), values(3, 2)) for _ in range(3)]
    count = manager.checkpoint.module.counts.lookup(tf.constant(["race"]))
    return losses, count, manager.save(), manager.checkpoints, tf.train.list_variables("steps")


def write_tensors(tf):
    whole = [tf.cast(values(2, 3) * 9, name) for name in ("float16", "bfloat16", "int8", "bool", "complex128")]
    whole += [tf.constant([b"", b"x" * 300]), tf.zeros([0, 2]), *map(tf.constant, range(600))]
    names, parts = [f"t{n}" for n in range(len(whole))], ["300 2 0,100:-", "300 2 100,200:-"]
    tensors = [*whole, values(100, 2), values(200, 2)]
    tf.raw_ops.SaveV2(
        prefix="bundle",
        tensor_names=[*names, "cut", "cut"],
        shape_and_slices=[""] * len(whole) + parts,
        tensors=tensors,
    )


def read_tensors(tf):
    reader = tf.train.load_checkpoint("bundle")
    return {name: repr(reader.get_tensor(name)) for name in reader.get_variable_to_shape_map()}


def write_pipelines(tf):
    Dataset, root = tf.data.Dataset, tf.Module()
    root.w = tf.Variable(2.0)

    def loop(x):
        total, kept = 0.0, Dataset.from_tensor_slices(x).map(lambda v: v * root.w).filter(lambda v: v > 0)
        for batch, n in Dataset.zip(kept.batch(2), Dataset.range(9).repeat().skip(1).take(5)).prefetch(1):
            total += tf.reduce_sum(batch) * tf.cast(n, tf.float32)
        return total

    def third(x):
        shifted = Dataset.from_tensor_slices(x).map(lambda v: v + 1, num_parallel_calls=2)
        elements = iter(shifted.flat_map(lambda v: Dataset.from_tensors(v).repeat(2)))
        return [next(elements) for _ in range(3)][-1]

    def total(x):
        rows = Dataset.from_tensor_slices(x)
        return rows.shuffle(3).reduce(0.0, tf.add), rows.batch(99).get_single_element()

    root.functions = [tf.function(f, input_signature=[tf.TensorSpec([None])]) for f in (loop, third, total)]
    tf.saved_model.save(root, "model")


def read_pipelines(tf):
    model = tf.saved_model.load("model")
    return [function(values(7)) for function in model.functions]


CASES = {
    name: (name, ()) for name in ("pipelines", "tensors", "training", "module", "session", "composite", "older")
} | {kind: ("keras", (kind,)) for kind in ("dense", "convolution", "recurrent", "attention", "text")}
CASES |= {f"old_{name}": ("old_graph", (name,)) for name in old_graphs.GRAPHS}
write_old_graph, read_old_graph = old_graphs.write, old_graphs.read


def work(step, folder, names):
    """Runs one step of each case in this process, and leaves the results in a file."""
    import tensorflow as tf

    results = {}
    for name in names:
        (place := Path(folder, name)).mkdir(parents=True, exist_ok=True)
        function, args = CASES[name]
        with contextlib.chdir(place):
            try:
                results[name] = differ.plain(globals()[f"{step}_{function}"](tf, *args))
            except Exception:
                results[name] = RuntimeError(traceback.format_exc(-2)[-900:])
    Path(folder, "results").write_bytes(pickle.dumps(results))


def main(names):
    pythons = {"reference": common.reference_python(), "headrace": sys.executable}
    with tempfile.TemporaryDirectory() as top:

        def run(side, step, folder):
            common.run(pythons[side], __file__, f"--{step}", folder, *names, timeout=600).check_returncode()
            return pickle.loads(Path(folder, "results").read_bytes())

        results = {}
        for writer in pythons:
            written = run(writer, "write", f"{top}/{writer}")
            for reader in pythons:
                copy = shutil.copytree(f"{top}/{writer}", f"{top}/{writer}-{reader}")
                read = run(reader, "read", copy)
                results[writer, reader] = {name: written[name] or read[name] for name in names}
    expected, failures = results.pop(("reference", "reference")), 0
    for (writer, reader), found in results.items():
        for name in [name for name in names if (name, writer) != ("older", "headrace")]:
            errors = [each for each in (expected[name], found[name]) if isinstance(each, Exception)]
            problem = errors[0] if errors else differ.difference(found[name], expected[name], 1e-4)
            failures += problem is not None
            print(f"{name:18} {writer:>9} -> {reader:10} {problem or 'agrees'}")
    return failures


if __name__ == "__main__":
    if sys.argv[1:2] in (["--write"], ["--read"]):
        work(sys.argv[1][2:], sys.argv[2], sys.argv[3:])
    else:
        sys.exit(main(sys.argv[1:] or list(CASES)))
