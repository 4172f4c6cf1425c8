import numpy as np

from samples import HOST_OPS, Bad, Rough, samples

HOST_OPS.update(["Dequantize", "QuantizeV2", "QuantizedConcat"])


@samples(
    *[f"FakeQuantWithMinMax{kind}{end}" for kind in ("Args", "Vars", "VarsPerChannel") for end in ("", "Gradient")]
)
def fake(draw):
    names = ["gradients", "inputs"] if draw.op_name.endswith("Gradient") else ["inputs"]
    given = {name: draw.rng.uniform(-3, 3, (5, 4)).astype(np.float32) for name in names}
    ranges = [(-1.1, 2.0), (0.5, 2.5), (-2.0, -0.3), (0.0, 0.0)]
    if "PerChannel" in draw.op_name:
        ranges = [np.float32(ranges).T]
    else:
        ranges = np.float32(ranges) if "Vars" in draw.op_name else ranges[:3]
    for low, high in ranges:
        yield dict(min=low, max=high, **given)
        yield dict(min=low, max=high, num_bits=3, narrow_range=True, **given)
    yield Bad(min=low, max=high, num_bits=1, **given)


@samples("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def round_trip(draw):
    given = dict(input=draw(3, 5), input_min=draw.array(-1), input_max=draw.array(2))
    bits = dict(num_bits=4 if draw.dtype.itemsize > 2 else 8)  # 16-bit floats round to a neighbouring step
    yield Rough(**given)
    yield Rough(range_given=True, narrow_range=True, round_mode="HALF_UP", **given, **bits)
    yield Rough(range_given=True, signed_input=False, **given, **bits)
    yield Rough(input=draw(2, 5), input_min=draw(2, high=0), input_max=draw(2, low=0), axis=0, **bits)
    yield Bad(given, input_min=draw.array(3), range_given=True)


@samples("QuantizeAndDequantizeV4Grad")
def round_trip_backprop(draw):
    yield dict(gradients=draw(2, 5), input=draw(2, 5), input_min=draw.array(-1), input_max=draw.array(2))
    yield dict(gradients=draw(2, 5), input=draw(2, 5), input_min=draw(2, high=0), input_max=draw(2, low=0), axis=0)
