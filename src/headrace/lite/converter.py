"""`tf.lite.TFLiteConverter` and its settings."""

import enum
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from headrace.core import context, dtypes, nest
from headrace.core.specs import TensorSpec
from headrace.function.concrete import output_names
from headrace.function.polymorphic import ConcreteFunction, Function, function
from headrace.lite import calibration, codec, fusing, quantizing, schema
from headrace.lite.lowering import Lowering, Unconverted
from headrace.lite.model import Model, Operator, Signature, Subgraph
from headrace.lite.rules import Unsupported

_DEFAULT_KEY = "serving_default"


class _Named(enum.Enum):
    def __str__(self) -> str:
        return self.value


class Optimize(_Named):
    """What to make smaller. The first three mean the same: quantise."""

    DEFAULT = "DEFAULT"
    OPTIMIZE_FOR_SIZE = "OPTIMIZE_FOR_SIZE"
    OPTIMIZE_FOR_LATENCY = "OPTIMIZE_FOR_LATENCY"
    EXPERIMENTAL_SPARSITY = "EXPERIMENTAL_SPARSITY"


class OpsSet(_Named):
    """The kinds of operator that a converted model may use."""

    TFLITE_BUILTINS = "TFLITE_BUILTINS"
    SELECT_TF_OPS = "SELECT_TF_OPS"
    TFLITE_BUILTINS_INT8 = "TFLITE_BUILTINS_INT8"
    EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8 = (
        "EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8"
    )
    EXPERIMENTAL_STABLEHLO_OPS = "EXPERIMENTAL_STABLEHLO_OPS"

    @staticmethod
    def get_options() -> list[str]:
        """The names of all the sets."""
        return list(map(str, OpsSet))


_INT16 = OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8


class ConverterError(Exception):
    """The model cannot be converted."""


class RepresentativeDataset:
    """A function that gives typical inputs, from which the converter learns the range of each tensor."""

    def __init__(self, input_gen: Callable[[], Iterable[Any]]) -> None:
        self.input_gen = input_gen


class TargetSpec:
    """The operators and the types that the device can run."""

    def __init__(
        self,
        supported_ops: Any = None,
        supported_types: Any = None,
        experimental_select_user_tf_ops: Any = None,
        experimental_supported_backends: Any = None,
    ) -> None:
        self.supported_ops = {OpsSet.TFLITE_BUILTINS} if supported_ops is None else supported_ops
        self.supported_types = set() if supported_types is None else supported_types
        self.experimental_select_user_tf_ops = experimental_select_user_tf_ops or set()
        self.experimental_supported_backends = experimental_supported_backends


class Entry(NamedTuple):
    """A function to convert. With a key it becomes a signature, and its tensors take a SavedModel's names."""

    function: Any
    key: str | None = None
    inputs: Sequence[str] = ()  # the default is the function's own names
    outputs: Sequence[str] = ()
    keys: Sequence[str] = ()  # of the outputs in the signature; the default follows the function's result
    call: int = 0  # the number of its node in a SavedModel's graph, which the outputs are named after


def _name(subgraph: Subgraph, entry: Entry, index: int) -> Signature:
    """Names the subgraph's inputs and outputs, and gives its signature."""
    names = entry.inputs or [x.name for x in subgraph.inputs]
    call = "StatefulPartitionedCall" if entry.function.captured_inputs else "PartitionedCall"
    for x, name in zip(subgraph.inputs, names):
        x.name = f"{entry.key}_{name}:0" if entry.key else name
    for at, y in enumerate(subgraph.outputs):
        y.name = f"{_nth(call, entry.call)}:{at}" if entry.key else _nth("Identity", at)
        y.name = entry.outputs[at] if entry.outputs else y.name
    inputs, outputs = (
        {name: at for at, name in enumerate(side)} for side in (names, entry.keys or output_names(entry.function))
    )
    return Signature(index, inputs, outputs)


def _make_names_unique(subgraph: Subgraph) -> None:
    taken: dict[str, int] = {}
    for tensor in dict.fromkeys([*subgraph.inputs, *subgraph.outputs, *subgraph.used()]):
        base = tensor.name
        while tensor.name in taken:
            taken[base] += 1
            tensor.name = f"{base}{taken[base]}"
        taken[tensor.name] = 0


