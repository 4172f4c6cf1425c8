"""TensorFlow 1's graphs: their loops and branches, their files, and damaged ones."""

import contextlib
import random
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from op_checks import regions_of

from headrace.formats import bundles, schemas, sorted_tables
from headrace.formats.tensors import array_to_proto

sys.path.insert(0, str(Path(__file__).parents[1] / "conformance"))
import differ
import old_graphs

v1, DATA = tf.compat.v1, Path(__file__).with_name("data")
policies = tf.train.experimental


class Nodes:
    """Writes a GraphDef by hand."""

    def __init__(self):
        self.graph_def = schemas.GraphDef()

    def add(self, name, op, *inputs, **attrs):
        return self.graph_def.node.add(name=name, op=op, input=inputs, attr=attrs).name

    def constant(self, name, value, *after):
        return self.add(name, "Const", *after, value={"tensor": tf.make_tensor_proto(value)})

    def loop(self, name, count, first, constants, step):
        """Turns `count` times. `step` takes the turn, the value and the constants, and gives the next value."""

        def enter(label, source):
            return self.add(f"{name}/{label}/enter", "Enter", source, frame_name={"s": name.encode()})

        starts = self.constant(f"{name}/zero", 0, f"^{first.partition(':')[0]}"), first
        merges = [self.add(f"{name}/{n}", "Merge", enter(n, x), f"{name}/{n}/next") for n, x in enumerate(starts)]
        holds = self.add(
            f"{name}/holds", "LoopCond", self.add(f"{name}/less", "Less", merges[0], enter("count", count))
        )
        turn, value = (
            self.add(f"{m}/body", "Identity", self.add(f"{m}/switch", "Switch", m, holds) + ":1") for m in merges
        )
        following = step(turn, value, *[enter(f"constant{n}", x) for n, x in enumerate(constants)])
        one = self.constant(f"{name}/one", 1, f"^{turn}")
        self.add(f"{name}/0/next", "NextIteration", self.add(f"{name}/add", "Add", turn, one))
        self.add(f"{name}/1/next", "NextIteration", following)
        return self.add(f"{name}/exit", "Exit", f"{name}/1/switch")


FLOAT = {"type": int(tf.float32)}


def powers():
    """x to the powers 1 to n, in a TensorArray, each by an inner loop."""
    nodes = Nodes()
    x, n = (
        nodes.add("x", "Placeholder", dtype=FLOAT),
        nodes.add("n", "Placeholder", dtype={"type": 3}, shape={"shape": {}}),
    )
    array = nodes.add("array", "TensorArrayV3", n, dtype=FLOAT)

    def write(turn, flow, handle, x):
        first = nodes.add("first", "Identity", x, f"^{turn}")
        power = nodes.loop("inner", turn, first, [x], lambda _, y, x: nodes.add("times", "Mul", y, x))
        return nodes.add("write", "TensorArrayWriteV3", handle, turn, power, flow)

    flow = nodes.loop("outer", n, f"{array}:1", [array, x], write)
    size = nodes.add("size", "TensorArraySizeV3", array, flow)
    indices = nodes.add("indices", "Range", nodes.constant("0", 0), size, nodes.constant("1", 1))
    nodes.add("y", "TensorArrayGatherV3", array, indices, flow, dtype=FLOAT)
    return nodes.graph_def


def test_nested_frames_become_loops_that_compile_and_have_gradients(session):
    x, y = tf.import_graph_def(powers(), return_elements=["x:0", "y:0"], name="")
    assert_allclose(session.run(y, {x: [2, 3], "n:0": 3}), [[2, 3], [4, 9], [8, 27]])
    assert regions_of(types.SimpleNamespace(subgraph=session._plan({x: 0, "n:0": 0}, [y]).cut)) == [False]
    assert_allclose(session.run(tf.gradients(y, x)[0], {x: [2, 3], "n:0": 3}), [1 + 4 + 12, 1 + 6 + 27])


def test_a_stack_gives_back_what_an_earlier_loop_pushed(session):
    nodes = Nodes()
    stack, count = (
        nodes.add("stack", "StackV2", nodes.constant("limit", -1), elem_type=FLOAT),
        nodes.constant("count", 3),
    )

    def double(_, value, stack):
        return nodes.add("double", "Add", value, value, "^" + nodes.add("push", "StackPushV2", stack, value))

    def append_digit(turn, total, stack, ten):
        digit = nodes.add("pop", "StackPopV2", stack, f"^{turn}", elem_type=FLOAT)
        return nodes.add("sum", "Add", nodes.add("shift", "Mul", total, ten), digit)

    last = nodes.loop("forward", count, nodes.constant("one", 1.0), [stack], double)
    result = nodes.loop("backward", count, last, [stack, nodes.constant("ten", 10.0)], append_digit)
    assert session.run(tf.import_graph_def(nodes.graph_def, return_elements=[f"{result}:0"])) == [8421]


