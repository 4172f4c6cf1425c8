"""Graphs, sessions and their files. Programs for differ.py."""

import glob
import os

import numpy as np


def kind_of_error(function):
    try:
        function()
    except Exception as error:
        return type(error).__name__
    return None


def in_session(program):
    """Calls it with tf.compat.v1 and the session of a new graph."""

    def run():
        import tensorflow.compat.v1 as tf

        with tf.Graph().as_default(), tf.Session() as session:
            return program(tf, session)

    run.about_tracing = True
    return run


@in_session
def program_graph_members(tf, session):
    graph, x = session.graph, tf.placeholder(tf.float32, [2], "x")
    with graph.device("/job:a"), graph.device("/cpu:0"):
        placed = tf.identity(x, "placed")
        with graph.device(None):
            free = tf.identity(x)
    with graph.device(lambda op: f"/task:{len(op.name)}"):
        chosen = tf.identity(x, "abc")
    with graph.colocate_with(placed.op):
        beside = tf.identity(x)
    kind = {"T": tf.AttrValue(type=tf.float32.as_datatype_enum)}
    made = graph.create_op("Mul", [x, x], [tf.float32], name="made", attrs=kind)
    graph.prevent_feeding(made.outputs[0])
    out = {
        "devices": [placed.device, free.device, chosen.device, beside.device, beside.op.colocation_groups()],
        "made": [made.name, made.type, list(made.node_def.input), made.node_def.attr["T"].type],
        "names": [graph.unique_name("x", mark_as_used=False), graph.unique_name("x"), graph.unique_name("x")],
        "definition": [arg.name for arg in graph.op_def_for_type("Mul").input_arg],
        "feedable": [graph.is_feedable(x), graph.is_feedable(made.outputs[0])],
        "compared": [x == x, x == placed, x in [placed, x]],
        "lookups": [kind_of_error(lambda name=name: graph.get_tensor_by_name(name)) for name in ("x", "x:1", "y:0")],
        "no such device": kind_of_error(lambda: run_on(tf, "/gpu:7", soft=False)),
        "soft placement": run_on(tf, "/gpu:7", soft=True),
    }
    graph.finalize()
    return out | {"finalized": kind_of_error(lambda: x + 1)}


def run_on(tf, device, soft):
    with tf.Graph().as_default(), tf.device(device):
        return tf.Session(config=tf.ConfigProto(allow_soft_placement=soft)).run(tf.constant(1.0) + 1)


@in_session
def program_gradient_override(tf, session):
    name = f"Doubled{os.urandom(4).hex()}"
    tf.RegisterGradient(name)(lambda op, dy: 2 * dy * op.inputs[0])
    x = tf.constant([-1.5, 2.25])
    with session.graph.gradient_override_map({"Round": "Identity", "Relu": name}):
        ys = tf.round(x), tf.nn.relu(x)
    return session.run([tf.gradients(y, x) for y in (*ys, tf.nn.relu(x))])


@in_session
def program_session_runs(tf, session):
    a, b = tf.placeholder(tf.float32, []), tf.placeholder_with_default(3.0, [])
    count = tf.Variable(0.0)
    first = a + tf.assign_add(count, 1.0)
    second, scaled = first * b, count * 2
    session.run(count.initializer)
    handle = session.partial_run_setup([first, second], [a, b])
    out = {"partial": [session.partial_run(handle, first, {a: 1}), session.partial_run(handle, second, {b: 5})]}
    out["count"] = session.run(count)
    out["callable"] = session.make_callable([second], [a])(2.0)
    out["default's gradient"] = session.run(tf.gradients(second, b), {a: 1})
    metadata = tf.RunMetadata()
    out["traced"] = session.run(scaled, options=tf.RunOptions(trace_level=3), run_metadata=metadata)
    out["has times"] = bool(metadata.step_stats.dev_stats)
    out["devices"] = [device.name for device in session.list_devices()]
    out["bad key"] = kind_of_error(lambda: session.run(b, {"nothing:0": 1}))
    kept = session.run(tf.get_session_handle(tf.constant([1.0, 2.0])))
    holder, tensor = tf.get_session_tensor(kept.handle, tf.float32)
    out["kept"] = [kept.eval(), session.run(tensor * 2, {holder: kept.handle})]
    holder, deleter = tf.delete_session_tensor(kept.handle)
    session.run(deleter, {holder: kept.handle})
    out["sparse"] = tf.SparseTensor([[1]], [b], [3]).eval().values
    return out


