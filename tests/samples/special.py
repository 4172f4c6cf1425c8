import numpy as np

from samples import HOST_OPS, Bad, Rough, samples

EVERYWHERE = "Dawsn FresnelCos FresnelSin BesselI0 BesselI0e BesselI1 BesselI1e BesselJ0 BesselJ1".split()
POSITIVE = "Lgamma Digamma Expint Spence BesselK0 BesselK0e BesselK1 BesselK1e BesselY0 BesselY1".split()
DOMAINS = (
    dict.fromkeys(EVERYWHERE, (-3, 3))
    | dict.fromkeys(POSITIVE, (0.2, 5))
    | {"Erfinv": (-0.9, 0.9), "Ndtri": (0.1, 0.9)}
)
HOST_OPS.update(DOMAINS, "Betainc Igamma IgammaGradA Igammac Polygamma SobolSample Zeta".split())


@samples(*DOMAINS)
def unary(draw):
    low, high = DOMAINS[draw.op_name]
    yield dict(x=draw(2, 7, low=low, high=high))
    if draw.op_name in ("Lgamma", "Digamma", "Erfinv", "Ndtri"):
        yield Rough(x=draw.array([0, 1, -1, -2.5, np.inf, -np.inf, np.nan]))


# These lack a derivative by some argument; test_math.py checks those that they have.
@samples("Igamma", "Igammac")
def incomplete_gamma(draw):
    yield Rough(a=draw(3, 1, low=0.2, high=9), x=draw(5, low=0.1, high=12))
    yield Bad(a=draw(2), x=draw(3))


@samples("Polygamma")
def polygamma(draw):
    yield Rough(a=draw.array([[0], [1], [2], [1.5], [-1]]), x=draw(5, low=0.5))


@samples("Zeta")
def zeta(draw):
    yield Rough(x=draw(3, 1, low=1.2), q=draw(5, low=0.5))
    yield Rough(x=draw.array([1, 0.5, 2, 2, 2.5, 3]), q=draw.array([1, 1, 0, -1.5, -1.5, -1]))


@samples("Betainc")
def incomplete_beta(draw):
    yield Rough(a=draw(6, low=0.3), b=draw(low=1), x=draw(6, low=0, high=1))
    yield Bad(a=draw(2, 1), b=draw(2), x=draw())


@samples("SobolSample")
def sobol(draw):
    yield dict(dim=np.int32(40), num_results=np.int32(50), skip=np.int32(9), dtype=draw.dtype.name)
    yield Bad(dim=np.int32(0), num_results=np.int32(2), skip=np.int32(0), dtype=draw.dtype.name)