def _numbered(subgraphs: list[Subgraph]) -> list[Subgraph]:
    """Simplifies the subgraphs and all that they call, and puts indices in the place of the latter."""
    for subgraph in subgraphs:
        fusing.simplify(subgraph)
        for operator in subgraph.operators:
            for name, called in operator.options.items():
                if type(called) is Subgraph:
                    if called not in subgraphs:
                        subgraphs.append(called)
                    operator.options[name] = subgraphs.index(called)
    return subgraphs


def _nth(name: str, number: int) -> str:
    """As TensorFlow tells nodes of one name apart."""
    return f"{name}_{number}" if number else name


def _described(problems: Sequence[Unconverted], fixable: bool) -> str:
    count = "1 op" if len(problems) == 1 else f"{len(problems)} ops"
    lines = [f"The model has {count} that cannot be converted:"]
    for op, layer, reason in problems:
        site = f" ({os.path.basename(op.site[0])}:{op.site[1]})" if op.site else ""
        lines.append(f"  {op.type} in {layer}{site}: {reason}")
    fix = "  fix: add tf.lite.OpsSet.SELECT_TF_OPS to converter.target_spec.supported_ops, to keep them as Flex ops"
    return "\n".join([*lines, fix] if fixable else lines)


class Converter:
    """The settings and the steps that the converters of both versions share."""

    def __init__(self) -> None:
        self.optimizations: Any = set()
        self.representative_dataset: Any = None
        self.target_spec = TargetSpec()
        self.inference_input_type: Any = dtypes.float32
        self.inference_output_type: Any = dtypes.float32
        self.allow_custom_ops = False
        self._experimental_disable_per_channel = False
        self._experimental_disable_per_channel_quantization_for_dense_layers = False
        self._experimental_full_integer_quantization_bias_type: Any = None
        # These choose among the parts of Google's converter, and change nothing here.
        self.experimental_new_converter = self.experimental_new_quantizer = True
        self.experimental_new_dynamic_range_quantizer = self.experimental_enable_resource_variables = True
        self.experimental_lower_to_saved_model = True
        self.exclude_conversion_metadata = self.unfold_batchmatmul = False

    def _entries(self) -> list[Entry]:
        raise NotImplementedError

    def _ops(self) -> set[OpsSet]:
        return set(map(OpsSet, self.target_spec.supported_ops))

    def _check(self, lowering: Lowering, model: Model) -> None:
        """Raises one error for all the ops that have no builtin and may not stay TensorFlow's."""
        left = [operator for operator in model.operators() if operator in lowering.unconverted]
        if OpsSet.SELECT_TF_OPS in self._ops() or self.allow_custom_ops:
            left = [operator for operator in left if operator.custom is None]
        if left:
            problems = {lowering.unconverted[operator].op: lowering.unconverted[operator] for operator in left}
            raise ConverterError(_described([*problems.values()], all(each.custom is not None for each in left)))

    def _float_model(self) -> Model:
        if OpsSet.EXPERIMENTAL_STABLEHLO_OPS in self._ops():
            raise NotImplementedError("headrace does not write StableHLO operators")
        entries = self._entries()
        lowering = Lowering([entry.function for entry in entries])
        try:
            subgraphs = [lowering.subgraph(e.function, str(e.key) if len(entries) > 1 else "main") for e in entries]
        except Unsupported as error:
            raise ConverterError(f"The function cannot be converted: {error}") from None
        if initializer := lowering.initializer():
            for subgraph in subgraphs:
                subgraph.operators.insert(0, Operator("CALL_ONCE", [], [], {"body": initializer}, has_effects=True))
        model = Model(_numbered(subgraphs))
        for index, entry in enumerate(entries):
            signature = _name(model.subgraphs[index], entry, index)
            model.signatures |= {entry.key: signature} if entry.key else {}
        self._check(lowering, model)
        for subgraph in model.subgraphs:
            _make_names_unique(subgraph)
        return model

    def _end_types(self) -> list[Any]:
        return [dtypes.as_dtype(self.inference_input_type), dtypes.as_dtype(self.inference_output_type)]

    def _shrinks(self) -> bool:
        return bool(set(map(Optimize, self.optimizations or ())) - {Optimize.EXPERIMENTAL_SPARSITY})

    def _halves(self) -> bool:
        types = set(map(dtypes.as_dtype, self.target_spec.supported_types))
        return dtypes.float16 in types and dtypes.int8 not in types

    def _known_ranges(self, model: Model) -> quantizing.Ranges:
        return {}

    def _ranges(self, model: Model) -> quantizing.Ranges | None:
        """The ranges from which to make an integer model, or None for one with float activations."""
        ops, known = self._ops(), self._known_ranges(model)
        dataset = getattr(self.representative_dataset, "input_gen", self.representative_dataset)
        demanded = bool(ops & {OpsSet.TFLITE_BUILTINS_INT8, _INT16})
        if demanded and self._halves():
            raise ValueError("Integer operators cannot be combined with float16 in target_spec.supported_types")
        if dataset is not None and (demanded or (self._shrinks() and not self._halves())):
            if not callable(dataset):
                raise TypeError("representative_dataset must be a function that gives samples, such as a generator's")
            return known | calibration.calibrate(model, dataset())
        if known or quantizing.has_fake_quantization(model.operators()):
            return known
        if demanded and OpsSet.TFLITE_BUILTINS not in ops:
            raise ValueError("For full integer quantization, a `representative_dataset` must be specified.")
        return None

    def _quantize(self, model: Model, settings: quantizing.IntegerSettings) -> None:
        ranges = self._ranges(model)
        integer_types = [dtypes.int16] if settings.dtype is dtypes.int16 else [dtypes.int8, dtypes.uint8]
        allowed = [dtypes.float32] + integer_types * (ranges is not None)
        if not set(self._end_types()) <= set(allowed):
            raise ValueError(f"The inference_input_type and inference_output_type must be in {allowed}.")
        ends = [model.subgraphs[index] for index, _, _ in model.signatures.values()] or model.subgraphs[:1]
        for subgraph in model.subgraphs:
            if ranges is not None:
                quantizing.quantize(subgraph, ranges, settings)
            if self._shrinks() and self._halves():
                quantizing.halve_weights(subgraph)
            elif self._shrinks():
                quantizing.quantize_weights(subgraph, settings)
            for retype, dtype in zip((quantizing.set_input_type, quantizing.set_output_type), self._end_types()):
                if subgraph in ends and dtype is not dtypes.float32:
                    retype(subgraph, dtype, settings.dtype, ranges or {})

    def _converted(self, float_ops: Sequence[str] = (), float_nodes: Sequence[str] = ()) -> bytes:
        dtype, bias_dtype = (dtypes.int16, dtypes.int64) if _INT16 in self._ops() else (dtypes.int8, dtypes.int32)
        bias_dtype = dtypes.as_dtype(self._experimental_full_integer_quantization_bias_type or bias_dtype)
        whole = set(schema.LAYERS) if self._experimental_disable_per_channel else set()
        whole |= {"FULLY_CONNECTED"} if self._experimental_disable_per_channel_quantization_for_dense_layers else set()
        with context.eager_mode():
            model = self._float_model()
            is_strict = OpsSet.TFLITE_BUILTINS not in self._ops() or self._end_types()[0].is_integer
            self._quantize(
                model, quantizing.IntegerSettings(dtype, bias_dtype, whole, float_ops, float_nodes, is_strict)
            )
        return encoded(model)

    def convert(self) -> bytes:
        """The contents of a `.tflite` file."""
        return self._converted()