@in_session
def program_imports(tf, session):
    with tf.Graph().as_default() as graph:
        x = tf.placeholder(tf.float32, [None], "x")
        hidden = tf.identity(tf.check_numerics(tf.square(x, "square"), "bad"), "hidden")
        tf.negative(hidden, "y"), tf.sin(x, "other")
    graph_def, source = graph.as_graph_def(), tf.constant([1.0, 2.0])
    found = [tf.import_graph_def(graph_def, {"x:0": source * n}, ["y:0", "square"]) for n in (1, 2)]
    chain = ("a", "Const", []), ("b", "Identity", ["a"]), ("c", "CheckNumerics", ["a"]), ("d", "Neg", ["b", "^c"])
    plain = tf.GraphDef(node=[{"name": name, "op": op, "input": inputs} for name, op, inputs in chain])
    cut = tf.graph_util.extract_sub_graph(graph_def, ["y"])
    return {
        "names": [[element.name for element in each] for each in found],
        "values": session.run([each[0] for each in found]),
        "gradient": session.run(tf.gradients(found[1][0], source)),
        "cut": [node.name for node in cut.node],
        "spliced": [[n.name, *n.input] for n in tf.graph_util.remove_training_nodes(plain).node],
        "errors": [
            kind_of_error(lambda: tf.import_graph_def(graph_def, {"z:0": source})),
            kind_of_error(lambda: tf.import_graph_def(graph_def, {"x:0": tf.constant([1])})),
            kind_of_error(lambda: tf.import_graph_def(graph_def, return_elements=["z:0"])),
            kind_of_error(lambda: tf.import_graph_def(tf.GraphDef(node=[{"name": "a", "op": "NoSuchOp"}]))),
        ],
    }


@in_session
def program_saver_files(tf, session):
    with tf.name_scope("net"):
        w = tf.Variable([1.0, 2.0], name="w")
        y = tf.multiply(tf.placeholder(tf.float32, [], "x"), w, "y")
    parts = tf.get_variable(
        "parts", [4, 2], initializer=tf.ones_initializer(), partitioner=tf.fixed_size_partitioner(2)
    )
    for key, item in ("outputs", y), ("notes", "text"), ("sizes", 3), ("rates", 0.5):
        tf.add_to_collection(key, item)
    session.run(tf.global_variables_initializer())
    saver = tf.train.Saver(max_to_keep=2, pad_step_number=True)
    paths = [saver.save(session, "./m", step, latest_filename="latest") for step in range(3)]
    saver.export_meta_graph("text.meta", as_text=True)
    out = {"files": sorted(os.listdir()), "kept": saver.last_checkpoints, "listed": tf.train.list_variables(paths[2])}
    with tf.Graph().as_default(), tf.Session() as other:
        tf.train.import_meta_graph("text.meta", import_scope="copy").restore(other, paths[2])
        out["collections"] = [tf.get_collection(key) for key in ("sizes", "rates")]
        out["y"] = other.run(tf.get_collection("outputs"), {"copy/net/x:0": 3})
        out["variables"] = other.run({v.name: v for v in tf.trainable_variables()})
    tf.train.remove_checkpoint(paths[1])
    tf.train.update_checkpoint_state(".", paths[2])
    return out | {
        "latest": tf.train.latest_checkpoint("."),
        "times": len(tf.train.get_checkpoint_mtimes(paths)),
        "parts": len(parts),
    }


@in_session
def program_session_saved_model(tf, session):
    with open("note.txt", "w") as file:
        file.write("asset")
    words, w = tf.placeholder(tf.string, [None]), tf.Variable(2.0)
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1.0, 5.0]), -1.0)
    path, note = tf.constant("note.txt"), tf.Variable("", trainable=False, collections=[])
    scores, models = table.lookup(words) * w, tf.saved_model
    signatures = {
        "regress": models.regression_signature_def(words, scores),
        "note": models.predict_signature_def({"words": words}, {"text": tf.identity(note)}),
    }
    session.run(w.initializer)
    builder = models.Builder("export")
    start = tf.group(tf.tables_initializer(), note.assign(tf.io.read_file(path)))
    builder.add_meta_graph_and_variables(session, ["serve"], signatures, [path], main_op=start)
    builder.add_meta_graph(["serve", "gpu"])
    builder.save()
    os.remove("note.txt")
    with tf.Session(graph=tf.Graph()) as other:
        found = models.loader.load(other, ["serve"], "export", import_scope="m").signature_def
        infos = found["regress"].inputs["inputs"], found["regress"].outputs["outputs"], found["note"].outputs["text"]
        source, *results = [models.get_tensor_from_tensor_info(info, import_scope="m") for info in infos]
        return {
            "results": other.run(results, {source: ["b", "c"]}),
            "valid": [models.is_valid_signature(each) for each in (found["regress"], models.build_signature_def())],
            "tags": kind_of_error(lambda: models.load(other, ["train"], "export")),
            "again": kind_of_error(lambda: models.Builder("export")),
        }


