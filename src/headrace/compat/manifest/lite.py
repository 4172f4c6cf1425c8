"""TensorFlow Lite."""

_LITE = {"lite.interpreter": "Interpreter"}
_EXPERIMENTAL = {"lite.interpreter": "OpResolverType load_delegate"}

NAMES = {
    "lite": _LITE,
    "lite.experimental": _EXPERIMENTAL,
    "compat.v1.lite": _LITE,
    "compat.v1.lite.experimental": _EXPERIMENTAL,
}
