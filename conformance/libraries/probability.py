"""TensorFlow Probability at work. Run with differ.py. Samples are compared by their shapes or their moments."""

import numpy as np
from releases import PROBABILITY, importing, normal, reset


def start():
    import tensorflow as tf
    import tensorflow_probability as tfp

    return tf, tfp, tfp.distributions, tfp.bijectors


def is_near(value, expected, tolerance):
    return bool(np.abs(np.asarray(value) - expected).max() < tolerance)


def program_distributions():
    tf, _, tfd, _ = start()
    tril, probs = [[1.0, 0.0], [0.5, 2.0]], [0.2, 0.3, 0.5]
    cases = [
        *((kind(2.0, 3.0), 0.4) for kind in (tfd.Beta, tfd.InverseGamma, tfd.Weibull, tfd.Kumaraswamy, tfd.VonMises)),
        *((kind(0.5, 1.5), 0.9) for kind in (tfd.Laplace, tfd.Logistic, tfd.Cauchy, tfd.Gumbel, tfd.LogNormal)),
        *((kind(2.5), 2.0) for kind in (tfd.Poisson, tfd.Exponential, tfd.Chi2, tfd.HalfNormal, tfd.Zipf)),
        *((kind(5.0, probs=0.3), 2.0) for kind in (tfd.Binomial, tfd.NegativeBinomial)),
        (tfd.TruncatedNormal(0.0, 1.0, -1.0, 2.0), 0.5),
        (tfd.Multinomial(4.0, probs=probs), [1.0, 1.0, 2.0]),
        (tfd.OneHotCategorical(probs=probs), [0, 1, 0]),
        (tfd.RelaxedOneHotCategorical(0.5, probs=probs), probs),
        (tfd.WishartTriL(3.0, tril), np.eye(2, dtype="float32")),
        (tfd.LKJ(2, 1.5), [[1.0, 0.3], [0.3, 1.0]]),
        (tfd.MultivariateNormalDiagPlusLowRank([0.0, 1.0], [1.0, 2.0], [[1.0], [0.5]]), [0.5, 0.5]),
        (
            tfd.MultivariateStudentTLinearOperator(4.0, [0.0, 1.0], tf.linalg.LinearOperatorLowerTriangular(tril)),
            [1, 1],
        ),
        (tfd.Mixture(tfd.Categorical(probs=[0.4, 0.6]), [tfd.Normal(0.0, 1.0), tfd.Uniform(0.0, 2.0)]), 0.5),
        (tfd.Sample(tfd.Independent(tfd.Normal(tf.zeros((2, 3)), 1.0), 1)[0], 2), normal(2, 3)),
        (tfd.Empirical([1.0, 2.0, 2.0]), 2.0),
    ]
    results = {}
    for distribution, x in cases:
        found = [distribution.log_prob(x), tf.function(distribution.log_prob)(np.float32(x).tolist())]
        for name in ("mean", "variance", "entropy", "mode"):
            try:
                found.append(getattr(distribution, name)())
            except NotImplementedError:
                found.append(None)
        results[distribution.name] = found, distribution.sample(3, seed=(1, 2)).shape.as_list(), str(distribution)
    return results


def program_bijectors():
    tf, _, _, tfb = start()
    x, results = tf.constant(normal(2, 6, scale=0.5)), {}
    scalar = [
        tfb.Exp(),
        tfb.Sigmoid(0.0, 2.0),
        tfb.Tanh(),
        tfb.SinhArcsinh(0.3, 1.2),
        tfb.NormalCDF(),
        tfb.SoftClip(-1.0),
    ]
    spline = tfb.RationalQuadraticSpline([0.5, 1.5], [1.2, 0.8], [2.0])
    coupling = tfb.RealNVP(3, shift_and_log_scale_fn=lambda part, _: (part * 2, tf.tanh(part)))
    vector = [tfb.Cumsum(), tfb.Ascending(), tfb.Permute([1, 0, 3, 2, 5, 4]), coupling]
    vector += [tfb.CorrelationCholesky(), tfb.Reshape([2, 3]), tfb.Blockwise([tfb.Exp(), tfb.Identity()], [2, 4])]
    vector += [
        tfb.ScaleMatvecTriL(np.tril(normal(6, 6)) + 3 * np.eye(6, dtype="float32")),
        tfb.DiscreteCosineTransform(),
    ]
    for bijector in [*scalar, spline, *vector]:
        y = bijector.forward(x)
        log_det = tf.function(bijector.forward_log_det_jacobian)(x, 1)
        results[bijector.name] = y, bijector.inverse(y + 0), log_det
    return results


