"""Samples for resizing, warping, colour, boxes and codecs."""

import io

import numpy as np
from PIL import Image

from samples import HOST_OPS, Bad, Departs, Rough, ints, samples

CENTRINGS = {}, {"align_corners": True}, {"half_pixel_centers": True}
KERNELS = "lanczos1 lanczos3 lanczos5 gaussian box triangle keyscubic mitchellcubic".split()


def floats(*values):
    return np.array(values, np.float32)


def noise(draw, *shape):
    return draw.rng.random(shape, np.float32)


def is_main(draw):
    """Every option is tried in float32, and one in each other dtype."""
    return draw.dtype == np.float32


# Results in float32 are too coarse for finite differences; test_image.py checks those gradients.


@samples("ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor", "ResizeNearestNeighborGrad", "ResizeArea")
def resize(draw):
    name, kind = "grads" if "Grad" in draw.op_name else "images", dict if "Nearest" in draw.op_name else Rough
    x = {name: draw(2, 5, 7, 3)}
    for centring in CENTRINGS[: 1 if not is_main(draw) else 2 if draw.op_name == "ResizeArea" else 3]:
        yield kind(size=ints(8, 3), **x, **centring)
    if is_main(draw):
        yield kind(size=ints(1, 7), **x, align_corners=True)
        yield Bad(size=ints(0, 3), **x)
        yield Bad(size=ints(3), **x)


@samples("ResizeBilinearGrad", "ResizeBicubicGrad")
def resize_transposed(draw):
    for centring in CENTRINGS if is_main(draw) else CENTRINGS[2:] * (draw.dtype != np.float64):
        yield Rough(grads=noise(draw, 2, 8, 3, 2), original_image=draw(2, 5, 7, 2), **centring)


@samples("ScaleAndTranslate", "ScaleAndTranslateGrad")
def scale_and_translate(draw):
    x = draw(1, 9, 5, 2)
    common = (
        dict(grads=draw(1, 4, 8, 2), original_image=x) if "Grad" in draw.op_name else dict(images=x, size=ints(4, 8))
    )
    common |= dict(scale=floats(0.4, 1.7), translation=floats(0.3, -1))
    for number, kernel in enumerate(KERNELS if is_main(draw) else KERNELS[:1]):
        yield Rough(kernel_type=kernel, antialias=number % 3 != 1, **common)
    yield Bad(kernel_type="unheard", **common)


BOXES = dict(boxes=floats([0.1, 0.2, 0.8, 0.7], [0.9, 1.2, -0.2, 0.1], [0, 0, 1, 1]), box_ind=ints(1, 0, 1))


@samples("CropAndResize")
def crop(draw):
    yield Rough(image=draw(2, 5, 7, 3), crop_size=ints(4, 3), extrapolation_value=2.0, **BOXES)
    if is_main(draw):
        yield Rough(image=draw(2, 5, 7, 3), crop_size=ints(1, 5), method="nearest", **BOXES)
        yield Bad(image=draw(2, 5, 7, 3), crop_size=ints(0, 5), **BOXES)
        yield Bad(BOXES, image=draw(2, 5, 7, 3), crop_size=ints(1, 5), boxes=BOXES["boxes"] * np.nan)


@samples("CropAndResizeGradBoxes")
def crop_boxes_gradient(draw):
    yield dict(grads=noise(draw, 3, 4, 1, 2), image=draw(2, 5, 7, 2), **BOXES)


