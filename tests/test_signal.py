"""tf.signal against NumPy and SciPy in double precision."""

import functools

import numpy as np
import pytest
import scipy.fft
import scipy.signal
import tensorflow as tf
from numpy.testing import assert_allclose
from op_checks import check_gradients

S = tf.signal
close = functools.partial(assert_allclose, rtol=1e-9, atol=1e-10)
X = np.random.default_rng(0).standard_normal((3, 4, 6))
Z = X + 1j * X[::-1, ::-1]


@pytest.mark.parametrize("rank, suffix", [(1, ""), (2, "2d"), (3, "3d")])
def test_fourier_transforms(rank, suffix):
    axes, lengths = range(-rank, 0), [2, 5, 7][-rank:]
    for name, x in ("fft", Z), ("ifft", Z), ("rfft", X), ("irfft", Z):
        transform, expected = getattr(S, name + suffix), getattr(np.fft, name + "n")
        close(transform(tf.constant(x)), expected(x, axes=axes))
        if "r" in name:
            close(transform(tf.constant(x), lengths), expected(x, lengths, axes))


@pytest.mark.parametrize("options", [(None, None, None), ([5, 2], [2, 0], "ortho"), (None, [1], "forward")])
def test_transforms_over_any_axes(options):
    for name, x in ("fft", Z), ("ifft", Z), ("rfft", X), ("irfft", Z):
        close(getattr(S, name + "nd")(tf.constant(x), *options), getattr(np.fft, name + "n")(x, *options))


def test_shifts():
    close(S.fftshift(X), np.fft.fftshift(X))
    close(S.ifftshift(X, (0, -1)), np.fft.ifftshift(X, (0, -1)))


@pytest.mark.parametrize("lengths", [[3, 4], [5, 5], [4, 13]])
def test_gradients_of_cropped_and_padded_transforms(lengths):
    def transforms(x):
        z = tf.complex(x, x[::-1] ** 2)
        spectra = S.rfft(x, lengths[1:]), S.rfft2d(x, lengths), S.fft2d(z) + S.ifft(z)
        return [tf.math.imag(y * y) for y in spectra] + [S.irfft2d(z, lengths)]

    check_gradients(transforms, [tf.constant(X)])


def test_transforms_of_no_samples_are_empty():
    assert S.rfft(tf.ones([2, 6]), [0]).shape == S.irfft(tf.ones([2, 1], tf.complex64)).shape == (2, 0)
    assert S.stft(tf.ones([2, 5]), 8, 4).shape == (2, 0, 5)
    assert S.fft(tf.ones([0, 3], tf.complex64)).shape == (0, 3)


@pytest.mark.parametrize("kind, norm", [(1, None)] + [(kind, norm) for kind in (2, 3, 4) for norm in (None, "ortho")])
def test_cosine_transforms(kind, norm):
    for n in None, 5, 9:
        close(S.dct(X, kind, n, norm=norm), scipy.fft.dct(X, kind, n, norm=norm))
    close(S.idct(X, kind, norm=norm), scipy.fft.idct(X, kind, norm=norm or "forward"))


def test_windows():
    windows, double = scipy.signal.windows, {"dtype": tf.float64}
    close(S.hann_window(8, **double), windows.hann(8, sym=False))
    close(S.hamming_window(7, False, **double), windows.hamming(7))
    close(S.kaiser_window(7, 3.3, **double), windows.kaiser(7, 3.3))
    close(S.kaiser_bessel_derived_window(8, 3.3, **double), windows.kaiser_bessel_derived(8, 3.3))
    close(S.vorbis_window(2, **double), [0.5**0.5] * 2)


def test_frames_by_hand():
    assert S.frame(tf.range(7), 4, 2).numpy().tolist() == [[0, 1, 2, 3], [2, 3, 4, 5]]
    assert S.frame([[1], [2], [3]], 2, 2, True, 9, axis=0).numpy().tolist() == [[[1], [2]], [[3], [9]]]
    assert S.overlap_and_add([[1, 2, 3], [10, 20, 30]], 2).numpy().tolist() == [1, 2, 13, 20, 30]
    assert S.overlap_and_add([[1], [2]], 3).numpy().tolist() == [1, 0, 0, 2]


