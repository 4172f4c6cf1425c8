"""Checkpoints and SavedModels: round trips, damaged files, and saves that are cut short."""

import functools
import gc
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from headrace.cli.main import main
from headrace.formats import bundles, schemas, sorted_tables

EARLIER = Path(__file__).with_name("data") / "saved-by-0.1"
DataLossError = tf.errors.DataLossError


def scaler(scale, name="scale"):
    module = tf.Module()
    setattr(module, name, variable := tf.Variable(scale))
    module.apply = tf.function(lambda x: {"y": x * variable}, input_signature=[tf.TensorSpec([2], name="x")])
    return module


def served(folder):
    return tf.saved_model.load(folder).signatures["serving_default"](x=tf.ones(2))["y"].numpy().tolist()


def edit_model(folder, change):
    path = folder / "saved_model.pb"
    model = schemas.SavedModel.FromString(path.read_bytes())
    change(model.meta_graphs[0])
    path.write_bytes(model.SerializeToString())


def test_the_compiled_schemas_are_those_of_the_proto_files(tmp_path):
    pytest.importorskip("grpc_tools")
    folder = schemas.COMPILED.with_name("protos")
    names = sorted(str(path.relative_to(folder)) for path in folder.rglob("*.proto"))
    command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--descriptor_set_out={tmp_path / 'new'}", *names]
    subprocess.run(command, cwd=folder, check=True)
    assert (tmp_path / "new").read_bytes() == schemas.COMPILED.read_bytes()


def test_unknown_fields_survive():
    written = schemas.NodeDef(name="n").SerializeToString() + b"\xf8\x07\x2a"
    assert tf.compat.v1.NodeDef.FromString(written).SerializeToString() == written


def test_files_of_an_earlier_version_open():
    model = tf.saved_model.load(EARLIER / "model")
    assert served(EARLIER / "model") == [2, 3]
    assert model.find(["race", "pond"]).numpy().tolist() == [1, -1]
    assert tf.train.load_variable(EARLIER / "checkpoints", "text/.ATTRIBUTES/VARIABLE_VALUE").tolist() == [b"a", b"bc"]


@pytest.mark.parametrize("name", ["widths[64,32]", "données 数据"])
def test_folder_names_are_plain_text(tmp_path, name):
    v = tf.Variable(0)
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(v=v), tmp_path / name, max_to_keep=2)
    for _ in range(3):
        v.assign_add(5)
        manager.save()
    v.assign(0)
    manager.checkpoint.restore(tf.train.latest_checkpoint(tmp_path / name))
    assert int(v) == 15
    assert sorted(path.stem for path in (tmp_path / name).glob("ckpt*")) == ["ckpt-2"] * 2 + ["ckpt-3"] * 2
    tf.saved_model.save(scaler([2.0, 3.0]), tmp_path / name / "model")
    assert served(tmp_path / name / "model") == [2, 3]


def test_slices_are_put_together(tmp_path):
    whole = np.arange(600).reshape(300, 2)
    bundles.write(f"{tmp_path}/b", [("t", "300 2 100,200:-", whole[100:]), ("t", "300 2 0,100:-", whole[:100])])
    assert_array_equal(tf.train.load_variable(tmp_path / "b", "t"), whole)


def test_a_waiting_value_outlives_its_file(tmp_path):
    path = tf.train.Checkpoint(v=tf.Variable(4.0)).write(tmp_path / "gone" / "c")
    later = tf.train.Checkpoint()
    later.read(path)
    shutil.rmtree(tmp_path / "gone")
    later.v = tf.Variable(0.0)
    assert float(later.v) == 4


def test_training_resumes_before_the_optimizer_is_built(tmp_path):
    x = np.random.default_rng(0).standard_normal((4, 3)).astype("float32")
    first, second = (tf.keras.Sequential([tf.keras.Input((3,)), tf.keras.layers.Dense(3)]) for _ in range(2))
    for model in first, second:
        model.compile(tf.keras.optimizers.Adam(0.1), "mse")
    first.train_on_batch(x, x)
    status = tf.train.Checkpoint(second).restore(tf.train.Checkpoint(first).save(tmp_path / "c"))
    for model in first, second:
        model.train_on_batch(x, -x)
    status.assert_consumed()
    assert_allclose(second(x), first(x), rtol=1e-6)


