"""tf.compat.v1.distributions."""

import numpy as np
import tensorflow as tf
from helpers import failure

v1 = tf.compat.v1
D = v1.distributions
A, B = np.float32([[0.5, 1.5, 4.0], [2.0, 3.0, 1.25]]), np.float32([2.5, 1.5, 3.0])
COUNTS, SHARES = np.float32([1, 0, 3]), np.float32([0.2, 0.3, 0.5])
AT_VALUE = "log_prob prob cdf log_cdf survival_function log_survival_function quantile".split()
SUMMARIES = "mean variance stddev mode entropy covariance batch_shape_tensor event_shape_tensor is_scalar_event".split()


def families(a, b):
    return [
        (D.Normal(a, b), SHARES),
        (D.Laplace(a, b), SHARES),
        (D.StudentT(a[0], a[1], b), SHARES),
        (D.Uniform(-a, b), SHARES),
        (D.Gamma(a, b), SHARES),
        (D.Exponential(a), SHARES),
        (D.Beta(a[0], b), SHARES),
        (D.Dirichlet(a[0]), SHARES),
        (D.Bernoulli(a - b), [1, 0, 1]),
        (D.Bernoulli(probs=a / 5), [1, 0, 1]),
        (D.Categorical(a), [[2], [0], [1]]),
        (D.Multinomial(4.0, a), COUNTS),
        (D.DirichletMultinomial(4.0, a), COUNTS),
    ]


def offered(method, *args):
    try:
        return method(*args)
    except NotImplementedError:
        return tf.constant("absent")


def described(a, b):
    return [
        {name: offered(getattr(each, name), value) for name in AT_VALUE}
        | {name: offered(getattr(each, name)) for name in SUMMARIES}
        | {"kl": offered(each.kl_divergence, other), "shape": tf.shape(each.sample([4, 1]))}
        for (each, value), (other, _) in zip(families(a, b), families(a / 2, b + 1))
    ]


def program_v1_distributions():
    return described(tf.constant(A), tf.constant(B))


def program_v1_distributions_in_a_session():
    with tf.Graph().as_default(), v1.Session() as session:
        a = v1.placeholder(tf.float32, [None, 3])
        scores = [each.log_prob(value) for each, value in families(a, tf.constant(B))]
        shapes = [each.sample(5).shape.as_list() for each, _ in families(a, tf.constant(B))]
        return shapes, session.run([scores, [tf.gradients(y, a) for y in scores]], {a: A})


def program_v1_distribution_draws():
    def agrees(each):
        draws = tf.cast(each.sample(4000, seed=1), tf.float32).numpy()
        mean = each.probs.numpy() @ [0, 1, 2] if isinstance(each, D.Categorical) else each.mean()
        return bool(np.all(abs(draws.mean(0) - mean) <= draws.std(0) / 10))

    tf.random.set_seed(0)
    same = [each.sample(2, seed=3) for each in (D.Normal(A, B), D.Bernoulli(A), D.Categorical(A), D.Uniform(A, 9.0))]
    return same, [agrees(each) for each, _ in families(tf.constant(A / 4 + 3), tf.constant(B))]


def program_v1_distribution_edges():
    return [
        D.Normal(0.0, 1.0).log_cdf([-50.0, -10.5, -9.5, 0, 3]),
        D.Normal(0.0, 1.0).copy(scale=3.0).stddev(),
        D.Categorical(probs=[0.0, 1.0]).log_prob(1),
        [D.Bernoulli(probs=1.0).sample(shape) for shape in ((), 2, [tf.constant(2), 3])],
        [each.sample().shape.as_list() for each in (D.Beta(1.0, 2.0), D.Categorical(B), D.Multinomial(2.0, B))],
        failure(lambda: D.Normal(0.0, -1.0, validate_args=True)),
        failure(lambda: D.Gamma(0.5, 1.0, allow_nan_stats=False).mode()),
        failure(lambda: D.Bernoulli(1.0, 0.5)),
        failure(lambda: D.Categorical([1.0, 2.0]).log_prob(2)),
        failure(lambda: D.kl_divergence(D.Normal(0.0, 1.0), D.Uniform())),
    ]