@in_session
def program_object_checkpoint_in_session(tf, session):
    w = tf.Variable(1.0)
    checkpoint = tf.train.Checkpoint(w=w)
    checkpoint.restore(None).initialize_or_restore(session)
    path = checkpoint.save("./c", session)
    session.run(w.assign(5.0))
    checkpoint.restore(path).run_restore_ops()
    return path, session.run(w)


@in_session
def program_oldest_saver_ops(tf, session):
    ops = tf.raw_ops
    session.run(ops.Save(filename="whole", tensor_names=["a"], data=[tf.range(4.0)]))
    session.run(ops.SaveSlices(filename="cut", tensor_names=["a"], shapes_and_slices=[""], data=[tf.range(4)]))
    shard = ops.ShardedFilename(basename="./part", shard=0, num_shards=1)
    session.run(ops.SaveV2(prefix=shard, tensor_names=["b"], shape_and_slices=[""], tensors=[7]))
    session.run(ops.MergeV2Checkpoints(checkpoint_prefixes=[shard], destination_prefix="./merged"))
    whole = ops.Restore(file_pattern="whole", tensor_name="a", dt=tf.float32)
    part = ops.RestoreSlice(file_pattern="cut", tensor_name="a", shape_and_slice="4 1,2", dt=tf.int32)
    return session.run([whole, part, shard]), tf.train.load_variable("./merged", "b"), glob.glob("part*")


def program_wrapped_and_frozen_functions():
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    def step(x, add):
        v = tf.Variable(5.0, name="v")
        doubled = tf.multiply(x, 2.0, "doubled")
        with tf.control_dependencies([v.assign_add(doubled) if add else v.assign_sub(doubled)]):
            return v.read_value()

    wrapped = tf.compat.v1.wrap_function(step, [tf.TensorSpec((), tf.float32, "x"), True])
    out = {"calls": [wrapped(tf.constant(1.0)), wrapped(tf.constant(1.0))]}
    out["pruned"] = wrapped.prune("x:0", {"y": "doubled:0"})(x=tf.constant(4.0)), wrapped.variables[0].numpy()
    w, table = tf.Variable([1.0, 2.0]), tf.Variable(np.eye(3, 2, dtype="float32"))

    @tf.function
    def model(x):
        row = tf.gather(table, 0)
        for _ in tf.range(3):
            x = x * w if x[0] > 1 else x + row
        return {"y": x}

    frozen = convert_variables_to_constants_v2(model.get_concrete_function(tf.TensorSpec([2])), False)
    w.assign([0.0, 0.0])
    graph_def = frozen.graph.as_graph_def()
    imported = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph_def, name=""), [])
    out["frozen"] = frozen(tf.constant([0.5, 3.0])), [x.name for x in frozen.inputs + frozen.outputs]
    return out | {"imported": imported.prune("x:0", "Identity:0")(tf.constant([2.0, 3.0]))}


program_wrapped_and_frozen_functions.about_tracing = True


def program_shards_and_fingerprints():
    import tensorflow as tf

    model, policies = tf.Module(), tf.train.experimental
    model.w, model.text = tf.Variable(np.arange(600.0).reshape(2, 30, 10)), tf.Variable("abc")
    options = tf.train.CheckpointOptions(experimental_sharding_callback=policies.MaxShardSizePolicy(1000))
    path = tf.train.Checkpoint(model).write("./c", options)
    sizes = list(map(os.path.getsize, glob.glob("c.data*")))
    options = tf.saved_model.SaveOptions(experimental_sharding_callback=policies.ShardByTaskPolicy())
    tf.saved_model.save(model, "model", options=options)
    fingerprint = tf.saved_model.experimental.read_fingerprint("model")
    index = tf.fingerprint([tf.io.read_file("model/variables/variables.index")]).numpy().view("<u8").item()
    handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[2])
    tf.raw_ops.AssignVariableOp(resource=handle, value=[1.0, 2.0])
    specs = [tf.TensorSpec([1, None], name="a"), tf.RaggedTensorSpec([None, None]), tf.OptionalSpec(tf.TensorSpec([]))]
    return {
        "sharded": [len(sizes) >= 5, tf.train.load_variable(path, "w/.ATTRIBUTES/VARIABLE_VALUE")],
        "fingerprint": [fingerprint.checkpoint_hash == index, fingerprint.singleprint().count("/")],
        "handle": tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32),
        "specs": [[str(proto := s.experimental_as_proto()), s.experimental_from_proto(proto) == s] for s in specs],
    }