def test_an_exported_keras_model_is_fine_tuned_as_a_layer(tmp_path):
    x = tf.constant(np.random.default_rng(0).standard_normal((2, 4, 3)), tf.float32)
    model = tf.keras.Sequential([tf.keras.Input((4, 3)), tf.keras.layers.GRU(2), tf.keras.layers.Dense(2, "silu")])
    model.export(tmp_path)
    results = []
    for each in model, tf.keras.layers.TFSMLayer(tmp_path):
        with tf.GradientTape() as tape:
            y = each(x)
        results.append([y, *sorted(map(tf.norm, tape.gradient(y, each.trainable_weights)))])
    for expected, found in zip(*results, strict=True):
        assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


def test_a_custom_gradient_is_saved(tmp_path):
    rounded = tf.custom_gradient(lambda x: (tf.round(x), lambda dy: dy * tf.cos(x)))
    module = tf.Module()
    module.f = tf.function(lambda x: rounded(x * 2), input_signature=[tf.TensorSpec([])])
    tf.saved_model.save(module, tmp_path)
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(0.3))
        y = tf.saved_model.load(tmp_path).f(x)
    assert float(tape.gradient(y, x)) == pytest.approx(2 * np.cos(0.6))


def test_an_untracked_variable_is_named(tmp_path):
    module = scaler([2.0, 3.0])
    del module.scale
    with pytest.raises(AssertionError, match="uses the variable Variable:0"):
        tf.saved_model.save(module, tmp_path)


def test_functions_outlive_the_loaded_object(tmp_path):
    tf.saved_model.save(scaler([2.0, 3.0]), tmp_path)
    functions = tf.saved_model.load(tmp_path).signatures["serving_default"], tf.saved_model.load(tmp_path).apply
    gc.collect()
    for function in functions:
        assert_array_equal(function(x=tf.constant([10.0, 100.0]))["y"], [20, 300])


def test_a_tensorflow_1_model_with_a_reference_variable_and_a_conditional(tmp_path):
    scalar, model = {"dtype": {"type": 1}, "shape": {"shape": {}}}, schemas.SavedModel()
    meta = model.meta_graphs.add(saver_def={"filename_tensor_name": "path:0", "restore_op_name": "restore"})

    def constant(value):
        return {"value": {"tensor": tf.make_tensor_proto(value)}}

    for name, op, inputs, attrs in [
        ("total", "VariableV2", [], scalar),
        ("x", "Placeholder", [], scalar),
        ("positive", "Greater", ["x", "zero"], {}),
        ("zero", "Const", [], constant(0.0)),
        ("cond/Switch", "Switch", ["x", "positive"], {}),
        ("cond/add", "AssignAdd", ["total", "cond/Switch:1"], {}),
        ("cond/Merge", "Merge", ["cond/Switch", "cond/add"], {}),
        ("path", "Const", [], constant("")),
        ("names", "Const", [], constant(["total"])),
        ("slices", "Const", [], constant([""])),
        ("read", "RestoreV2", ["path", "names", "slices"], {"dtypes": {"list": {"type": [1]}}}),
        ("restore", "Assign", ["total", "read"], {}),
    ]:
        meta.graph_def.node.add(name=name, op=op, input=inputs, attr=attrs)
    meta.signature_def["add"].inputs["x"].name, meta.signature_def["add"].outputs["y"].name = "x:0", "cond/Merge:0"
    bundles.write(f"{tmp_path}/variables/variables", [("total", "", np.array(10, np.float32))])
    (tmp_path / "saved_model.pbtxt").write_text(str(model))
    add = tf.saved_model.load(tmp_path).signatures["add"]
    assert [float(add(tf.constant(x))["y"]) for x in (1.0, -5.0, 2.0)] == [11, -5, 13]


