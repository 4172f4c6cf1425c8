"""Each function must give on tensors, traced, what plain Python gives on numbers."""

import copy
import sys
import types

import pytest
import tensorflow as tf


def early_returns(n):
    if n < 0:
        return -n
    if n > 5:
        if n % 2 == 0:
            return n // 2
        extra = 3
    else:
        extra = 4
    return n + extra


def return_from_nested_loops(n):
    for i in range(n):
        for j in range(n):
            if i * j == 6:
                return i * 10 + j
    return -1


def break_continue_else(n):
    total = 0
    for i in range(n):
        if i % 3 == 0:
            continue
        if total > 8:
            break
        total += i
    else:
        total = -total
    return total


def collatz(n):
    steps, n = 0, abs(n) + 1
    while n != 1 and not steps >= 12:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def short_circuit(n):
    return 1 if n == 0 or 1 < 12 // n <= 4 else max(n, 2)


def python_loop_with_tensor_exit(n):
    for step in [1, 2, 3]:
        if n > 6:
            break
        n += step
    return n


def closures_and_members(n):
    class Box:
        total = 1

    box, table, seen = Box(), {"k": 0}, 0

    def note(k):
        nonlocal seen
        if k > 1:
            seen = k

    for i in range(n):
        box.total += i
        table["k"] += 2
    note(n)
    return box.total + table["k"] + seen


def try_and_walrus(n):
    try:
        if n > 2:
            return n * 2
        int("x")
    except ValueError:
        n += 100
    while (n := n - 30) > 0:
        pass
    return n


class Base:
    def value(self, n):
        return n + 1


class Derived(Base):
    __bonus = 5

    def value(self, n):
        if n > 2:
            n = super().value(n) + self.__bonus
        return n


TWO_ON_A_LINE = [lambda n: 1 if n > 3 else 2, lambda n: 3 if n > 3 else 4]
CASES = [
    early_returns,
    return_from_nested_loops,
    break_continue_else,
    collatz,
    short_circuit,
    python_loop_with_tensor_exit,
]
CASES += [closures_and_members, Derived().value, *TWO_ON_A_LINE]


@pytest.mark.parametrize("function", CASES)
def test_traced_equals_python(function):
    traced = tf.function(function)
    assert [int(traced(tf.constant(n))) for n in range(-2, 10)] == [function(n) for n in range(-2, 10)]
    assert traced.experimental_get_tracing_count() == 1


def short_ending_after_with(n):
    with tf.name_scope("block"):
        if n > 2:
            n = n * 2
    result = n
    return result


def unpacking_and_keywords(n, /, *rest, step=2, **options):
    first, *middle, last = n, 1, 2, step
    if step not in (4, 5) and first > last:
        first = sum(middle, start=first)
    return first


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="its bytecode is not decompiled")
@pytest.mark.parametrize("function", [early_returns, collatz, short_ending_after_with, unpacking_and_keywords])
def test_a_function_without_source_is_converted_from_bytecode(function):
    sourceless = types.FunctionType(function.__code__.replace(co_filename="<nowhere>"), globals())
    sourceless.__kwdefaults__ = function.__kwdefaults__
    traced = tf.function(sourceless)
    assert [int(traced(tf.constant(n))) for n in range(-2, 10)] == [function(n) for n in range(-2, 10)]


@pytest.mark.parametrize("function", [*CASES, try_and_walrus])
def test_python_values_keep_python_semantics(function):
    assert [int(tf.function(function)(n)) for n in (0, 2, 7)] == [function(n) for n in (0, 2, 7)]


def test_shape_invariants_let_a_value_grow():
    @tf.function
    def doubled(x, n):
        for _ in tf.range(n):
            tf.autograph.experimental.set_loop_options(shape_invariants=[(x, tf.TensorShape([None]))])
            x = tf.concat([x, x + 1], 0)
        return x

    assert doubled(tf.constant([0]), tf.constant(2)).numpy().tolist() == [0, 1, 1, 2]


