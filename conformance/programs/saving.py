"""Checkpoints, SavedModels and GraphDefs within one program. interchange.py takes files between the two sides."""

import os
import threading

import numpy as np
import tensorflow as tf
from helpers import failure


def assertions(status):
    return [
        failure(check)
        for check in (status.assert_consumed, status.assert_existing_objects_matched, status.assert_nontrivial_match)
    ]


def program_checkpoint_statuses():
    path = tf.train.Checkpoint(a=tf.Variable(1.0), b=[tf.Variable([2, 3])]).save("here/first")
    variable = lambda *args: tf.Variable(*args or [0.0])  # noqa: E731
    candidates = {
        "same": {"a": variable(), "b": [variable([0, 0])]},
        "fewer": {"a": variable()},
        "more": {"a": variable(), "b": [variable([0, 0])], "c": variable()},
    }
    out = {name: assertions(tf.train.Checkpoint(**parts).restore(path)) for name, parts in candidates.items()}
    out["other"] = assertions(tf.train.Checkpoint(z=variable()).read(path))
    out["none"] = assertions(tf.train.Checkpoint(a=variable()).restore(None))
    out["shape"] = failure(tf.train.Checkpoint(a=variable([1.0, 2.0])).restore, path)
    out["dtype"] = failure(tf.train.Checkpoint(a=variable(1)).restore, path)
    out["missing"] = failure(tf.train.Checkpoint(a=variable()).restore, "here/second")
    out["untrackable"] = failure(lambda: tf.train.Checkpoint(a=3))
    view = tf.train.CheckpointView(path)
    return out, path, tf.train.list_variables("here"), view.descendants(), view.children(0)


def program_checkpoint_restores_later():
    old = tf.Module()
    old.inner, old.listed, old.named = tf.Module(), [tf.Variable(1.0), tf.Variable(2.0)], {"k": tf.Variable(3.0)}
    old.inner.v = tf.Variable(4.0)
    path = tf.train.Checkpoint(old).save("root")
    new = tf.Module()
    new.listed, new.named = [], {}
    status = tf.train.Checkpoint(new).restore(path)
    seen = []
    for _ in range(2):
        new.listed.append(tf.Variable(0.0))
        seen.append(new.listed[-1].numpy())
    new.named["k"] = tf.Variable(0.0)
    seen.append(new.named["k"].numpy())
    new.inner = tf.Module()
    before = assertions(status)
    new.inner.v = tf.Variable(0.0)
    return seen, new.inner.v.numpy(), before, assertions(status), tf.train.list_variables(path)


def program_checkpoint_manager():
    step = tf.Variable(0)
    checkpoint = tf.train.Checkpoint(step=step)
    options = {"step_counter": step, "checkpoint_interval": 2, "checkpoint_name": "at"}
    manager = tf.train.CheckpointManager(checkpoint, "steps", 2, init_fn=lambda: step.assign(10), **options)
    saved = [manager.restore_or_initialize()]
    for _ in range(6):
        step.assign_add(1)
        saved.append(manager.save(checkpoint_number=step))
    again = tf.train.CheckpointManager(checkpoint, "steps", 2, **options)
    restored = again.restore_or_initialize()
    waited = list(tf.train.checkpoints_iterator("steps", timeout=0))
    return saved, restored, step.numpy(), again.checkpoints, sorted(os.listdir("steps")), waited


def program_checkpoint_ops_and_python_state():
    class Note(tf.train.experimental.PythonState):
        text = ""

        def serialize(self):
            return self.text

        def deserialize(self, string_value):
            self.text = string_value

    first, second, v = Note(), Note(), tf.Variable([[1, 2], [3, 4], [5, 6]], name="v")
    first.text = "größe"
    tf.train.Checkpoint(note=second).read(tf.train.Checkpoint(note=first).write("note"))
    tf.function(lambda: tf.train.Checkpoint(v=v).write("traced"))()
    tf.raw_ops.SaveV2(prefix="named", tensor_names=["v"], shape_and_slices=[""], tensors=[v * 2])
    part = tf.raw_ops.RestoreV2(prefix="named", tensor_names=["v"], shape_and_slices=["3 2 1,2:-"], dtypes=[tf.int32])
    tf.train.Checkpoint(any_name=v).restore("named")
    traced = tf.train.load_variable("traced", "v/.ATTRIBUTES/VARIABLE_VALUE")
    return second.text, part, v.numpy(), traced, tf.train.load_checkpoint("named").debug_string()