def encoded(model: Model) -> bytes:
    """The model's bytes, with a name of its own for each tensor."""
    for subgraph in model.subgraphs:
        _make_names_unique(subgraph)
    return codec.encode(model)


def keras_entry(model: Any, input_shapes: Any = None) -> Entry:
    """The model's call for inference."""
    from keras.src.export.export_utils import get_input_signature, make_tf_tensor_spec

    if hasattr(model, "save_spec"):  # Keras 2
        specs = (model.save_spec() or [None])[0]
        if specs is None:
            raise ValueError("The model must be called or built before it is converted")
    else:
        specs = nest.map_structure(make_tf_tensor_spec, list(get_input_signature(model)))
        if len(specs) > 1 and hasattr(model, "_functional"):
            specs = [specs]
    if input_shapes:
        specs = nest.map_structure(lambda s: TensorSpec(input_shapes.get(s.name, s.shape), s.dtype, s.name), specs)
    traced = function(lambda *args: model(*args, training=False)).get_concrete_function(*specs)
    flat: list[TensorSpec] = nest.flatten(specs)
    names = [spec.name or _nth("args_0", at) for at, spec in enumerate(flat)]
    by_layer = hasattr(model, "save_spec") and not isinstance(traced.structured_outputs, dict)
    return Entry(traced, _DEFAULT_KEY, names, keys=(by_layer and model.output_names) or (), call=1)