def test_a_random_value_of_a_branch_is_drawn_once_though_two_conditionals_use_it(session):
    nodes = Nodes()
    flag = nodes.add("flag", "Placeholder", dtype={"type": int(tf.bool)})
    shape = nodes.add("switch", "Switch", nodes.constant("shape", [4]), flag)
    drawn = nodes.add("drawn", "RandomUniform", f"{shape}:1", dtype=FLOAT)
    other = nodes.add("other", "Cast", shape, DstT=FLOAT)
    nodes.add("a", "Merge", other, drawn), nodes.add("b", "Merge", other, nodes.add("negated", "Neg", drawn))
    fetches = tf.import_graph_def(nodes.graph_def, return_elements=["a:0", "b:0", "b:1"], name="")
    a, b, index = session.run(fetches, {"flag:0": True})
    assert_array_equal(a, -b)
    assert index == 1 and len(set(a)) == 4 and session.run(fetches, {"flag:0": False}) == [[4], [4], 0]


@pytest.mark.parametrize("name", ["dense", "recurrent", "normalization"])
def test_an_exported_graph_trains_as_the_original_does(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old_graphs.write(tf, name)
    found, batch = old_graphs.read(tf, name), old_graphs.values(2, 5, 3)
    with old_graphs.version_1(tf) as (_, session):
        y = old_graphs.GRAPHS[name](v1, x := v1.placeholder(tf.float32, (None, 5, 3)))
        train = v1.train.AdamOptimizer(0.1).minimize(tf.reduce_sum(tf.square(y)))
        session.run(v1.global_variables_initializer())
        before, _, after = session.run(y, {x: batch}), session.run(train, {x: batch}), session.run(y, {x: -batch})
    assert differ.difference(*map(differ.plain, ([found["served"], found["step 1"]], [before, after])), 1e-4) is None


def test_a_missing_op_fails_only_where_it_is_needed(session):
    nodes = Nodes()
    nodes.add("train", "NoOp", "^" + nodes.add("odd", "NoSuchOp", nodes.constant("y", 2.0)))
    collections = {"train_op": {"node_list": {"value": ["train"]}}}
    v1.train.import_meta_graph(schemas.MetaGraphDef(graph_def=nodes.graph_def, collection_def=collections))
    assert session.run("y:0") == 2
    for fetches in "train", v1.get_collection("train_op"):
        with pytest.raises(tf.errors.NotFoundError, match="NoSuchOp"):
            session.run(fetches)


def test_a_session_model_writes_no_file_and_follows_no_asset_out_while_it_loads(session, tmp_path):
    (tmp_path / "words").write_text("a")
    builder, asset = v1.saved_model.Builder(tmp_path / "m"), tf.constant(str(tmp_path / "words"))
    start = tf.io.write_file(str(tmp_path / "written"), "text")
    builder.add_meta_graph_and_variables(session, ["serve"], assets_collection=[asset], main_op=start)
    path = Path(builder.save().decode())
    with pytest.raises(tf.errors.PermissionDeniedError, match="WriteFile"):
        v1.saved_model.load(v1.Session(graph=tf.Graph()), ["serve"], tmp_path / "m")
    assert not (tmp_path / "written").exists()
    path.write_bytes(path.read_bytes().replace(b"\x12\x05words", b"\x12\x05../.."))
    with pytest.raises(tf.errors.DataLossError, match="outside"):
        v1.saved_model.load(v1.Session(graph=tf.Graph()), ["serve"], tmp_path / "m")


def test_a_text_meta_graph_may_have_a_byte_order_mark(session, tmp_path):
    text = 'graph_def {\r\n node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }\r\n}'
    (tmp_path / "m.meta").write_bytes(text.encode("utf-8-sig"))
    v1.train.import_meta_graph(tmp_path / "m.meta")
    assert session.run("x:0", {"x:0": 3}) == 3


def test_a_fed_variable_is_fed_to_every_read(session):
    w = tf.Variable(1.0)
    assert session.run([w * 2, w + 1], {w: 5}) == [10, 6]


def test_placement_is_logged(capsys):
    with tf.Graph().as_default():
        v1.Session(config=v1.ConfigProto(log_device_placement=True)).run(tf.constant(1, name="one"))
    assert capsys.readouterr().out == "one: (Const): /job:localhost/replica:0/task:0/device:CPU:0\n"


def single_file_checkpoint(path):
    halves = [{"extent": [{"start": start, "length": 1}, {}]} for start in (0, 1)]
    meta = {"tensor": [{"name": "w", "type": 1, "shape": {"dim": [{"size": 2}, {"size": 2}]}, "slice": halves}]}
    table = {b"": schemas.SavedTensorSlices(meta=meta)}
    for key, part, values in (b"a", halves[0], [1, 2]), (b"b", halves[1], [3, 4]):
        table[key] = schemas.SavedTensorSlices(data={"name": "w", "slice": part, "data": {"float_val": values}})
    path.write_bytes(sorted_tables.encode({key: message.SerializeToString() for key, message in table.items()}))


def test_a_checkpoint_of_one_file_is_restored(session, tmp_path):
    single_file_checkpoint(tmp_path / "m.ckpt")
    w = tf.Variable(tf.zeros([2, 2]), name="w")
    v1.train.Saver().restore(session, tmp_path / "m.ckpt")
    assert session.run(w).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("limit", [3, 16, 100, 10_000])
def test_shards_keep_to_their_size_and_replace_those_of_an_older_save(tmp_path, limit):
    values, saved = np.arange(60.0).reshape(3, 4, 5), tf.train.Checkpoint(w=tf.Variable(tf.zeros([3, 4, 5], "float64")))
    for size in 50, limit, limit:
        options = tf.train.CheckpointOptions(experimental_sharding_callback=policies.MaxShardSizePolicy(size))
        saved.write(tmp_path / "c", options)
        saved.w.assign(values)
    sizes = sorted(path.stat().st_size for path in tmp_path.glob("c.data*"))
    assert all(size <= max(limit, 8) for size in sizes[:-1]) and sum(sizes) < values.nbytes + 200
    assert_array_equal(tf.train.load_variable(tmp_path / "c", "w/.ATTRIBUTES/VARIABLE_VALUE"), values)


def test_a_sharding_callback_may_not_lose_a_tensor(tmp_path):
    options = tf.train.CheckpointOptions(experimental_sharding_callback=lambda xs: policies.ShardByTaskPolicy()(xs[1:]))
    with pytest.raises(RuntimeError, match="left out"):
        tf.train.Checkpoint(w=tf.Variable(1)).write(tmp_path / "c", options)


def test_a_large_variable_is_restored_in_place_unless_its_data_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr("headrace.saving.restoration._LARGE", 0)
    saved = tf.train.Checkpoint(w=tf.Variable([1.0, 2.0]))
    saved.write(tmp_path / "c")
    held = saved.w.assign([3.0, 4.0]).read_value()
    saved.read(tmp_path / "c")
    assert saved.w.numpy().tolist() == [1, 2] and held.numpy().tolist() == [3, 4]
    data = tmp_path / "c.data-00000-of-00001"
    data.write_bytes(b"\1" + data.read_bytes()[1:])
    saved.w.assign([5.0, 6.0])
    with pytest.raises(tf.errors.DataLossError):
        saved.read(tmp_path / "c")
    assert saved.w.numpy().tolist() == [5, 6]


def test_an_extension_type_is_an_argument_of_a_saved_function(tmp_path):
    class Masked(tf.experimental.ExtensionType):
        __name__ = "tests.Masked"
        values: tf.Tensor
        factor: int

    module = tf.Module()
    module.f = tf.function(lambda x: Masked(x.values * x.factor, 1))
    module.f(Masked([1.0], 3))
    tf.saved_model.save(module, tmp_path)
    assert tf.saved_model.load(tmp_path).f(Masked([2.0], 3)) == Masked([6.0], 1)


def test_session_files_of_an_earlier_version_open(session):
    folder = DATA / "saved-by-0.2"
    v1.train.import_meta_graph(folder / "graph.meta").restore(session, folder / "graph")
    assert session.run("y:0", {"x:0": [1, 1]}).tolist() == [4, 9]
    with v1.Session(graph=tf.Graph()) as other:
        v1.saved_model.load(other, ["serve"], folder / "export")
        assert other.run("y:0", {"x:0": [1, 2]}).tolist() == [4, 18]
    assert tf.train.load_variable(folder / "sharded", "w/.ATTRIBUTES/VARIABLE_VALUE").tolist() == list(range(40))


def test_a_variable_is_updated_in_its_own_graph_whichever_is_the_default(session):
    weight = v1.Variable([1, 2])
    session.run(weight.initializer)
    with tf.Graph().as_default():
        steps = [weight.assign_add([1, 1]), v1.scatter_nd_sub(weight, [[0]], [5]), weight.sparse_read([1])]
    assert [session.run(step).tolist() for step in steps] == [[2, 3], [-3, 3], [3]]


def test_loading_writes_no_file_through_a_tables_saving_function(tmp_path):
    module = tf.Module()
    module.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
    export = module.table._serialize_to_tensors

    def exporting():
        if tf.inside_function():
            tf.io.write_file(str(tmp_path / "written"), "")
        return export()

    module.table._serialize_to_tensors = exporting
    tf.saved_model.save(module, tmp_path / "model")
    with pytest.raises(tf.errors.PermissionDeniedError, match="WriteFile"):
        tf.saved_model.load(tmp_path / "model")
    assert not (tmp_path / "written").exists()


# Damaged files


@pytest.fixture
def memory_cap():
    resource = pytest.importorskip("resource")
    limits, used = resource.getrlimit(resource.RLIMIT_AS), int(Path("/proc/self/statm").read_text().split()[0]) * 4096
    resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30), limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, limits)


