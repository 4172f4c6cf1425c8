"""tf.quantization.experimental: a SavedModel again, with 8-bit weights in its products and convolutions."""

import re
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.context import eager_mode
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Operation
from headrace.core.registry import raw
from headrace.core.trackable import AutoTrackable
from headrace.formats import files, records, schemas
from headrace.formats.tensors import array_to_proto, make_ndarray
from headrace.function.polymorphic import function
from headrace.function.replay import Replay
from headrace.function.tracing import tensors_in, with_tensors
from headrace.ops.dispatch import execute
from headrace.saving.load import load
from headrace.saving.save import save

QuantizationComponentSpec, QuantizationMethod = schemas.QuantizationComponentSpec, schemas.QuantizationMethod
QuantizationOptions, UnitWiseQuantizationSpec = schemas.QuantizationOptions, schemas.UnitWiseQuantizationSpec

_PRODUCTS = ("MatMul", "BatchMatMulV2", "Einsum", "Conv2D", "Conv3D", "DepthwiseConv2dNative")
_LOOKUPS = ("GatherV2", "ResourceGather")
_FEWEST_WEIGHTS = 1024
Sample = Mapping[str, Any]


class TfRecordRepresentativeDatasetSaver:
    """Writes the samples for each signature to that signature's file."""

    def __init__(self, path_map: Mapping[str, Any], expected_input_key_map: Mapping[str, Any] | None = None) -> None:
        self.path_map, self.expected_input_key_map = path_map, expected_input_key_map or {}
        if self.expected_input_key_map and set(self.expected_input_key_map) != set(path_map):
            raise KeyError("path_map and expected_input_key_map must name the same signatures")

    def save(self, representative_dataset: Mapping[str, Iterable[Sample]]) -> Mapping[str, Any]:
        """Gives a RepresentativeDatasetFile for each signature, for QuantizationOptions.representative_datasets."""
        for key, samples in representative_dataset.items():
            if key not in self.path_map:
                raise ValueError(f"path_map has no file for the signature {key!r}")
            with records.replacing(self.path_map[key]) as writer:
                for sample in samples:
                    if set(sample) != set(expected := self.expected_input_key_map.get(key, sample)):
                        raise KeyError(f"A sample has the inputs {sorted(sample)}, not {sorted(expected)}")
                    inputs = {name: array_to_proto(convert_to_tensor(x)._value) for name, x in sample.items()}
                    writer.write(schemas.RepresentativeDataSample(tensor_proto_inputs=inputs).SerializeToString())
        paths = {key: str(self.path_map[key]) for key in representative_dataset}
        return {key: schemas.RepresentativeDatasetFile(tfrecord_file_path=path) for key, path in paths.items()}


def _read_samples(path: str) -> Iterable[Sample]:
    for record in records.read_records(path):
        inputs = schemas.RepresentativeDataSample.FromString(record).tensor_proto_inputs
        yield {name: make_ndarray(x) for name, x in inputs.items()}


def _preset(method: Any) -> int:
    """Naming the parts to quantise amounts to one of the presets."""
    parts = {spec.quantization_component: spec.tensor_type for spec in method.quantization_component_specs}
    kinds = QuantizationComponentSpec
    if {parts.get(kinds.COMPONENT_WEIGHT), parts.get(kinds.COMPONENT_ACTIVATION)} - {None, kinds.TENSORTYPE_INT_8}:
        raise ValueError("Weights and activations can be quantised only to TENSORTYPE_INT_8")
    if parts and not method.preset_method and kinds.COMPONENT_ACTIVATION not in parts:
        return int(method.METHOD_STATIC_RANGE_WEIGHT_ONLY_INT8)
    return int(method.preset_method or method.METHOD_STATIC_RANGE_INT8)


class _Signature:
    """One signature's graph, with the values of what follows from its variables and constants alone."""

    def __init__(self, concrete: Any, options: Any) -> None:
        self.concrete, self.options = concrete, options
        self.specs = concrete.structured_input_signature[1]
        self.fed = concrete.inputs[: len(concrete.inputs) - len(concrete.captured_inputs)]
        self.ranges: dict[Operation, tuple[float, float]] = {}
        self._fixed = Replay(concrete.inputs[len(self.fed) :], concrete.captured_inputs)
        self.steady = {id(x) for x in concrete.inputs[len(self.fed) :]}
        operations = concrete.subgraph.operations
        if any(op.has_effects and op.type != "Assert" for op in operations):
            raise ValueError("A signature that changes variables or has other effects cannot be quantised")
        for op in operations:
            is_pure = not op.op_def.stateful or op.type == "ReadVariableOp"
            if is_pure and all(id(x) in self.steady for x in op.inputs):
                self.steady.update(map(id, op.outputs))

    def value(self, x: Any) -> Any:
        with eager_mode():
            found = self._fixed.value(x)
            return found._value.read() if x.dtype is dtypes.resource else found._value

    def method(self, op: Operation) -> int:
        """How an op is to be quantised."""
        weights = op.inputs[0 if op.type in _LOOKUPS else -1] if op.type in _PRODUCTS + _LOOKUPS else None
        if weights is None or id(weights) not in self.steady or op.outputs[0].dtype is not dtypes.float32:
            return int(QuantizationMethod.METHOD_NO_QUANTIZE)
        method = self.options.quantization_method
        for spec in self.options.unit_wise_quantization_specs:
            for unit in spec.unit:
                named = re.search(unit.node_name, op.name) and re.search(unit.func_name, op.graph.name)
                method = spec.quantization_method if named and unit.op_type in ("", op.type) else method
        preset = _preset(method)
        small = self.value(weights).size < (self.options.min_num_elements_for_weights or _FEWEST_WEIGHTS)
        return int(method.METHOD_NO_QUANTIZE) if small and preset != method.METHOD_STATIC_RANGE_INT8 else preset

    def _replay(self, kind: type[Replay], inputs: Sample) -> Any:
        if inputs.keys() != self.specs.keys():
            raise ValueError(f"A sample has the inputs {sorted(inputs)}, but the signature takes {sorted(self.specs)}")
        given = {name: convert_to_tensor(x, self.specs[name].dtype) for name, x in inputs.items()}
        return kind(self.concrete.inputs, [*tensors_in(given), *self.concrete.captured_inputs])

    def calibrate(self, samples: Iterable[Sample] | None) -> None:
        """Finds the range of each activation that is to be quantised."""
        static = QuantizationMethod.METHOD_STATIC_RANGE_INT8
        wanted = [op for op in self.concrete.subgraph.operations if op.type in _PRODUCTS and self.method(op) == static]
        wanted = [op for op in wanted if not op.inputs[0].op.type.startswith(("FakeQuant", "QuantizeAndDequantize"))]
        for sample in samples or ():
            replay = self._replay(Replay, sample)
            for op in wanted:
                x, (low, high) = replay.value(op.inputs[0])._value, self.ranges.get(op, (0.0, 0.0))
                self.ranges[op] = float(x.min(initial=low)), float(x.max(initial=high))
        if wanted and not self.ranges:
            raise ValueError("Static range quantisation needs a representative_dataset with at least one sample")

    def quantized(self) -> Any:
        def body(**inputs: Any) -> Any:
            replay = self._replay(_Quantizer, inputs)
            replay.signature = self
            return with_tensors(self.concrete.structured_outputs, replay.run(self.concrete.subgraph))

        return function(body, autograph=False).get_concrete_function(**self.specs)