def program_joint_models():
    tf, _, tfd, _ = start()

    @tfd.JointDistributionCoroutineAutoBatched
    def model():
        scale = yield tfd.HalfNormal(1.0, name="scale")
        weights = yield tfd.Normal(tf.zeros(2), scale, name="weights")
        yield tfd.Normal(tf.linalg.matvec(normal(5, 2), weights), 0.5, name="y")

    chain = tfd.JointDistributionSequential([tfd.Normal(0.0, 1.0), lambda a: tfd.Normal(a, 2.0)])
    values, pinned = (np.abs(normal(3)), normal(3, 2), normal(3, 5)), model.experimental_pin(y=normal(5))
    hidden = tfd.HiddenMarkovModel(
        tfd.Categorical([0.0, 1.0]), tfd.Categorical([[1.0, 0.0], [0.0, 2.0]]), tfd.Normal([0.0, 2.0], 1.0), 5
    )
    shapes = [part.shape.as_list() for part in model.sample(4, seed=1)]
    sequence = (
        hidden.log_prob(normal(5)),
        hidden.posterior_mode(normal(5)),
        hidden.posterior_marginals(normal(5)).logits,
    )
    return (
        model.log_prob(values),
        chain.log_prob([0.5, 1.0]),
        pinned.unnormalized_log_prob(values[:2]),
        shapes,
        sequence,
    )


def program_mcmc():
    tf, tfp, tfd, tfb = start()
    mcmc, target, results = tfp.mcmc, tfd.Normal([1.0, -1.0], [0.5, 1.0]), {}

    def log_prob(x):
        return tf.reduce_sum(target.log_prob(x), -1)

    hamiltonian = mcmc.TransformedTransitionKernel(mcmc.HamiltonianMonteCarlo(log_prob, 0.3, 3), tfb.Scale(2.0))
    kernels = {
        "hamiltonian": mcmc.SimpleStepSizeAdaptation(hamiltonian, 50),
        "nuts": mcmc.DualAveragingStepSizeAdaptation(mcmc.NoUTurnSampler(log_prob, 0.5, 4), 50),
        "walk": mcmc.RandomWalkMetropolis(log_prob),
        "langevin": mcmc.MetropolisAdjustedLangevinAlgorithm(log_prob, 0.4),
    }
    for name, kernel in kernels.items():
        run = tf.function(mcmc.sample_chain, autograph=False)
        states = run(200, tf.zeros((16, 2)), kernel=kernel, num_burnin_steps=80, trace_fn=None, seed=(3, 4))
        results[name] = is_near(tf.reduce_mean(states, (0, 1)), [1, -1], 0.3), states.shape.as_list()
    eager = mcmc.sample_chain(2, tf.zeros(2), kernel=kernels["nuts"], trace_fn=None, seed=1).shape.as_list()
    chains = normal(50, 4, 2)
    return results, eager, mcmc.effective_sample_size(chains), mcmc.potential_scale_reduction(chains)


def program_variational():
    import tf_keras

    tf, tfp, tfd, tfb = start()
    posterior = tfd.Normal(tf.Variable(0.0), tfp.util.TransformedVariable(1.0, tfb.Softplus()))
    optimizer = tf_keras.optimizers.Adam(0.1)
    losses = tfp.vi.fit_surrogate_posterior(tfd.Normal(2.0, 0.5).log_prob, posterior, optimizer, 150, sample_size=64)
    x = tf.Variable([1.0, -2.0])
    trace = tfp.math.minimize(lambda: tf.reduce_sum((x - 3) ** 2), 5, tf_keras.optimizers.SGD(0.1))
    joint = tfp.experimental.vi.build_factored_surrogate_posterior([[2], []], [tfb.Identity(), tfb.Exp()])
    moments = is_near([posterior.mean(), posterior.stddev()], [2, 0.5], 0.25)
    return losses.shape.as_list(), moments, trace, len(joint.trainable_variables)


def program_distributions_as_arguments():
    tf, tfp, tfd, tfb = start()
    loc, scale = tf.Variable(1.0), tfp.util.TransformedVariable(2.0, tfb.Exp())
    score = tf.function(lambda distribution, x: distribution.log_prob(x))
    with tf.GradientTape() as tape:
        loss = score(tfd.Normal(loc, scale), 0.5)
    gradients = tape.gradient(loss, [loc, *scale.trainable_variables])
    made = tf.function(lambda x: tfd.MultivariateNormalDiag(x, tf.exp(x)))(tf.ones(2))
    step = lambda n, d: (n + 1, tfd.Normal(d.loc + 1, d.scale))  # noqa: E731
    _, looped = tf.function(lambda: tf.while_loop(lambda n, _: n < 3, step, (0, tfd.Normal(0.0, 1.0))))()
    module = tf.Module()
    module.distribution = tfd.Normal(loc, scale)
    module.score = tf.function(module.distribution.log_prob, input_signature=[tf.TensorSpec([])])
    tf.saved_model.save(module, "m")
    loaded = tf.saved_model.load("m")
    return loss, gradients, made.stddev(), looped.mean(), scale * 2 + [1.0], loaded.score(0.5)