def scalar_fields(message):
    """Each value within a message, as what holds it and its key there."""
    for field, value in message.ListFields():
        is_map = field.message_type is not None and field.message_type.GetOptions().map_entry
        keys = list(value) if is_map else range(len(value)) if field.is_repeated else [None]
        for key in keys:
            item = value if key is None else value[key]
            if hasattr(item, "ListFields"):
                yield from scalar_fields(item)
            else:
                yield (message, field.name, item) if key is None else (value, key, item)


def mutations(message, count):
    """Copies that still parse, each with one value changed."""
    rng = random.Random(0)
    for _ in range(count):
        changed = type(message).FromString(message.SerializeToString())
        holder, key, old = rng.choice(fields := list(scalar_fields(changed)))
        others = [value for *_, value in fields if type(value) is type(old)]
        new = rng.choice([rng.choice(others), type(old)(), *[-1, 2**31 - 1, 2**40] * (type(old) is int)])
        with contextlib.suppress(ValueError):  # the number does not fit the field
            setattr(holder, key, new) if hasattr(holder, "ListFields") else holder.__setitem__(key, new)
            yield changed


def test_a_changed_graph_def_is_imported_or_refused(memory_cap):
    refused = 0
    for graph_def in mutations(powers(), 300):
        with tf.Graph().as_default():
            try:
                tf.import_graph_def(graph_def)
            except (ValueError, NotImplementedError, tf.errors.NotFoundError):
                refused += 1
    assert 100 < refused < 300


