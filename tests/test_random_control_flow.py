"""Random programs with nested control flow give, compiled, the values and gradients that they give eagerly."""

import importlib.util
import random

import numpy as np
import pytest
import tensorflow as tf
from op_checks import noting

pytestmark = pytest.mark.usefixtures("eager_on_cpu")

HEADER = """
import tensorflow as tf

@tf.custom_gradient
def doubled_slope(x):
    y = tf.sin(x)
    return y, lambda dy: 2 * dy * tf.cos(x) + dy * y

def program(a, w, total, n):
    b, c, items = a * 0.5, tf.cos(a), tf.TensorArray(a.dtype, 3, element_shape=a.shape).unstack([a, a, a])
"""
VALUES = """tf.sin({x}) * {y}; tf.tanh({x} @ w); {x} * 0.5 + {y} * 0.25; doubled_slope({x}); items.read({i} % 3)
    {x} * tf.gather(w, {i} % 3); tf.reduce_mean({x}, 0) * tf.cos({y}); {x}[::-1] * w[0]; {x} * tf.sin(total)
    tf.reduce_mean(items.stack(), 0); tf.map_fn(lambda row: row * w[1], {x}); {x} if {i} % 2 == 0 else -{y}"""
TESTS = "tf.reduce_sum({x}) > 0.123; {i} % 2 == 1; {i} > 0 and {x}[0, 0] < {y}[0, 1]"


def statements(rng, depth, counters):
    def filled(choices):
        text = rng.choice(choices.replace("\n", ";").split(";")).strip()
        return text.format(x=rng.choice("abc"), y=rng.choice("abc"), i=rng.choice(counters))

    def block(*more):
        return [f"    {line}" for line in statements(rng, depth + 1, [*counters, *more])]

    for _ in range(rng.randint(1, 3)):
        kind, i = rng.choice("set set write effect if for while jump".split()[: 8 if depth < 3 else 4]), f"i{depth}"
        if kind == "write":
            yield filled("items = items.write({i} % 3, {x})")
        elif kind == "effect":
            yield filled("total.assign_add(tf.reduce_mean({x}))")
        elif kind == "if":
            yield from [f"if {filled(TESTS)}:", *block(), "else:", *block()]
        elif kind == "for":
            yield from [filled(f"for {i} in tf.range({{i}}):; for {i} in tf.range(2):"), *block(i)]
        elif kind == "while":
            yield from [f"{i} = tf.constant(0)", f"while {i} < n:", f"    {i} += 1", *block(i)]
        elif kind == "jump":
            jump = rng.choice(["break", "continue", "return a + c"] if len(counters) > 1 else ["return b"])
            yield from [f"if {filled(TESTS)}:", f"    {jump}"]
        yield f"{rng.choice('abc')} = {filled(VALUES)}"


def source_of(seed):
    lines = [*statements(random.Random(seed), 0, ["n"]), "return a * b + c + items.read(1)"]
    return HEADER + "".join(f"    {line}\n" for line in lines)


def check(seed, folder, order=1):
    path = folder / f"program_{seed}.py"
    path.write_text(source_of(seed))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    rng = np.random.default_rng(seed)
    w, total = tf.Variable(rng.standard_normal((3, 3))), tf.Variable(np.float64(0), trainable=False)

    def slopes(program, a, n, order=order):
        with tf.GradientTape() as tape:
            tape.watch(a)
            found = [program(a, w, total, n)] if order == 1 else slopes(program, a, n, order - 1)
            loss = sum(tf.reduce_sum(tf.sin(y)) for y in found)
        return found + [tf.convert_to_tensor(dx) for dx in tape.gradient(loss, [a, w], unconnected_gradients="zero")]

    signature = [tf.TensorSpec([None if seed % 2 else 2, 3], tf.float64), tf.TensorSpec([], tf.int32)]
    inside = tf.function(lambda a, n: slopes(module.program, a, n), signature)
    compiled = tf.function(lambda a, n: module.program(a, w, total, n), signature)
    ways = [
        lambda a, n: slopes(module.program, a, n),
        inside,
        lambda a, n: slopes(lambda a, w, total, n: compiled(a, n), a, n),
    ]
    for n in (2, 0, 3):
        a, results = tf.constant(rng.standard_normal((2, 3))), []
        for way in ways:
            total.assign(0.5)
            with noting(source_of(seed), f"n = {n}, way {len(results)}"):
                results.append([*way(a, tf.constant(n)), total.numpy()])
                for got, want in zip(results[-1], results[0], strict=True):
                    np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_compiled_equals_eager(seed, tmp_path):
    check(seed, tmp_path)


@pytest.mark.parametrize("seed", [5, 20, 28])
def test_second_derivatives(seed, tmp_path):
    check(seed, tmp_path, order=2)
