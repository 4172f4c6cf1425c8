"""The distributions of random draws, against SciPy; conformance/programs/networks.py compares the streams."""

import numpy as np
import pytest
import tensorflow as tf
from op_checks import check_gradients
from scipy import stats

COUNT, SEED = 4000, [1, 2]
random = tf.random


def threefry():
    return random.Generator.from_seed(1, "threefry")


CONTINUOUS = {
    "gamma": (lambda: random.gamma([COUNT], 0.4, 2.0, seed=1), stats.gamma(0.4, scale=0.5)),
    "stateless gamma": (lambda: random.stateless_gamma([COUNT], SEED, 7.0), stats.gamma(7)),
    "far tail": (
        lambda: random.stateless_parameterized_truncated_normal([COUNT], SEED, 1.0, 2.0, 81.0, np.inf),
        stats.truncnorm(40, np.inf, 1, 2),
    ),
    "truncated": (lambda: random.truncated_normal([COUNT], seed=1), stats.truncnorm(-2, 2)),
    "threefry normal": (lambda: threefry().normal([COUNT]), stats.norm()),
    "threefry truncated": (lambda: threefry().truncated_normal([COUNT]), stats.truncnorm(-2, 2)),
    "threefry uniform": (lambda: random.stateless_uniform([COUNT], SEED, alg="threefry"), stats.uniform()),
}
WEIGHTS = np.array([1.0, 4.0, 0.0, 3.0])
WEIGHTED = stats.rv_discrete(values=(range(4), WEIGHTS / 8))
DISCRETE = {
    "poisson": (lambda: random.poisson([COUNT], 3.0, seed=1), stats.poisson(3)),
    "stateless poisson": (lambda: random.stateless_poisson([COUNT], SEED, 50.0), stats.poisson(50)),
    "binomial": (lambda: random.stateless_binomial([COUNT], SEED, 20.0, 0.3), stats.binom(20, 0.3)),
    "generator binomial": (lambda: threefry().binomial([COUNT], 5.0, 0.5), stats.binom(5, 0.5)),
    "categorical": (lambda: random.categorical(tf.math.log([WEIGHTS]), COUNT, seed=1)[0], WEIGHTED),
    "unigrams": (
        lambda: random.fixed_unigram_candidate_sampler([[0]], 1, COUNT, False, 4, unigrams=WEIGHTS, seed=1)[0],
        WEIGHTED,
    ),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_draws_follow_their_distribution(name):
    draw, distribution = CONTINUOUS[name]
    assert stats.kstest(tf.function(draw)() if "threefry" not in name else draw(), distribution.cdf).pvalue > 1e-3


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_draws_follow_their_distribution(name):
    draw, distribution = DISCRETE[name]
    values = np.sort(draw())
    assert abs(np.searchsorted(values, values, "right") / COUNT - distribution.cdf(values)).max() < 0.03


def test_threefry_gives_the_published_answer():
    """The all-zero and all-one vectors of Random123."""
    for word, expected in [(0, [0x6B200159, 0x99BA4EFE]), (-1, [0x1CB996FC, 0xBB002BE7])]:
        generator = random.Generator.from_key_counter(word, [word], "threefry")
        draw = tf.function(lambda g=generator: g.uniform_full_int([2], tf.uint32))
        assert draw().numpy().tolist() == expected
        assert generator.state.numpy().tolist() == [word + 512, word]


@pytest.mark.parametrize("count", [2, 3, 50, 3000])
def test_shuffle_equals_swapping_one_by_one(count):
    words = random.stateless_uniform([count], SEED, None, dtype=tf.uint32).numpy().tolist()
    order = list(range(count))
    for i in range(count - 1):
        j = i + words[i] % (count - i)
        order[i], order[j] = order[j], order[i]
    assert random.experimental.stateless_shuffle(tf.range(count), SEED).numpy().tolist() == order


@pytest.mark.parametrize("largest", [0, 9, 65535, 65536])
def test_index_shuffle_is_a_permutation(largest):
    places = random.experimental.index_shuffle(tf.range(largest + 1), SEED, largest)
    np.testing.assert_array_equal(np.sort(places), np.arange(largest + 1))


def test_a_gamma_sample_keeps_its_quantile_as_alpha_moves():
    alpha = tf.constant([0.3, 2.0, 500.0], tf.float64)
    with tf.GradientTape() as tape:
        tape.watch(alpha)
        sample = random.stateless_gamma([3], SEED, alpha, dtype=tf.float64)
    above, below = (stats.gamma.ppf(stats.gamma.cdf(sample, alpha), alpha.numpy() + step) for step in (1e-5, -1e-5))
    np.testing.assert_allclose(tape.gradient(sample, alpha), (above - below) / 2e-5, 1e-5)


def test_truncated_normal_samples_are_differentiable():
    parameters = [tf.constant(pair, tf.float64) for pair in ([0.3, -1], [1.5, 0.7], [-1, 0.5], [2, 3])]
    check_gradients(lambda *p: [random.stateless_parameterized_truncated_normal([3, 2], SEED, *p)], parameters, 1)


def test_the_global_generator_can_be_replaced():
    before = random.get_global_generator()
    random.set_global_generator(random.Generator.from_seed(3))
    try:
        assert random.get_global_generator().uniform([]) == random.Generator.from_state([3, 0, 0], "philox").uniform([])
    finally:
        random.set_global_generator(before)
    assert before.key != random.Generator.from_non_deterministic_state().key


@pytest.mark.parametrize(
    "call",
    [
        lambda: random.stateless_poisson([2], SEED, [np.nan, np.inf]),
        lambda: random.uniform_candidate_sampler([[0]], 1, 5, True, 4),
        lambda: random.uniform_candidate_sampler([[4]], 1, 2, True, 4),
        lambda: random.fixed_unigram_candidate_sampler([[0]], 1, 3, True, 4, unigrams=[1, 0, 0, 1]),
    ],
)
def test_impossible_draws_are_refused_instead_of_hanging(call):
    with pytest.raises(tf.errors.InvalidArgumentError):
        call()


def test_unigrams_can_come_from_a_file(tmp_path):
    (tmp_path / "words").write_text("a,b,1\n#c,3\n")
    found = random.fixed_unigram_candidate_sampler([[1]], 1, 8, False, 2, str(tmp_path / "words"))
    assert found.true_expected_count == 6