def program_saved_model_functions():
    class Model(tf.Module):
        def __init__(self):
            self.v = tf.Variable([1.0, 2.0])

        @tf.function
        def scaled(self, x, power=1, *, shift=None):
            return (x * self.v) ** power + (0 if shift is None else shift["by"])

        @tf.function(input_signature=[tf.TensorSpec([None], name="amounts")])
        def add(self, x):
            return self.v.assign_add(x), tf.size(x)

    model, ones = Model(), tf.ones(2)
    model.scaled.get_concrete_function(ones)
    model.scaled.get_concrete_function(ones, 2, shift={"by": ones})
    scale = tf.function(lambda x: x * model.v[0])
    tf.saved_model.save(model, "model", {"serving_default": model.add, "scale": scale.get_concrete_function(ones)})
    loaded = tf.saved_model.load("model")
    serve = loaded.signatures["serving_default"]
    out = [loaded.signatures["scale"](tf.ones(5))]
    out += [serve(amounts=ones), serve(ones), loaded.add([1.0, 1.0]), loaded.scaled(ones), loaded.scaled([2.0, 3.0])]
    out += [
        tf.function(lambda x: loaded.scaled(x, power=2, shift={"by": x}))(ones),
        repr(sorted(serve.structured_outputs.items())),
    ]
    out += [failure(loaded.scaled, ones, 3), failure(loaded.add, tf.ones([2, 2])), failure(serve)]
    out += [failure(tf.saved_model.load, "absent"), failure(tf.saved_model.load, "model", ["gpu"])]
    tf.train.Checkpoint(model).restore("model")
    return out, model.v.numpy(), failure(tf.saved_model.save, 3, "three")


program_saved_model_functions.about_tracing = True


def program_graph_def_round_trip():
    def compute(x):
        for _ in tf.range(3):
            x = tf.squeeze(x[None] * 2, [0]) if tf.reduce_sum(x) < 10 else x - 1
        return tf.identity(x, "y")

    graph_def = tf.function(compute).get_concrete_function(tf.TensorSpec([None])).graph.as_graph_def()
    with open(tf.io.write_graph(graph_def, "graphs", "g.pb", as_text=False), "rb") as file:
        read = tf.compat.v1.GraphDef.FromString(file.read())
    x = tf.constant([1.0, 2.0])
    mapped = tf.function(lambda x: tf.import_graph_def(read, {"x:0": x}, ["y:0"]))(x)
    wrapped = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(read, name=""), [])
    return mapped, wrapped.prune("x:0", "y:0")(x * 3)


program_graph_def_round_trip.about_tracing = True


def program_tensor_protos():
    cases = [(1.5,), ([1, 2],), ([True, False],), (["a", "b"],), ([1j, 2],), (1.5, tf.float16), ([1.0, 2], tf.bfloat16)]
    cases += [(3, tf.uint8, [2, 2]), ([],), ([1, 2], None, [3]), (np.uint64(2**63),)]
    protos = [tf.make_tensor_proto(*case) for case in cases]
    return [(proto.SerializeToString().hex(), repr(tf.make_ndarray(proto))) for proto in protos]


def program_moving_average():
    v, step = tf.Variable([1.0, 2.0], name="v"), tf.Variable(0)
    averages = [tf.train.ExponentialMovingAverage(0.9), tf.train.ExponentialMovingAverage(0.9, step)]

    @tf.function
    def train():
        v.assign(v * 2)
        step.assign_add(1)
        for average in averages:
            average.apply([v])

    for average in averages:
        average.apply([v])
    for _ in range(3):
        train()
    return [average.average(v).numpy() for average in averages], averages[0].average(step)


def program_coordinator():
    def run(error):
        coordinator = tf.train.Coordinator()

        def fail():
            with coordinator.stop_on_exception():
                raise error

        threads = [threading.Thread(target=target) for target in (coordinator.wait_for_stop, fail)]
        for thread in threads:
            thread.start()
        return failure(coordinator.join, threads), coordinator.should_stop(), coordinator.joined

    return run(KeyError()), run(tf.errors.OutOfRangeError(None, None, "end"))
