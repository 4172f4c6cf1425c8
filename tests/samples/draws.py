import numpy as np

from samples import HOST_OPS, Bad, Departs, Rough, ints, samples
from samples.networks import GENERATOR

HOST_OPS.update(
    f"{kind}CandidateSampler" for kind in ("Uniform", "LogUniform", "LearnedUnigram", "FixedUnigram", "All")
)
HOST_OPS.update(
    """ComputeAccidentalHits ParameterizedTruncatedNormal RandomGamma RandomGammaGrad RandomIndexShuffle RandomPoissonV2
    StatefulRandomBinomial StatelessParameterizedTruncatedNormal StatelessRandomBinomial StatelessRandomGammaV2
    StatelessRandomGammaV3 StatelessRandomPoisson StatelessTruncatedNormal""".split()
)
SEED = dict(seed=ints(3, -4))


@samples("StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal", "StatelessRandomUniformFullInt")
def seeded(draw):
    for dtype in ("uint32", "int64") if "Int" in draw.op_name else ("float32", "float64"):
        yield dict(shape=draw.array([3, 7]), dtype=dtype, **SEED)
    yield Bad(shape=draw.array([3]), seed=ints(1, 2, 3))


@samples("StatelessRandomUniformInt")
def seeded_integers(draw):
    yield dict(shape=draw.array([9]), minval=np.int32(-3), maxval=np.int32(50), **SEED)


@samples("StatelessRandomUniformFullIntV2")
def full_range(draw):
    yield dict(shape=ints(3, 7), dtype=draw.dtype.name, **GENERATOR)


@samples("StatelessRandomGetAlg")
def algorithm(draw):
    yield {}


@samples("StatelessRandomGetKeyCounterAlg")
def key_counter_and_algorithm(draw):
    yield dict(seed=draw.array([7, -1]))


@samples("StatelessMultinomial")
def categories(draw):
    yield dict(logits=draw(3, 11), num_samples=np.int32(7), **SEED)
    yield dict(logits=draw(1, 13), num_samples=np.int32(40), **SEED)
    yield dict(logits=draw(2, 1), num_samples=np.int32(2), output_dtype="int32", **SEED)
    yield Bad(logits=draw(3), num_samples=np.int32(1), **SEED)
    yield Bad(logits=draw(3, 2), num_samples=np.int32(-1), **SEED)


@samples("RandomIndexShuffle")
def index_shuffle(draw):
    yield dict(index=draw.array([0, 3, 9]), seed=ints(1, 2, 3), max_index=draw.array(9))
    yield dict(
        index=draw.array([0, 3]), seed=ints([1, 2, 3], [4, -5, 6]), max_index=draw.array([70000, 10**9]), rounds=8
    )
    yield Bad(index=draw.array(10), seed=ints(1, 2, 3), max_index=draw.array(9))


# These draw from the reference's distributions, but not its values; tests/test_random.py checks the distributions.


@samples("StatelessRandomGammaV2", "StatelessRandomGammaV3")
def gamma(draw):
    keyed = draw.op_name.endswith("3")
    alpha, source = (draw(3, low=0.5), GENERATOR) if keyed else (np.float32([0.5, 1, 4]), SEED)
    yield Departs(shape=ints(4, 3), alpha=alpha, **source)
    yield Bad(shape=ints(3, 4), alpha=alpha, **source)


@samples("RandomGammaGrad")
def gamma_slope(draw):
    yield dict(alpha=draw(5, low=0.3).round(0) + draw.array(0.5), sample=draw(2, 5, low=0.1))


@samples("StatelessRandomPoisson")
def poisson(draw):
    yield Departs(shape=draw.array([4, 2]), lam=np.float32([0.5, 30]), dtype="int32", **SEED)


@samples("StatelessRandomBinomial")
def binomial(draw):
    yield Departs(shape=ints(4, 2), counts=draw.array([3, 40]), probs=draw.array(0.3), **SEED)


@samples("StatelessParameterizedTruncatedNormal")
def truncated(draw):
    given = dict(shape=ints(4, 2), means=draw(2), stddevs=draw(2, low=1), **SEED)
    yield Departs(minvals=draw.array(-1), maxvals=draw.array([0.5, np.inf]), **given)
    yield Bad(minvals=draw.array(1), maxvals=draw.array(0), **given)


@samples("AllCandidateSampler")
def all_candidates(draw):
    yield dict(true_classes=np.array([[1], [0]]), num_true=1, num_sampled=3, unique=True)


@samples("ComputeAccidentalHits")
def accidental_hits(draw):
    yield Rough(true_classes=np.array([[1, 2], [3, 1]]), sampled_candidates=np.array([1, 3, 1]), num_true=2)
    yield Bad(true_classes=np.array([[1, 2]]), sampled_candidates=np.array([1]), num_true=1)
