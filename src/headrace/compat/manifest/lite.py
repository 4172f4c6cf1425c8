"""TensorFlow Lite."""

_SETTINGS = "OpsSet Optimize RepresentativeDataset TargetSpec"
_LITE = {"lite.interpreter": "Interpreter", "lite.converter": f"{_SETTINGS} TFLiteConverter"}
_EXPERIMENTAL = {
    "lite.analysis": "Analyzer",
    "lite.debugger": "QuantizationDebugOptions QuantizationDebugger",
    "lite.interpreter": "OpResolverType load_delegate",
}
_AUTHORING = {"lite.authoring": "compatible"}
_CONSTANTS = "FLOAT FLOAT16 GRAPHVIZ_DOT INT16 INT32 INT64 INT8 QUANTIZED_UINT8 STRING TFLITE"

NAMES = {
    "lite": _LITE,
    "lite.experimental": _EXPERIMENTAL,
    "lite.experimental.authoring": _AUTHORING,
    "lite.python.convert": {"lite.converter": "ConverterError OpsSet"},
    "lite.python.convert_phase": {"lite.converter": "ConverterError"},
    "lite.python.interpreter": {"lite.interpreter": "Interpreter OpResolverType SignatureRunner load_delegate"},
    "lite.python.lite": {"lite.converter": f"{_SETTINGS} TFLiteConverterV2=TFLiteConverter"},
    "compat.v1.lite": _LITE | {"lite.converter": _SETTINGS, "lite.v1": "TFLiteConverter TocoConverter toco_convert"},
    "compat.v1.lite.constants": {"lite.v1": _CONSTANTS},
    "compat.v1.lite.experimental": _EXPERIMENTAL,
    "compat.v1.lite.experimental.authoring": _AUTHORING,
}