@samples("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def transform(draw):
    common = dict(images=draw(2, 5, 7, 2), output_shape=ints(6, 8))
    common |= {"fill_value": np.float32(2)} if "V3" in draw.op_name else {}
    transforms = floats([2.9, 0.43, -9.1, -0.7, 3.1, -4.3, 0.01, 0.02], [0.8, -0.61, 1.2, 0.6, 0.83, -1.1, 0, 0])
    yield Rough(transforms=transforms[1:], interpolation="NEAREST", **common)
    for mode in ("CONSTANT", "REFLECT", "WRAP", "NEAREST") if is_main(draw) and "V3" in draw.op_name else ():
        yield Rough(transforms=transforms, interpolation="BILINEAR", fill_mode=mode, **common)
    yield Bad(transforms=transforms[:, :6], interpolation="NEAREST", **common)


@samples("ExtractGlimpseV2")
def glimpse(draw):
    common = dict(input=noise(draw, 2, 6, 7, 2), size=ints(3, 4), uniform_noise=False, noise="zero")
    for centered in False, True:
        yield dict(offsets=floats([0.3, -0.9], [0.7, 0.1]), centered=centered, **common)
        yield dict(offsets=floats([1, -1.5], [2.5, 4]), centered=centered, normalized=False, **common)
    yield Bad(offsets=floats([0, 0]), **common)


@samples("ExtractImagePatches")
def image_patches(draw):
    common = dict(images=draw(2, 5, 6, 2), ksizes=[1, 2, 3, 1])
    yield dict(strides=[1, 2, 1, 1], rates=[1, 1, 2, 1], padding="SAME", **common)
    if is_main(draw):
        yield dict(strides=[1, 2, 3, 1], rates=[1, 1, 1, 1], padding="VALID", **common)


@samples("ExtractVolumePatches")
def volume_patches(draw):
    yield dict(input=draw(1, 3, 4, 3, 2), ksizes=[1, 2, 3, 1, 1], strides=[1, 1, 2, 2, 1], padding="SAME")


@samples("RGBToHSV", "HSVToRGB")
def colour_space(draw):
    kind = Departs if draw.dtype.itemsize == 2 else dict  # the reference rounds each step to 16 bits
    yield kind(images=draw(4, 5, 3, low=0, high=1))
    if is_main(draw):
        yield Rough(images=draw.array([[0, 0, 0], [1, 1, 1], [1, 1, 0], [0, 0.5, 0.5]]))


@samples("AdjustHue", "AdjustSaturation", "AdjustContrastv2")
def adjust(draw):
    name = {"AdjustHue": "delta", "AdjustSaturation": "scale", "AdjustContrastv2": "contrast_factor"}[draw.op_name]
    for amount, low in (0.75, 0), (-0.25, -1), (1.5, -1):
        yield Rough(images=draw(2, 4, 5, 3, low=low, high=2), **{name: np.float32(amount)})
    yield Bad(images=draw(5, 3), **{name: np.float32(1)})


def boxes_in(draw, *shape):
    corners = noise(draw, *shape, 2) * 0.7
    return np.concatenate([corners, corners + 0.2 + noise(draw, *shape, 2) * 0.3], -1)


@samples("NonMaxSuppressionV3", "NonMaxSuppressionV4", "NonMaxSuppressionV5")
def suppression(draw):
    count, version = 600 if is_main(draw) else 9, int(draw.op_name[-1])
    common = dict(boxes=draw.array(boxes_in(draw, count)), scores=draw(count, low=0, high=1))
    common |= dict(iou_threshold=draw.array(0.4), score_threshold=draw.array(0.1))
    common |= {"soft_nms_sigma": draw.array(0)} if version == 5 else {}
    yield dict(max_output_size=np.int32(5), **common)
    yield dict(max_output_size=np.int32(99), **common, **{"pad_to_max_output_size": True} if version > 3 else {})
    if version == 5 and is_main(draw):
        yield dict(common, max_output_size=np.int32(30), soft_nms_sigma=draw.array(0.5))
    yield Bad(common, max_output_size=np.int32(5), iou_threshold=draw.array(2))


@samples("NonMaxSuppressionWithOverlaps")
def suppression_with_overlaps(draw):
    common = dict(max_output_size=np.int32(7), overlap_threshold=np.float32(0.7), score_threshold=np.float32(0.1))
    yield dict(overlaps=noise(draw, 20, 20), scores=noise(draw, 20), **common)
    yield Bad(overlaps=noise(draw, 20, 3), scores=noise(draw, 20), **common)


@samples("CombinedNonMaxSuppression")
def combined_suppression(draw):
    common = dict(scores=noise(draw, 2, 20, 3), max_output_size_per_class=np.int32(4))
    common |= dict(iou_threshold=np.float32(0.3), score_threshold=np.float32(0.6))
    yield dict(boxes=boxes_in(draw, 2, 20, 1), max_total_size=np.int32(7), **common)
    yield dict(
        boxes=boxes_in(draw, 2, 20, 3), max_total_size=np.int32(30), pad_per_class=True, clip_boxes=False, **common
    )
    yield Bad(boxes=boxes_in(draw, 2, 20, 2), max_total_size=np.int32(7), **common)


@samples("DrawBoundingBoxesV2")
def drawing(draw):
    yield dict(images=draw(2, 9, 12, 3), boxes=boxes_in(draw, 2, 3) * 1.5 - 0.3, colors=noise(draw, 2, 4))
    yield Bad(images=draw(2, 9, 12, 3), boxes=boxes_in(draw, 2, 3), colors=noise(draw, 2, 2))


@samples("StatelessSampleDistortedBoundingBox")
def distorted_box(draw):
    common = dict(image_size=draw.array([100, 120, 3]), min_object_covered=np.float32(0.8))
    for seed in range(3):
        yield dict(bounding_boxes=boxes_in(draw, 1, 2).clip(0, 1), seed=ints(seed, 7), **common)
    yield Bad(bounding_boxes=boxes_in(draw, 1, 0), seed=ints(1, 2), **common)


# Codecs


def scalar(data):
    return np.array(data, object)


def picture(draw, mode="RGB"):
    pixels = draw.rng.integers(0, 256, (4, 5, 4), np.uint8)
    image = Image.fromarray(pixels).resize((27, 19), Image.Resampling.BILINEAR)
    return image if mode == "RGBA" else image.convert(mode) if "A" in mode else image.convert("RGB").convert(mode)


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return scalar(file.getvalue())


def animation(draw, kind, **options):
    return saved(picture(draw), kind, save_all=True, append_images=[picture(draw)], **options)


@samples("DecodeJpeg")
def decode_jpeg(draw):
    data = saved(picture(draw), "JPEG")
    for options in (
        {},
        dict(channels=1),
        dict(ratio=4),
        dict(fancy_upscaling=False),
        dict(dct_method="INTEGER_ACCURATE"),
    ):
        yield dict(contents=data, **options)
    for mode in "L", "CMYK":
        yield dict(contents=saved(picture(draw, mode), "JPEG", progressive=True), channels=3)
    yield dict(contents=saved(picture(draw), "PNG"))
    yield dict(contents=scalar(data[()][:-2] + b"extra\xff\xd9"))
    for damaged in data[()][:-60], data[()][:30], b"", b"text":
        yield Bad(contents=scalar(damaged))
    yield Bad(contents=data, ratio=3)
    yield Bad(contents=animation(draw, "GIF"))


@samples("DecodeAndCropJpeg")
def decode_and_crop(draw):
    data = saved(picture(draw), "JPEG")
    yield dict(contents=data, crop_window=ints(3, 5, 9, 14))
    yield Bad(contents=data, crop_window=ints(3, 5, 30, 14))


@samples("ExtractJpegShape")
def jpeg_shape(draw):
    for mode in "L", "RGB", "CMYK":
        yield dict(contents=saved(picture(draw, mode), "JPEG"))
    yield Bad(contents=saved(picture(draw), "PNG"))


@samples("DecodePng")
def decode_png(draw):
    files = [saved(picture(draw, mode), "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")]
    files.append(saved(picture(draw, "P"), "PNG", transparency=bytes(range(200))))
    files.append(saved(Image.fromarray(draw.rng.integers(0, 2**16, (3, 4), np.uint16)), "PNG"))
    for data in files:
        for channels in 0, 1, 3, 4:
            kind = Departs if data is files[0] and channels == 4 else dict  # the reference's alpha is 1, not 255
            yield kind(contents=data, channels=channels, dtype=draw.dtype)
    yield Bad(contents=scalar(files[4][()][:90]))


@samples("DecodeBmp")
def decode_bmp(draw):
    for mode, channels in ("L", 0), ("RGB", 0), ("RGBA", 0), ("RGB", 4), ("RGBA", 3), ("L", 3):
        yield dict(contents=saved(picture(draw, mode), "BMP"), channels=channels)
    yield Bad(contents=scalar(saved(picture(draw), "BMP")[()][:99]))


@samples("DecodeGif")
def decode_gif(draw):
    yield dict(contents=animation(draw, "GIF"))
    yield dict(contents=saved(picture(draw, "P"), "GIF", transparency=picture(draw, "P").getpixel((9, 9))))
    yield Bad(contents=scalar(animation(draw, "GIF")[()][:900]))


@samples("DecodeJxl")
def decode_jxl(draw):
    data = bytes.fromhex(  # 0, 10, ... 230 in shape [2, 4, 3], without loss
        "ff0a087010090804010088004b188b1542117673dc050201885c2e97cbe5f2764bebad3d3dbccd49e6e700180000"
    )
    yield dict(contents=np.array(data, object))
    yield dict(contents=np.array(data, object), channels=3)
    yield Bad(contents=np.array(data, object), channels=1)
    yield Bad(contents=np.array(data[:20], object))


@samples("DecodeWebP")
def decode_webp(draw):
    yield dict(contents=saved(picture(draw), "WEBP"))
    yield dict(contents=saved(picture(draw, "RGBA"), "WEBP", lossless=True))
    yield Departs(contents=animation(draw, "WEBP", lossless=True))  # the reference corrupts its heap


@samples("DecodeImage")
def decode_image(draw):
    for kind in "JPEG", "PNG", "BMP", "GIF", *["WEBP"] * (draw.dtype == np.uint8):
        yield dict(contents=saved(picture(draw), kind), dtype=draw.dtype)
    yield dict(contents=animation(draw, "GIF"), dtype=draw.dtype, expand_animations=False)
    yield Bad(contents=scalar(b"<html>"))


@samples("EncodeJpeg")
def encode_jpeg(draw):
    image = np.asarray(picture(draw))
    yield dict(image=image)
    yield dict(image=image[..., :1], quality=30, density_unit="cm", x_density=7)
    yield dict(image=image, progressive=True, optimize_size=True, chroma_downsampling=False)
    yield Bad(image=image[..., :2])
    yield Bad(image=image, quality=101)


@samples("EncodeJpegVariableQuality")
def encode_jpeg_at(draw):
    yield dict(images=np.asarray(picture(draw)), quality=np.int32(0))


@samples("EncodeWav")
def encode_wav(draw):
    yield dict(audio=noise(draw, 9, 2) * 3 - 1.5, sample_rate=np.int32(8000))
    yield Bad(audio=noise(draw, 9, 2), sample_rate=np.int32(0))


HOST_OPS.update(
    """CombinedNonMaxSuppression DecodeAndCropJpeg DecodeBmp DecodeGif DecodeImage DecodeJpeg DecodePng DecodeWav
    DecodeJxl
    DecodeWebP EncodeJpeg EncodeJpegVariableQuality EncodePng EncodeWav ExtractGlimpseV2 ExtractJpegShape
    NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5 NonMaxSuppressionWithOverlaps
    SampleDistortedBoundingBoxV2 StatelessSampleDistortedBoundingBox""".split()
)
