"""What belongs to a session or a file, and not to the graph: tables, slots, and gradients that a library names."""

import tempfile
import threading

import numpy as np
import tensorflow.compat.v1 as tf
from google.protobuf import text_format


def tables():
    """A lookup in each kind of mutable table, and the op that fills them."""
    plain = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1, name="plain")
    rows = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, [0.0, 0.0], name="rows")
    dense = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, -1, [0, 0], [-1, -1], 8, name="dense")
    ids, pairs = np.int64([3, 4]), np.int64([[1, 2], [3, 4]])
    found = [plain.lookup(tf.constant(["a", "b"])), rows.lookup(ids), dense.lookup(pairs)]
    fill = [plain.insert(["a"], ids[:1]), rows.insert(ids[:1], [[1.0, 2.0]]), dense.insert(pairs[1:], ids[1:])]
    return [tf.identity(x, f"found{n}") for n, x in enumerate(found)], tf.group(fill, name="fill"), plain


def program_v1_each_session_has_its_own_tables():
    with tf.Graph().as_default():
        found, fill, _ = tables()
        with tf.Session() as first, tf.Session() as second:
            first.run(fill)
            return first.run(found), second.run(found)


def program_v1_tables_through_an_imported_saver():
    names, results = ["found0:0", "found1:0", "found2:0"], []
    with tempfile.TemporaryDirectory() as folder:
        with tf.Graph().as_default():
            tables()
            tf.train.Saver().export_meta_graph(f"{folder}/graph.meta")
        for is_restored in False, True:
            with tf.Graph().as_default(), tf.Session() as session:
                saver = tf.train.import_meta_graph(f"{folder}/graph.meta")
                if is_restored:
                    saver.restore(session, f"{folder}/model")
                    session.run(tf.tables_initializer())
                else:
                    session.run("fill")
                    saver.save(session, f"{folder}/model")
                results.append(session.run(names))
        with tf.Graph().as_default(), tf.Session() as session:
            found, _, _ = tables()
            tf.train.Saver().restore(session, f"{folder}/model")
            return results, session.run(found), tf.train.list_variables(f"{folder}/model")


def program_v1_tables_in_a_saved_model_and_an_object_checkpoint():
    with tempfile.TemporaryDirectory() as folder, tf.Graph().as_default():
        found, fill, plain = tables()
        checkpoint = tf.train.Checkpoint(table=plain)
        with tf.Session() as session:
            session.run(fill)
            path = checkpoint.write(f"{folder}/objects", session)
            tf.saved_model.simple_save(session, f"{folder}/model", {"x": tf.placeholder(tf.int32)}, {"y": found[0]})
        with tf.Session() as session:
            checkpoint.restore(path).run_restore_ops(session)
            restored = session.run(found)
        with tf.Session(graph=tf.Graph()) as session:
            tf.saved_model.load(session, ["serve"], f"{folder}/model")
            return restored, session.run([x.name for x in found])


def program_v1_restoring_without_slots():
    def objects():
        weight, optimizer = tf.Variable([1.0, 2.0]), tf.train.MomentumOptimizer(0.5, 0.9)
        optimizer.minimize(lambda: tf.reduce_sum(weight * weight), var_list=[weight])
        return weight, optimizer, tf.compat.v2.train.Checkpoint(weight=weight, optimizer=optimizer)

    with tempfile.TemporaryDirectory() as folder:
        weight, optimizer, checkpoint = objects()
        weight.assign([5.0, 6.0]), optimizer.get_slot(weight, "momentum").assign([7.0, 8.0])
        path, (weight, optimizer, checkpoint) = checkpoint.write(f"{folder}/c"), objects()
        checkpoint.read(path, tf.train.CheckpointOptions(experimental_skip_slot_variables=True)).expect_partial()
        return weight.numpy(), optimizer.get_slot(weight, "momentum").numpy()


DOUBLING = """
    node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
    node { name: "y" op: "Twice" input: "x" }
    library {
      function {
        signature { name: "Twice" input_arg { name: "x" type: DT_FLOAT } output_arg { name: "y" type: DT_FLOAT } }
        node_def { name: "sum" op: "AddV2" input: ["x", "x"] attr { key: "T" value { type: DT_FLOAT } } }
        ret { key: "y" value: "sum:z:0" }
      }
      function {
        signature {
          name: "Slope" input_arg { name: "x" type: DT_FLOAT } input_arg { name: "dy" type: DT_FLOAT }
          output_arg { name: "dx" type: DT_FLOAT }
        }
        node_def { name: "product" op: "Mul" input: ["x", "dy"] attr { key: "T" value { type: DT_FLOAT } } }
        ret { key: "dx" value: "product:z:0" }
      }
      gradient { function_name: "Twice" gradient_func: "Slope" }
    }
"""