def program_version_1_shapes():
    import tensorflow.compat.v1 as tf

    tf.disable_v2_tensorshape()
    try:
        shape = tf.TensorShape([None, 3])
        return (
            [size.value for size in shape],
            shape[1].value,
            int(shape[1] * 2),
            tf.zeros([shape[1]]),
            repr(shape),
            str(shape),
        )
    finally:
        tf.enable_v2_tensorshape()


def program_saved_pipeline_and_callback():
    import tensorflow as tf

    model = tf.Module()
    signature = [tf.TensorSpec([None])]
    model.second = tf.function(lambda x: next(iter(tf.data.Dataset.from_tensor_slices(x).skip(1))), signature)
    model.doubled = tf.function(lambda x: tf.py_function(lambda y: y * 2, [x], tf.float32), signature)
    tf.saved_model.save(model, "model")
    loaded, x = tf.saved_model.load("model"), tf.constant([1.0, 2.0])
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        types = {"output_types": [tf.int64], "output_shapes": [()]}
        iterator = tf.raw_ops.IteratorV2(shared_name="", container="", **types)
        session.run(tf.raw_ops.MakeIterator(dataset=tf.data.Dataset.range(3)._variant_tensor, iterator=iterator))
        element = tf.raw_ops.IteratorGetNext(iterator=iterator, **types)
        counted = [session.run(element) for _ in range(2)]
    return loaded.second(x), loaded.doubled(x), counted


@in_session
def program_seeds_and_attributes(tf, session):
    tf.set_random_seed(3)
    drawn = tf.random.uniform([])
    op = tf.nn.conv2d(tf.ones([1, 4, 4, 1]), np.ones((1, 1, 1, 2), "float32"), [1, 2, 2, 1], "SAME").op
    return {
        "draws": [[each.run(drawn), each.run(drawn)] for each in (session, tf.Session())],
        "seeds": [session.graph.seed, tf.Graph().seed],
        "attributes": [
            op.get_attr("strides"),
            op.get_attr("padding"),
            tf.make_ndarray(op.inputs[1].op.get_attr("value")),
        ],
    }


@in_session
def program_iterators_and_tables_in_files(tf, session):
    from tensorflow import lookup

    x, rows = tf.placeholder(tf.float32, [None], "x"), tf.data.Dataset
    iterator = tf.data.make_initializable_iterator(rows.from_tensor_slices(x).batch(2))
    tf.add_to_collection("start", iterator.initializer)
    (
        tf.identity(iterator.get_next(), "batch"),
        tf.identity(tf.data.make_one_shot_iterator(rows.range(5)).get_next(), "n"),
    )
    table, key = lookup.experimental.MutableHashTable(tf.string, tf.int32, -1), tf.constant(["a"])
    session.run(table.insert(key, [5]))
    path = (saver := tf.train.Saver()).save(session, "./m")
    session.run(table.remove(key))
    saver.restore(session, path)
    out = [session.run(table.lookup(key)), tf.train.list_variables(path)]
    with tf.Graph().as_default(), tf.Session() as other:
        tf.train.import_meta_graph("m.meta")
        other.run(tf.get_collection("start"), {"x:0": [1, 2, 3]})
        return out, [other.run(["batch:0", "n:0"]) for _ in range(2)]


@in_session
def program_tools(tf, session):
    import contextlib
    import io
    import json

    from tensorflow.python.client import device_lib, timeline
    from tensorflow.python.tools import freeze_graph, inspect_checkpoint, optimize_for_inference_lib

    hidden, w = tf.sin(tf.placeholder(tf.float32, [], "x"), "hidden"), tf.Variable([1.5, 2.0], name="w")
    y = tf.multiply(hidden, w, "y")
    session.run(w.initializer)
    tf.train.Saver().save(session, "./m")
    session.run(y, {"x:0": 1}, tf.RunOptions(trace_level=3), metadata := tf.RunMetadata())
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        inspect_checkpoint.print_tensors_in_checkpoint_file("./m", "w", False)
    with tf.Graph().as_default():
        frozen = freeze_graph.freeze_graph(
            "", "", True, "./m", "y", "", "", "f.pb", True, "", input_meta_graph="m.meta"
        )
    cut = optimize_for_inference_lib.optimize_for_inference(frozen, ["hidden"], ["y"], tf.float32.as_datatype_enum)
    return {
        "printed": printed.getvalue(),
        "optimized": session.run(tf.import_graph_def(cut, {"hidden": tf.constant(2.0)}, ["y:0"])),
        "timeline": bool(
            json.loads(timeline.Timeline(metadata.step_stats).generate_chrome_trace_format())["traceEvents"]
        ),
        "devices": [device.name for device in device_lib.list_local_devices()],
    }
