"""TensorFlow Lite."""

_SETTINGS = "OpsSet Optimize RepresentativeDataset TargetSpec"
_LITE = {"lite.interpreter": "Interpreter", "lite.converter": f"{_SETTINGS} TFLiteConverter"}
_EXPERIMENTAL = {"lite.interpreter": "OpResolverType load_delegate"}

NAMES = {
    "lite": _LITE,
    "lite.experimental": _EXPERIMENTAL,
    "compat.v1.lite": _LITE | {"lite.converter": _SETTINGS},
    "compat.v1.lite.experimental": _EXPERIMENTAL,
}