def program_gaussian_process_and_time_series():
    tf, tfp, tfd, _ = start()
    amplitude, x, y = tf.Variable(1.5, dtype="float64"), normal(6, 1).astype(float), normal(6, seed=1).astype(float)
    kernel = tfp.math.psd_kernels.MaternThreeHalves(amplitude) + tfp.math.psd_kernels.ExponentiatedQuadratic(amplitude)
    with tf.GradientTape() as tape:
        loss = tfd.GaussianProcess(kernel, x, observation_noise_variance=0.1).log_prob(y)
    regression = tfd.GaussianProcessRegressionModel(kernel, x[:2] + 0.1, x, y, 0.1)
    series = normal(12)
    parts = [tfp.sts.LocalLinearTrend(observed_time_series=series), tfp.sts.Seasonal(3, observed_time_series=series)]
    model = tfp.sts.Sum(parts, observed_time_series=series)
    parameters = [tf.constant([0.5])] * len(model.parameters)
    forecast = tfp.sts.forecast(model, series, parameters, 3)
    likelihood = tf.function(model.make_state_space_model(12, parameters).log_prob)(series[:, None])
    return loss, tape.gradient(loss, amplitude), regression.mean(), regression.stddev(), forecast.mean(), likelihood


def program_numerics():
    tf, tfp, _, _ = start()
    x, math, stats = normal(20, 3), tfp.math, tfp.stats

    def bowl(v):
        return tf.reduce_sum((v - [1.0, 2.0]) ** 2 * [1.0, 3.0])

    minima = [
        tfp.optimizer.bfgs_minimize(lambda v: math.value_and_gradient(bowl, v), tf.zeros(2)).position,
        tf.round(tfp.optimizer.nelder_mead_minimize(bowl, initial_vertex=tf.ones(2), max_iterations=30).position),
        math.find_root_chandrupatla(lambda v: v**3 - 2, 0.0, 3.0).estimated_root,
        math.ode.DormandPrince().solve(lambda t, y: -y, 0.0, tf.ones(2), [0.5, 1.0]).states,
        tfp.glm.fit(x, np.float32(x[:, 0] + normal(20, seed=1) > 0), tfp.glm.Bernoulli(), maximum_iterations=5)[0],
    ]
    special = [math.lambertw(x**2), math.bessel_ive(1.5, x**2), math.owens_t(x, x), math.log_cosh(x), math.erfcx(x)]
    summaries = [stats.percentile(x, [10.0, 50.0], 0), stats.covariance(x), stats.auto_correlation(x, 0, 3)]
    summaries += [stats.histogram(x, [-9.0, 0.0, 9.0]), math.interp_regular_1d_grid([0.3], 0.0, 1.0, x[:, 0])]
    return minima, special, summaries, math.reduce_kahan_sum(x).total, math.scan_associative(tf.add, x)


def program_layers():
    import tf_keras as keras

    tf, tfp, tfd, tfb = start()
    x, y, layers = normal(8, 3), normal(8, 1), tfp.layers
    head = layers.DistributionLambda(lambda t: tfd.Normal(t[..., :1], 0.1 + tf.nn.softplus(t[..., 1:])))
    model = keras.Sequential([keras.layers.Dense(2, input_shape=(3,)), head])
    reset(model.trainable_variables)
    model.compile("sgd", lambda y, distribution: -distribution.log_prob(y))
    history = model.fit(x, y, 4, 2, shuffle=False, verbose=0).history
    prior = layers.KLDivergenceRegularizer(tfd.MultivariateNormalDiag(tf.zeros(2)))
    stack = [layers.Convolution1DFlipout(2, 1), keras.layers.Flatten(), layers.DenseReparameterization(5)]
    bayesian = keras.Sequential([*stack, layers.MultivariateNormalTriL(2, activity_regularizer=prior)])
    bayesian.compile("adam", "mse")
    finite = bool(np.isfinite(bayesian.fit(x[..., None], x[:, :2], verbose=0).history["loss"][0]))
    network = tfb.AutoregressiveNetwork(2, hidden_units=[4], kernel_initializer="ones")
    flow = tfd.TransformedDistribution(tfd.Sample(tfd.Normal(0.0, 1.0), 3), tfb.MaskedAutoregressiveFlow(network))
    return history, model(x).stddev(), finite, flow.log_prob(x * 0.1), flow.sample(2).shape.as_list()


importing(PROBABILITY, globals())
