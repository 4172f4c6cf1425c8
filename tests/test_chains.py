"""Kernels that take turns on pieces of large arrays, against NumPy in float64."""

import numpy as np
import pytest
import scipy.special
import tensorflow as tf
from op_checks import compiled

from headrace.compiler.steps import Buffer
from headrace.targets.cpu import chains

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


@pytest.fixture
def found(monkeypatch):
    """The lengths of the chains that get compiled, as for two cores."""
    lengths, make = [], chains.Chain.__init__

    def noting(self, pieces, *rest):
        lengths.append(len(pieces))
        make(self, pieces, *rest)

    monkeypatch.setattr(chains.Chain, "__init__", noting)
    monkeypatch.setattr(chains, "_best_count", lambda counts, uses, _, best=chains._best_count: best(counts, uses, 2))
    return lengths


def test_attention_and_its_gradient(found):
    q, k, v, dy = (normal(2, 5, 333, 20) for _ in range(4))
    mask = np.tril(np.ones((333, 333), bool))

    def run(q, k, v):
        with tf.GradientTape() as tape:
            tape.watch([q, k, v])
            y = tf.nn.softmax(tf.where(mask, tf.matmul(q, k, transpose_b=True), -1e9)) @ v
        return [y, *tape.gradient(y, [q, k, v], dy)]

    weights = scipy.special.softmax(np.where(mask, q.astype(np.float64) @ k.mT, -1e9), -1)
    pull = dy.astype(np.float64) @ v.mT
    scores = weights * (pull - (pull * weights).sum(-1, keepdims=True))
    expected = [weights @ v, scores @ k, scores.mT @ q, weights.mT @ dy]
    for got, want in zip(compiled(run, *map(tf.constant, (q, k, v))), expected):
        np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max())
    assert max(found) >= 5


def test_long_rows_have_partial_sums_of_their_own(found):
    x = normal(12, 200_000)
    got = compiled(tf.nn.softmax, tf.constant(x))
    np.testing.assert_allclose(got, scipy.special.softmax(x.astype(np.float64), -1), rtol=1e-5)
    assert found


@pytest.mark.parametrize(
    "use",
    [
        lambda m, y: y[::-1] + 1,
        lambda m, y: y - y[:1],
        lambda m, y: m.transpose(y) + y,
        lambda m, y: m.pad(y, [[1, 0], [0, 0]])[:-1] * y,
        lambda m, y: m.pad(y, [[0, 0], [1, 0]])[:, :-1] * y,
        lambda m, y: y @ y[:, :40],
    ],
)
def test_a_step_that_reads_other_pieces_waits_for_them(use):
    x = normal(1152, 1152)
    want = use(np, scipy.special.softmax(x.astype(np.float64), -1))
    got = compiled(lambda x: use(tf, tf.nn.softmax(x)), tf.constant(x))
    np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max())


def test_a_variable_that_every_piece_reads_is_not_overwritten_early():
    x = normal(1152, 1152)
    variable = tf.Variable(x)
    tf.function(lambda: variable.assign(tf.nn.softmax(variable @ variable * 0.01)))()
    np.testing.assert_allclose(variable, scipy.special.softmax(x.astype(np.float64) @ x * 0.01, -1), rtol=1e-4)


def test_tasks_that_differ_only_in_a_number_or_in_their_operands_keep_their_own_code():
    x, y, z = (normal(40, 50) for _ in range(3))

    def run(m, x, y, z):
        return [m.cumsum(a * factor - b, 1) for a, b, factor in ((x, y, 2), (y, z, 2), (z, z, 2), (z, x, 3))]

    got = compiled(lambda *args: run(tf, *args), *map(tf.constant, (x, y, z)))
    np.testing.assert_allclose(got, run(np, x, y, z), atol=1e-4)


def test_a_chain_has_pieces_enough_for_every_core():
    uses = chains._Uses(frozenset([Buffer(6 << 20)]))
    assert [chains._best_count({4, 12, 24, 96}, uses, cores) for cores in (2, 32, 64)] == [12, 96, None]