def signature_entries(saved_model_dir: Any, keys: Any, tags: Any) -> list[Entry]:
    """The chosen signatures of a SavedModel, by default all."""
    from headrace.saving.load import load

    loaded = load(os.fspath(saved_model_dir), tags)
    if unknown := [key for key in keys or () if key not in loaded.signatures]:
        raise ValueError(f"Invalid signature key {unknown[0]!r}: the model has {list(loaded.signatures)}")
    if not loaded.signatures:
        raise ValueError("The SavedModel has no signature. Save it with at least one")
    if not keys and set(loaded.signatures) == {"serve", _DEFAULT_KEY} and hasattr(loaded, "serve"):
        keys = [_DEFAULT_KEY]  # Keras exports its one function under both
    chosen = {key: loaded.signatures[key] for key in keys or sorted(loaded.signatures)}
    return [
        Entry(traced, key, _keywords(traced), call=sorted(loaded.signatures).index(key))
        for key, traced in chosen.items()
    ]


def _keywords(traced: Any) -> list[str]:
    keywords = sorted(traced.structured_input_signature[1])
    return keywords if len(keywords) == len(traced.inputs) - len(traced.captured_inputs) else []


class TFLiteConverter(Converter):
    """Converts a model to a `.tflite` file. Make one with a `from_` method, change its settings, and `convert`."""

    def __init__(self, funcs: Sequence[Any], trackable_obj: Any = None) -> None:
        super().__init__()
        self._source: Callable[[], list[Entry]] = lambda: self._function_entries(funcs, trackable_obj is not None)

    @staticmethod
    def _function_entries(funcs: Sequence[Any], signed: bool) -> list[Entry]:
        if not funcs or (len(funcs) > 1 and not signed):
            raise ValueError("Give one concrete function, or several with the object that holds them")
        if len(funcs) == 1:
            return [Entry(funcs[0], _DEFAULT_KEY if signed else None)]
        if len({traced.graph.name for traced in funcs}) < len(funcs):
            raise ValueError("The functions must have different names, which become the signatures' keys")
        return [Entry(traced, traced.graph.name, call=at) for at, traced in enumerate(funcs)]

    def _entries(self) -> list[Entry]:
        return self._source()

    @classmethod
    def from_concrete_functions(cls, funcs: Sequence[Any], trackable_obj: Any = None) -> "TFLiteConverter":
        """A converter for traced functions. With the object that holds them, they become signatures."""
        for traced in funcs:
            if not isinstance(traced, ConcreteFunction):
                hint = " Call its get_concrete_function() first." if isinstance(traced, Function) else ""
                raise ValueError(f"funcs must be a list of concrete functions, but holds {traced!r}.{hint}")
        return cls(funcs, trackable_obj)

    @classmethod
    def from_keras_model(cls, model: Any) -> "TFLiteConverter":
        """A converter for a Keras model, with its weights as they are when `convert` is called."""
        converter = cls([])
        converter._source = lambda: [keras_entry(model)]
        return converter

    @classmethod
    def from_saved_model(cls, saved_model_dir: Any, signature_keys: Any = None, tags: Any = None) -> "TFLiteConverter":
        """A converter for a SavedModel's signatures."""
        converter = cls([])
        entries = signature_entries(saved_model_dir, signature_keys, tags or ["serve"])
        converter._source = lambda: entries
        return converter