def program_v1_a_function_whose_library_names_its_gradient():
    with tf.Graph().as_default(), tf.Session() as session:
        x, y = tf.import_graph_def(text_format.Parse(DOUBLING, tf.GraphDef()), return_elements=["x:0", "y:0"])
        return session.run([y, tf.gradients(3 * y, x)], {x: [5.0, 7.0]})


def program_v1_an_optimizer_gets_every_argument_of_minimize():
    class Noting(tf.train.GradientDescentOptimizer):
        def compute_gradients(self, loss, **options):
            self.options = options
            return super().compute_gradients(loss, **options)

    with tf.Graph().as_default():
        (optimizer := Noting(0.1)).minimize(tf.Variable(1.0) * 2, gate_gradients=2, colocate_gradients_with_ops=True)
        return sorted(optimizer.options.items())


def program_v1_tables_that_only_a_session_can_fill():
    with tempfile.TemporaryDirectory() as folder, tf.Graph().as_default(), tf.Session() as session:
        fed, words = tf.placeholder(tf.string, [None]), tf.Variable(["b", "c"])
        sources = [
            tf.lookup.KeyValueTensorInitializer(fed, tf.range(tf.size(fed, out_type=tf.int64))),
            tf.lookup.KeyValueTensorInitializer(words, np.int64([5, 6])),
            tf.lookup.TextFileInitializer(f"{folder}/words", tf.string, -2, tf.int64, -1),
        ]
        made = [tf.lookup.StaticHashTable(source, -1) for source in sources]
        made.append(tf.lookup.StaticVocabularyTable(sources[1], 3))
        with open(f"{folder}/words", "w") as file:
            file.write("c\na\nb\n")
        session.run(words.initializer)
        session.run(made[0].initializer, {fed: ["a", "b"]})
        session.run(tf.tables_initializer(), {fed: ["a", "b"]})
        return session.run([table.lookup(tf.constant(["b", "z"])) for table in made])


def program_v1_a_tables_own_initializer_starts_a_saved_model():
    with tempfile.TemporaryDirectory() as folder:
        with tf.Graph().as_default(), tf.Session() as session:
            table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [4]), -1)
            x = tf.placeholder(tf.string, [None])
            tf.saved_model.simple_save(session, f"{folder}/m", {"x": x}, {"y": table.lookup(x)}, table.initializer)
        return tf.saved_model.load_v2(f"{folder}/m").signatures["serving_default"](x=tf.constant(["a", "b"]))


def program_v1_a_checkpoint_manager_in_a_session():
    with tempfile.TemporaryDirectory() as folder, tf.Graph().as_default(), tf.Session() as session:
        weight, step = tf.Variable(1.0), tf.Variable(7)
        checkpoint = tf.train.Checkpoint(weight=weight)
        manager = tf.train.CheckpointManager(checkpoint, folder, 2, step_counter=step, checkpoint_interval=1)
        session.run(tf.global_variables_initializer())
        path = manager.save(step)
        session.run(weight.assign(4.0))
        checkpoint.restore(path).run_restore_ops()
        return path.removeprefix(folder), manager.save(), session.run(weight)


def program_v1_summary_ops_that_tensorflow_js_writes_with():
    with tempfile.TemporaryDirectory() as folder:
        writer = tf.raw_ops.SummaryWriter(shared_name=folder)
        tf.raw_ops.CreateSummaryFileWriter(
            writer=writer, logdir=folder, max_queue=1, flush_millis=1, filename_suffix=""
        )
        tf.raw_ops.WriteScalarSummary(writer=writer, step=3, tag="loss", value=0.5)
        tf.raw_ops.WriteHistogramSummary(writer=writer, step=4, tag="weights", values=[1.0, 2.0])
        tf.raw_ops.CloseSummaryWriter(writer=writer)
        _, scalar, histogram = tf.train.summary_iterator(tf.io.gfile.glob(f"{folder}/*")[0])
        return scalar.step, scalar.summary.value[0].simple_value, histogram.summary.value[0].histo.sum


def program_v1_each_thread_has_its_own_variable_scope():
    def make():
        with graph.as_default():
            tf.get_variable("there", [])

    with tf.Graph().as_default() as graph, tf.variable_scope("outer"):
        (thread := threading.Thread(target=make)).start()
        thread.join()
        tf.get_variable("here", [])
        return [variable.name for variable in tf.global_variables()]