def _in_bytes(weights: Any, per_channel: bool) -> Any:
    """The weights as the product of an int8 constant and a scale, which is one for each output channel if asked."""
    axes = tuple(range(weights.ndim - 1)) if per_channel else None
    scale = np.maximum(abs(weights).max(axes, initial=0) / np.float32(127), np.finfo(np.float32).tiny)
    return raw.Cast(convert_to_tensor(np.rint(weights / scale).astype(np.int8)), DstT=dtypes.float32) * scale


class _Quantizer(Replay):
    """Applies a signature's ops with constants for its variables, and with rounded operands for its products."""

    signature: _Signature

    def _apply(self, op: Operation) -> None:
        source, method = self.signature, self.signature.method(op)
        is_read = op.type in ("ReadVariableOp", "ResourceGather") and id(op.inputs[0]) in source.steady
        if method == QuantizationMethod.METHOD_NO_QUANTIZE and not is_read:
            return super()._apply(op)
        inputs = [self._values[id(x)] for x in op.inputs]
        place = -1 if op.type in _PRODUCTS else 0
        weights = source.value(op.inputs[place])
        if method == QuantizationMethod.METHOD_NO_QUANTIZE:
            inputs[place] = convert_to_tensor(weights)
        else:
            inputs[place] = _in_bytes(weights, source.options.enable_per_channel_quantization)
        if op in source.ranges:
            inputs[0] = raw.FakeQuantWithMinMaxVars(inputs[0], *source.ranges[op])
        elif place and method == QuantizationMethod.METHOD_DYNAMIC_RANGE_INT8:
            inputs[0] = raw.QuantizeAndDequantizeV4(inputs[0], 0.0, 0.0, narrow_range=True)
        if is_read:
            outputs = inputs if op.type == "ReadVariableOp" else [raw.GatherV2(*inputs, 0)]
        else:
            outputs = execute(op.op_def, inputs, dict(op.attrs))
        self._values.update(zip(map(id, op.outputs), outputs))
        return None


def _samples(given: Any, options: Any, keys: list[str]) -> Mapping[str, Iterable[Sample]]:
    if given is None:
        return {key: _read_samples(file.tfrecord_file_path) for key, file in options.representative_datasets.items()}
    if options.representative_datasets:
        raise ValueError("Give representative_dataset or the options' representative_datasets, not both")
    given = given if isinstance(given, Mapping) else {keys[0]: given}
    if set(given) != set(keys):
        raise ValueError(f"representative_dataset must map each of the signatures {keys} to its samples")
    return given


def quantize_saved_model(
    saved_model_path: str,
    output_directory: str | None = None,
    quantization_options: Any = None,
    representative_dataset: Any = None,
    *,
    overwrite_output_directory: bool = False,
) -> Any:
    """Saves the chosen signatures with int8 weights, and gives the new model. Its arithmetic stays in floats."""
    options, folder = quantization_options or QuantizationOptions(), output_directory or tempfile.mkdtemp()
    if files.exists(folder) and files.listdir(folder) and not overwrite_output_directory:
        raise FileExistsError(f"{folder} is not empty; pass overwrite_output_directory=True to replace it")
    if options.HasField("freeze_all_variables") and not options.freeze_all_variables:
        raise NotImplementedError("A quantised model has constants for its variables; leave freeze_all_variables on")
    model = load(saved_model_path, list(options.tags) or None)
    keys = list(options.signature_keys) or ["serving_default"]
    if missing := sorted(set(keys) - set(model.signatures)):
        raise ValueError(f"The model has the signatures {sorted(model.signatures)}, and not {missing}")
    samples, signatures = _samples(representative_dataset, options, keys), {}
    for key in keys:
        signature = _Signature(model.signatures[key], options)
        signature.calibrate(samples.get(key))
        signatures[key] = signature.quantized()
    root = AutoTrackable()
    if any(x.dtype is dtypes.resource for each in signatures.values() for x in each.captured_inputs):
        root.original = model  # which owns the tables, and the variables that loops read
    save(root, folder, signatures)
    return load(folder)