@pytest.mark.parametrize("suffix", [".index", ".data-00000-of-00001"])
def test_every_cut_or_changed_byte_is_noticed_or_harmless(tmp_path, suffix):
    tensors = {"numbers": np.arange(6.0), "words": np.array([b"mill", b"race"], object)}
    bundles.write(f"{tmp_path}/b", [(name, "", array) for name, array in tensors.items()])
    path = tmp_path / f"b{suffix}"
    whole = path.read_bytes()
    for at in range(len(whole)):
        for contents in whole[:at], whole[:at] + bytes([whole[at] ^ 0x81]) + whole[at + 1 :]:
            path.write_bytes(contents)
            try:
                found = {name: tf.train.load_variable(tmp_path / "b", name).tolist() for name in tensors}
            except DataLossError as error:
                assert str(path) in str(error) and "\n" not in str(error)
            else:
                assert found == {name: array.tolist() for name, array in tensors.items()}


@pytest.mark.parametrize("dtype", [tf.float32, tf.string])
@pytest.mark.parametrize("size", [4, 2**42])
def test_a_size_in_the_index_is_checked_before_it_is_allocated(tmp_path, dtype, size):
    entry = schemas.BundleEntryProto(dtype=int(dtype), shape={"dim": [{"size": 2**40}]}, size=size)
    table = {b"": schemas.BundleHeaderProto(num_shards=1).SerializeToString(), b"t": entry.SerializeToString()}
    (tmp_path / "b.index").write_bytes(sorted_tables.encode(table))
    (tmp_path / "b.data-00000-of-00001").write_bytes(bytes(4))
    with pytest.raises(DataLossError):
        tf.train.load_variable(tmp_path / "b", "t")


def test_a_cut_saved_model_names_its_file(tmp_path):
    tf.saved_model.save(scaler([2.0, 3.0]), tmp_path)
    whole = (path := tmp_path / "saved_model.pb").read_bytes()
    for length in range(0, len(whole), 37):
        path.write_bytes(whole[:length])
        with pytest.raises(DataLossError, match=r"saved_model\.pb is damaged"):
            tf.saved_model.load(tmp_path)


def test_an_asset_must_lie_in_the_folder(tmp_path):
    folder = shutil.copytree(EARLIER / "model", tmp_path / "model")
    (tmp_path / "outside.txt").write_text("secret")
    (asset := folder / "assets" / "words.txt").unlink()
    asset.symlink_to(tmp_path / "outside.txt")
    with pytest.raises(DataLossError, match="outside the model's folder"):
        tf.saved_model.load(folder)
    edit_model(folder, lambda meta: setattr(meta.asset_file_def[0], "filename", "../../outside.txt"))
    with pytest.raises(DataLossError, match="outside the model's folder"):
        tf.saved_model.load(folder)


def test_loading_writes_no_file(tmp_path):
    class Writer(tf.saved_model.experimental.TrackableResource):
        def _create_resource(self):
            return tf.raw_ops.AnonymousHashTable(key_dtype=tf.string, value_dtype=tf.int64)

        def _initialize(self):
            tf.io.write_file(str(tmp_path / "written"), "text")

    tf.saved_model.save(tf.train.Checkpoint(writer=Writer()), tmp_path / "model")
    with pytest.raises(tf.errors.PermissionDeniedError, match="WriteFile"):
        tf.saved_model.load(tmp_path / "model")
    assert not (tmp_path / "written").exists()


def killed_at(step, action):
    """Runs `action` in a child that is killed before its `step`th use of the file system. Says if it was."""
    if (child := os.fork()) == 0:
        steps = iter(range(step))

        def count(event, _):
            if event in ("open", "os.rename", "os.remove", "os.link", "os.rmdir") and next(steps, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.addaudithook(count)
            action()
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["checkpoint", "sharded", "model"])
def test_a_save_killed_at_any_step_leaves_the_old_files_or_the_new(tmp_path, kind):
    old, new, path = (
        scaler([1.0, 2.0]),
        scaler([3.0, 4.0], "other" if kind == "model" else "scale"),
        tmp_path / "p",
    )

    def save(module):
        policy = tf.train.experimental.MaxShardSizePolicy(4) if kind == "sharded" else None
        options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
        tf.saved_model.save(module, path) if kind == "model" else tf.train.Checkpoint(module).write(path, options)

    def read():
        key = "scale/.ATTRIBUTES/VARIABLE_VALUE"
        return served(path) if kind == "model" else tf.train.load_variable(path, key).tolist()

    seen = []
    save(old)
    while killed_at(len(seen), lambda: save(new)):
        seen.append(read())
        save(old)
    assert seen == sorted(seen) and set(map(tuple, seen)) == {(1, 2), (3, 4)} and read() == [3, 4]


