"""Times the C API beside Google's library, and one model beside the same call from Python. Figures are microseconds."""

import os
import pathlib
import sys
import tempfile
import timeit

HERE = pathlib.Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "conformance"))
WIDTH = 512


def save_model(folder: pathlib.Path) -> float:
    """Writes three dense layers, and gives the time of their call from Python."""
    from headrace import tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    model = tf.Module()
    model.weights = [tf.Variable(tf.random.normal([WIDTH, WIDTH], seed=layer)) for layer in range(3)]

    @tf.function(input_signature=[tf.TensorSpec([None, WIDTH])])
    def serve(x):
        for weights in model.weights:
            x = tf.nn.relu(x @ weights)
        return x

    tf.saved_model.save(model, folder, serve)
    x = tf.zeros([64, WIDTH])
    return 1e5 * min(timeit.repeat(lambda: serve(x), number=10, repeat=40))


def main() -> None:
    import importlib.util

    import common

    spec = importlib.util.spec_from_file_location("compared", HERE.parent / "conformance/capi.py")
    spec.loader.exec_module(compared := importlib.util.module_from_spec(spec))
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    with tempfile.TemporaryDirectory() as temporary:
        folder = pathlib.Path(temporary)
        from_python = save_model(folder / "model")
        arguments = folder / "model", "serving_default_x", "StatefulPartitionedCall", str(WIDTH)
        reference, ours = (
            side.run(side.compile(HERE / "capi_speed.c", "-O2"), *arguments, prefix=common.offline()).splitlines()
            for side in compared.toolchains(folder).values()
        )
    print(f"{'':40}{'reference':>12}{'headrace':>12}")
    for theirs, own in zip(reference, ours, strict=True):
        print("{:40}{:>12}{:>12}".format(*theirs.split("\t"), own.split("\t")[1]))
    print(f"{'The dense model from Python':52}{from_python:12.2f}")


if __name__ == "__main__":
    main()