def test_a_test_with_effects_runs_once_for_each_turn():
    calls = tf.Variable(0)

    @tf.function
    def count():
        while calls.assign_add(1) < 3:
            pass

    count()
    assert int(calls) == 3


def test_source_that_changed_after_import_is_not_used(run_python, tmp_path):
    (tmp_path / "model.py").write_text("def f(x):\n    return x + 1\n")
    done = run_python("""
        import pathlib, model, tensorflow as tf
        pathlib.Path("model.py").write_text("def f(x):\\n    return x + 200\\n")
        print(int(tf.function(model.f)(tf.constant(1))))
    """)
    assert done.stdout == "2\n"


def test_assignment_in_a_loop_test():
    def doubling(x):
        while (z := x + 1) < 10:
            if z == 5:
                x += 1
                continue
            x = z * 2
        return x + z

    assert int(tf.function(doubling)(tf.constant(1))) == doubling(1)


def test_a_name_that_an_inner_scope_binds_is_not_carried():
    @tf.function
    def run(n):
        for i in tf.range(n):
            x = tf.range(i)
            n += tf.reduce_sum(x)
        return [x for x in [n]], (lambda x: x)(n)

    assert int(run(tf.constant(0))[1]) == 0
    assert int(run(tf.constant(4))[1]) == 8


def test_next_with_a_default():
    numbers = tf.data.Dataset.range(1)

    @tf.function
    def two():
        iterator, missing = iter(numbers), tf.constant(-1, tf.int64)
        return next(iterator, missing), next(iterator, missing)

    assert list(map(int, two())) == [0, -1]


def test_to_graph_converts_callees_only_if_recursive(capsys):
    def outer(n):
        return early_returns(n) if n > 0 else n

    def run(recursive):
        return tf.function(tf.autograph.to_graph(outer, recursive), autograph=False)(tf.constant(8))

    tf.autograph.set_verbosity(1, alsologtostdout=True)
    try:
        assert int(run(True)) == 4
    finally:
        tf.autograph.set_verbosity(0)
    assert "Converted" in capsys.readouterr().out
    with pytest.raises(tf.errors.OperatorNotAllowedInGraphError):
        run(False)
    with pytest.raises(NotImplementedError):
        tf.function(outer, experimental_autograph_options=tf.autograph.experimental.Feature.LISTS)


def test_an_object_gives_its_own_trace_type():
    class ByClass(tf.types.experimental.TraceType):
        def __init__(self, value):
            self.value = value

        def is_subtype_of(self, other):
            return self == other

        def most_specific_common_supertype(self, others):
            return None

        def placeholder_value(self, placeholder_context):
            return self.value

        def __eq__(self, other):
            return type(other.value) is type(self.value)

        def __hash__(self):
            return 0

    class Fruit:
        weight = 3

        def __tf_tracing_type__(self, context):
            return ByClass(self)

    weigh = tf.function(lambda fruit: fruit.weight * 2)
    assert [int(weigh(Fruit())) for _ in range(2)] == [6, 6]
    assert weigh.experimental_get_tracing_count() == 1


def test_a_trace_runs_with_other_captures_and_a_copy_has_no_traces():
    scale = tf.constant(2.0)
    times = tf.function(lambda x: x * scale)
    trace = times.get_concrete_function(tf.TensorSpec([]))
    assert float(trace.inference_fn.call_with_captures([tf.constant(3.0)], {}, [tf.constant(5.0)])) == 15
    assert copy.deepcopy(times).experimental_get_tracing_count() == 0
    assert "Mul" in times.experimental_get_compiler_ir(scale)()


def test_a_value_returned_on_one_path_only_is_refused():
    @tf.function
    def sometimes(x):
        if x > 0:
            return x * 2

    assert int(sometimes(1)) == 2 and sometimes(-1) is None
    with pytest.raises((ValueError, TypeError), match="return value"):
        sometimes(tf.constant(1))
