import numpy as np

from samples import Bad, BadOnlyHere, Departs, Rough, samples

EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -1.5, 1e-3, 40.0, -40.0, 200.0, -200.0, np.inf, -np.inf, np.nan]
DOMAINS = {name: (0.1, 4) for name in ("Sqrt", "Rsqrt", "Log", "Log1p", "Reciprocal", "Inv")}
DOMAINS |= {"Acosh": (1.1, 4), "Tan": (-1.2, 1.2)} | dict.fromkeys(("Asin", "Acos", "Atanh"), (-0.9, 0.9))


def unary(name):
    def sampler(draw):
        low, high = DOMAINS.get(draw.op_name, (-3, 3))
        rounds_integers = draw.op_name == "Round" and not draw.is_float
        yield (Departs if rounds_integers else dict)({name: draw(draw.size(), 19, low=low, high=high)})
        yield {name: draw(0, 2)}
        if draw.is_float:
            yield Rough({name: draw.array(EDGES[:-3])})
            yield (Departs if draw.op_name == "Erf" else Rough)({name: draw.array(EDGES[-3:])})

    return sampler


samples(
    *"""Abs Neg Sign Square Sqrt Rsqrt Reciprocal Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan Sinh
    Cosh Tanh Asinh Acosh Atanh Erf Erfc Sigmoid Floor Ceil Rint Round IsNan IsInf IsFinite
    Inv PopulationCount LogicalNot Invert ZerosLike OnesLike""".split()
)(unary("x"))
samples("Relu", "Relu6", "Elu", "Selu", "Softplus", "Softsign", "LeakyRelu")(unary("features"))
samples("Conj", "Identity", "StopGradient", "Shape", "Size", "Rank", "Snapshot", "GuaranteeConst")(unary("input"))


@samples(
    *"""Add AddV2 Sub Mul RealDiv Div FloorDiv TruncateDiv FloorMod Mod TruncateMod Maximum Minimum DivNoNan
    MulNoNan Atan2 SquaredDifference BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift
    LogicalAnd LogicalOr Less LessEqual Greater GreaterEqual Equal NotEqual""".split()
)
def binary(draw):
    rows = draw.size()
    yield dict(x=draw(rows, 17), y=draw(rows, 17, low=0.6, high=2))
    yield dict(x=draw(rows, 1, 3), y=draw(4, 1, low=-2, high=-0.7))
    yield Bad(x=draw(2, 3), y=draw(4))
    if draw.dtype.kind == "f" and draw.dtype.itemsize > 2 and draw.op_name != "TruncateDiv":
        yield Rough(x=draw.array(EDGES)[:, None], y=draw.array([0.0, 1.0, -2.0, np.inf, np.nan]))
    if draw.dtype.kind in "iu" and draw.op_name.endswith(("Div", "Mod")):
        yield (BadOnlyHere if draw.op_name.startswith(("Truncate", "Mod")) else Bad)(x=draw(3), y=draw.array([1, 0, 2]))


@samples("Pow")
def power(draw):
    yield dict(x=draw(3, 5, low=0.5), y=draw(5, low=0, high=2) // 2 if draw.dtype.kind == "i" else draw(5))
    yield Rough(x=draw(7), y=draw.array(3))
    if draw.is_float:
        yield Rough(x=draw.array(EDGES)[:, None], y=draw.array([0.0, 1.0, -2.0, 3.0, 0.5, np.inf, np.nan]))
    if draw.dtype.kind == "i":
        yield Bad(x=draw(2), y=draw.array([1, -1]))


@samples("SelectV2")
def select(draw):
    yield dict(condition=draw.rng.random((3, 1)) < 0.5, t=draw(3, 18), e=draw(18))
    yield Bad(condition=np.ones(2, bool), t=draw(3), e=draw(3))


@samples("AddN")
def add_n(draw):
    yield dict(inputs=[draw(2, 5) for _ in range(3)])
    yield Bad(inputs=[draw(2), draw(3)])


@samples("Cast")
def cast(draw):
    if draw.dtype.kind != "O":
        for target in ("float32", "float64", "float16", "bfloat16", "int32", "int64", "uint8", "bool", "complex64"):
            yield (dict if target == "float64" else Rough)(x=draw(21, low=0 if target == "uint8" else -3), DstT=target)


@samples("Bitcast")
def bitcast(draw):
    if draw.dtype.kind != "c":
        yield Rough(input=draw(3, 5), type="uint8")
        yield Rough(input=draw(3, *[8 // draw.dtype.itemsize] * (draw.dtype.itemsize < 8)), type="int64")


@samples("Angle", "Real", "Imag", "ComplexAbs")
def complex_parts(draw):
    yield {"x" if draw.op_name == "ComplexAbs" else "input": draw(4), "Tout": draw(1).real.dtype.name}


@samples("Complex")
def make_complex(draw):
    yield dict(real=draw(2, 3), imag=draw(3), Tout=f"complex{16 * draw.dtype.itemsize}")


@samples("CheckNumerics")
def check_numerics(draw):
    yield dict(tensor=draw(5), message="fine")
    yield Bad(tensor=draw.array([1, np.nan]), message="not fine")


@samples("Xlogy", "Xlog1py", "Xdivy")
def guarded_products(draw):
    yield dict(x=draw(3, 17), y=draw(17, low=0.5))
    yield dict(x=draw.array([0, 0, 1]), y=draw(3, low=0.5))
    if draw.is_float:
        yield Rough(x=draw.array([[0], [2]]), y=draw.array([0, -1, -2, np.inf, np.nan]))


@samples("NextAfter")
def next_after(draw):
    yield Rough(x1=draw.array(EDGES)[:, None], x2=draw.array(EDGES))


@samples("ClipByValue")
def clip(draw):
    yield dict(t=draw(3, 7), clip_value_min=draw.array(1), clip_value_max=draw(3, 7, low=1.5))
    yield Bad(t=draw(3, 2), clip_value_min=draw(2), clip_value_max=draw())


@samples("ApproximateEqual")
def approximately_equal(draw):
    yield dict(x=draw(9), y=draw(9), tolerance=2.0)