@pytest.mark.parametrize("shape", [(3, 24), (None, None), None])
def test_short_time_transforms_and_their_inverses(shape):
    @tf.function(input_signature=[tf.TensorSpec(shape, tf.float64), tf.TensorSpec([], tf.int32)])
    def run(x, length):
        spectra = S.stft(x, length, 2)
        back = S.inverse_stft(spectra, length, 2, window_fn=S.inverse_stft_window_fn(2))
        return spectra, back, S.inverse_mdct(S.mdct(x, 8))

    x = X.reshape(3, 24)
    spectra, *signals = run(x, 6)
    frames = np.lib.stride_tricks.sliding_window_view(x, 6, -1)[:, ::2]
    close(spectra, np.fft.rfft(frames * scipy.signal.windows.hann(6, sym=False), 8))
    for signal in signals:
        close(signal[:, 4:-4], x[:, 4:-4])


def test_mdct_follows_its_definition():
    x, n, k = X[0, :2, :4].ravel(), np.arange(8)[:, None], np.arange(4)
    close(S.mdct(x, 8, None)[0], 2**0.5 * x @ np.cos(np.pi / 4 * (n + 2.5) * (k + 0.5)))


def test_mel_filters_and_cepstra():
    def mel(hertz):
        return 1127 * np.log1p(hertz / 700)

    edges, bins = np.linspace(mel(100), mel(3000), 7), mel(np.linspace(0, 4000, 33))
    filters = np.transpose([np.interp(bins, edges[band : band + 3], [0, 1, 0]) for band in range(5)])
    close(S.linear_to_mel_weight_matrix(5, 33, 8000, 100, 3000, tf.float64), filters)
    close(S.mfccs_from_log_mel_spectrograms(X), scipy.fft.dct(X) / 12**0.5)
    with pytest.raises(ValueError, match="half of the sample rate"):
        S.linear_to_mel_weight_matrix(upper_edge_hertz=4001)


@pytest.mark.parametrize("length", [8, 16, 18, 30, 64, 122, 134, 514, 243, 400, 512, 700, 2048])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_transforms_of_many_rows(name, length):
    rng, spare = np.random.default_rng(length), 3 * ("r" in name)
    size = (length // 2 + 1 if name == "irfft" else length) + spare
    x = rng.normal(size=(3, 7, 2 * size)).astype(np.float32)
    x = x[..., :size] if name == "rfft" else x.view(np.complex64)
    x[1, 2, 1] = np.nan
    found = getattr(tf.raw_ops, name.upper())(input=x, **({"fft_length": [length]} if spare else {})).numpy()
    with np.errstate(invalid="ignore"):
        expected = getattr(np.fft, name)(x.astype(np.promote_types(x.dtype, np.float64)), length)
    assert np.isnan(found[1, 2]).any()
    found[1, 2] = expected[1, 2] = 0
    np.testing.assert_allclose(found, expected, rtol=0, atol=4e-7 * abs(expected).max())


def test_rows_are_shared_among_threads(monkeypatch):
    monkeypatch.setattr("headrace.ops.batched_transforms._PIECE", 1 << 12)
    x = np.random.default_rng(0).normal(size=(101, 512)).astype(np.float32)
    found = tf.signal.rfft(x).numpy()
    np.testing.assert_allclose(found, np.fft.rfft(x.astype(np.float64)), atol=4e-5)
    assert not found[:, [0, -1]].imag.any()


@pytest.mark.parametrize("lengths", [(8, 30), (21, 44), (64, 64), (9, 10, 34)])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_transforms_over_several_axes(name, lengths):
    shape = [2, *[length + ("r" in name) for length in lengths]]
    x = np.random.default_rng(0).normal(size=(*shape, 2)).astype(np.float32)
    x = x[..., 0] if name == "rfft" else x.view(np.complex64)[..., 0]
    given = {"fft_length": lengths} if "r" in name else {}
    found = getattr(tf.raw_ops, f"{name.upper()}{len(lengths)}D")(input=x, **given)
    expected = getattr(np.fft, name + "n")(x.astype(np.promote_types(x.dtype, np.float64)), lengths, range(1, x.ndim))
    np.testing.assert_allclose(found, expected, rtol=0, atol=5e-7 * abs(expected).max())