@pytest.mark.parametrize("source", ["saved-by-0.1/model", "saved-by-0.2/export"])
def test_a_changed_saved_model_loads_or_is_reported(source, tmp_path, memory_cap):
    for part in (DATA / source).iterdir():
        if part.name != "saved_model.pb":
            (tmp_path / part.name).symlink_to(part)
    reported = 0
    for model in mutations(schemas.SavedModel.FromString((DATA / source / "saved_model.pb").read_bytes()), 150):
        (tmp_path / "saved_model.pb").write_bytes(model.SerializeToString())
        try:
            tf.saved_model.load(tmp_path)
        except (tf.errors.OpError, NotImplementedError) as error:
            reported += 1
            assert not isinstance(error, tf.errors.ResourceExhaustedError)
    assert 0 < reported < 150


def test_a_changed_index_gives_its_tensors_or_is_reported(tmp_path, memory_cap):
    bundles.write(
        f"{tmp_path}/b", [("a", "4 0,2", np.zeros(2)), ("a", "4 2,2", np.ones(2)), ("s", "", np.array([b"x"], object))]
    )
    table = sorted_tables.decode((tmp_path / "b.index").read_bytes())
    for key in table.keys() - {b""}:
        for entry in mutations(schemas.BundleEntryProto.FromString(table[key]), 40):
            (tmp_path / "b.index").write_bytes(sorted_tables.encode(table | {key: entry.SerializeToString()}))
            with contextlib.suppress(tf.errors.DataLossError, tf.errors.NotFoundError, tf.errors.UnimplementedError):
                assert sum(np.size(tf.train.load_variable(tmp_path / "b", name)) for name in "as") == 5


def test_a_constant_cannot_claim_any_size(session, memory_cap):
    nodes = Nodes()
    nodes.add("c", "Const", value={"tensor": array_to_proto(np.zeros(1, "float32"), (2**20, 2**20))})
    with pytest.raises(ValueError, match="too large"):
        tf.import_graph_def(nodes.graph_def)


@pytest.mark.parametrize(("count", "problem"), [(2000, "nest"), (40, "inlined")])
def test_functions_that_call_too_many_others_are_refused(session, count, problem):
    graph_def = schemas.GraphDef(node=[{"name": "call", "op": f"f{count}"}])
    for n in range(count + 1):
        calls = [{"name": name, "op": f"f{n - 1}" if n else "NoOp"} for name in "ab"]
        graph_def.library.function.add(signature={"name": f"f{n}"}, node_def=calls)
    with pytest.raises(NotImplementedError, match=problem):
        tf.import_graph_def(graph_def)