@pytest.mark.parametrize("save", [tf.saved_model.save, lambda root, path: root.write(path / "variables/variables")])
def test_a_full_disk_leaves_the_old_files(tmp_path, save):
    resource = pytest.importorskip("resource")
    save(tf.train.Checkpoint(v=tf.Variable([1.0])), tmp_path / "m")
    before, limits = sorted(tmp_path.rglob("*")), resource.getrlimit(resource.RLIMIT_FSIZE)
    large = tf.train.Checkpoint(v=tf.Variable(np.zeros(1 << 20)))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(tf.errors.ResourceExhaustedError):
            save(large, tmp_path / "m")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(tmp_path.rglob("*")) == before
    assert tf.train.load_variable(tmp_path / "m/variables/variables", "v/.ATTRIBUTES/VARIABLE_VALUE").tolist() == [1]


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["headrace", *map(str, arguments)])
        main()
        return capsys.readouterr().out

    return run


def test_inspect_shows_signatures_tensors_and_lacking_ops(tmp_path, command):
    tf.saved_model.save(scaler([2.0, 3.0]), tmp_path)
    shown = command("inspect", tmp_path)
    assert "input x: float32 (2,)" in shown and "VARIABLE_VALUE: float32 (2,)" in shown and "lacks: none" in shown
    edit_model(tmp_path, lambda meta: [setattr(f.node_def[0], "op", "Odd") for f in meta.graph_def.library.function])
    assert "it needs Odd" in command("inspect", tmp_path)
    with pytest.raises(tf.errors.NotFoundError, match="the op Odd"):
        served(tmp_path)
    assert "string (2,)" in command("inspect", EARLIER / "checkpoints")
    with pytest.raises(SystemExit, match="No such file"):
        command("inspect", tmp_path / "absent.pb")


def test_the_saved_model_command_shows_and_runs(tmp_path, command):
    chosen = ["--dir", EARLIER / "model", "--tag_set", "serve", "--signature_def", "serving_default"]
    assert "inputs['x'] tensor_info:\n      dtype: DT_FLOAT\n      shape: (2)" in command(
        "saved-model", "show", *chosen
    )
    assert "[20. 30.]" in command("saved-model", "run", *chosen, "--input_exprs", "x=[10, 10]", "--outdir", tmp_path)
    assert "[40. 90.]" in command("saved-model", "run", *chosen, "--inputs", f"x={tmp_path / 'y.npy'}")


def test_ops_without_a_record_are_composed_from_others():
    """conformance/interchange.py compares the others of their kind with the reference."""
    x, example = tf.constant([1.0, 2.0, 6.0]), tf.train.Example()
    example.features.feature["a"].float_list.value.append(4)
    pair = {"sparse_types": {"list": {}}, "dense_shapes": {"list": {"shape": [{}]}}}
    pair |= {"Nsparse": {"i": 0}, "Ndense": {"i": 1}, "Tdense": {"list": {"type": [int(tf.float32)]}}}
    by_splits = {"row_partition_types": {"list": {"s": [b"ROW_SPLITS"]}}}
    for op, inputs, attrs, expected in [
        ("SparseSegmentMean", [x, [0, 2, 1], [0, 0, 1]], {}, [3.5, 2]),
        ("RaggedTensorToTensor", [-1, x, 9.0, [0, 1, 3]], by_splits, [[1, 9], [2, 6]]),
        ("ParseExample", [[example.SerializeToString(), b""], tf.fill([0], ""), "a", 7.0], pair, [4, 7]),
    ]:
        names = [f"x{position}" for position in range(len(inputs))]
        graph_def = schemas.GraphDef(node=[{"name": name, "op": "Placeholder"} for name in names])
        graph_def.node.add(name="y", op=op, input=names, attr=attrs)
        run = functools.partial(tf.import_graph_def, graph_def, dict(zip(names, inputs)), ["y:0"])
        assert_array_equal(tf.function(run)()[0], expected)
