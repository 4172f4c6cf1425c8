"""`QuantizationDebugger`: how much each layer of an integer model departs from its float form."""

import collections
import copy
import csv
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import IO, Any

import numpy as np

from headrace.core import context, dtypes
from headrace.core.tensor import wrap
from headrace.lite import calibration, codec, integers
from headrace.lite.converter import encoded
from headrace.lite.interpreter import model_bytes
from headrace.lite.model import Model, Operator, Subgraph, Tensor, present
from headrace.lite.quantizing import is_float
from headrace.lite.reading import Program

_LAYER_METRICS: dict[str, Callable[[Any], Any]] = {
    "num_elements": np.size,
    "stddev": np.std,
    "mean_error": np.mean,
    "max_abs_error": lambda differences: np.abs(differences).max(),
    "mean_squared_error": lambda differences: np.mean(differences**2),
}


class QuantizationDebugOptions:
    """More metrics to collect, and the builtins and tensors to leave in float."""

    def __init__(
        self,
        layer_debug_metrics: Mapping[str, Any] | None = None,
        model_debug_metrics: Mapping[str, Any] | None = None,
        layer_direct_compare_metrics: Mapping[str, Any] | None = None,
        denylisted_ops: list[str] | None = None,
        denylisted_nodes: list[str] | None = None,
        fully_quantize: bool = False,
    ) -> None:
        groups = [layer_debug_metrics or {}, model_debug_metrics or {}, layer_direct_compare_metrics or {}]
        if len({name for group in groups for name in group}) < sum(map(len, groups)):
            raise ValueError("Each metric needs a name of its own")
        self.layer_debug_metrics, self.model_debug_metrics = layer_debug_metrics, model_debug_metrics
        self.layer_direct_compare_metrics = layer_direct_compare_metrics
        self.denylisted_ops, self.denylisted_nodes, self.fully_quantize = (
            denylisted_ops,
            denylisted_nodes,
            fully_quantize,
        )


def _with_float_twins(subgraph: Subgraph) -> dict[Tensor, tuple[Operator, Tensor]]:
    """Repeats each integer operator in float, from the same inputs. Gives each result's operator and twin."""
    found: dict[Tensor, tuple[Operator, Tensor]] = {}
    for operator in list(subgraph.operators):
        if operator.name != "QUANTIZE" and operator.outputs and all(map(integers.is_quantized, operator.outputs)):
            quantized = filter(integers.is_quantized, present(operator.inputs))
            real = {x: Tensor(x.name, dtypes.float32, x.dims) for x in (*quantized, *operator.outputs)}
            subgraph.operators += [Operator("DEQUANTIZE", [x], [real[x]]) for x in real if x not in operator.outputs]
            twins = [real[y] for y in operator.outputs]
            subgraph.operators.append(
                replace(operator, inputs=[real.get(x, x) for x in operator.inputs], outputs=twins)
            )
            found |= {y: (operator, twin) for y, twin in zip(operator.outputs, twins)}
    return found


def _run(program: Program, traces: dict[Any, Any], index: int, arrays: list[Any], wanted: list[Tensor]) -> list[Any]:
    key: Any = (program, index, *[x.shape for x in arrays])
    if key not in traces:
        traces[key] = program.trace(program.model.subgraphs[index], key[2:], lambda values: [values[x] for x in wanted])
    return [y.numpy() for y in traces[key].call([wrap(np.array(x)) for x in arrays])]


def _means(lists: Mapping[str, list[Any]]) -> dict[str, float]:
    return {name: float(np.nanmean(values)) for name, values in lists.items()}


class QuantizationDebugger:
    """Compares each integer operator with its float form on the same inputs, over a data set.

    It adds the comparisons itself, so any integer model with float inputs serves as the debug model.
    """

    def __init__(
        self,
        quant_debug_model_path: str | None = None,
        quant_debug_model_content: bytes | None = None,
        float_model_path: str | None = None,
        float_model_content: bytes | None = None,
        debug_dataset: Callable[[], Iterable[Any]] | None = None,
        debug_options: QuantizationDebugOptions | None = None,
        converter: Any = None,
    ) -> None:
        self._dataset, self.converter = debug_dataset, converter
        self.layer_statistics: dict[str, dict[str, float]] | None = None
        self.model_statistics: dict[str, float] | None = None
        self._rows: dict[str, dict[str, Any]] = {}
        self._float = b""
        if converter is None:
            self._quantized = model_bytes(quant_debug_model_path, quant_debug_model_content)
        elif not converter.optimizations or not converter.representative_dataset:
            raise ValueError("The converter needs optimizations and a representative_dataset")
        self.options = debug_options or QuantizationDebugOptions()
        if self.options.model_debug_metrics and converter is None:
            self._float = model_bytes(float_model_path, float_model_content)

    @property
    def options(self) -> QuantizationDebugOptions:
        """Setting them converts the model again."""
        return self._options

    @options.setter
    def options(self, options: QuantizationDebugOptions) -> None:
        self._options = options
        if self.converter is not None:
            converter = copy.copy(self.converter)
            converter.inference_input_type = converter.inference_output_type = "float32"
            self._quantized = self._converted(converter)
            with context.eager_mode():
                self._float = encoded(converter._float_model())

    def _converted(self, converter: Any) -> bytes:
        return converter._converted(self.options.denylisted_ops or (), self.options.denylisted_nodes or ())

    def get_debug_quantized_model(self) -> bytes:
        """The integer model that is examined, with float inputs and outputs."""
        return self._quantized

    def get_nondebug_quantized_model(self) -> bytes:
        """The integer model, with the listed operators left in float."""
        if self.converter is None:
            raise ValueError("The debugger was made without a converter")
        return self._converted(self.converter) if self.options.fully_quantize else self._quantized

    def _measure(self, tensor: Tensor, levels: Any, exact: Any) -> dict[str, Any]:
        scaled: Any = tensor.quantization
        metrics = _LAYER_METRICS | dict(self.options.layer_debug_metrics or {})
        found = {name: metric(scaled.real(levels) - exact) for name, metric in metrics.items()}
        for name, metric in (self.options.layer_direct_compare_metrics or {}).items():
            found[name] = metric(exact, levels, scaled.scales[0], scaled.zero_point)
        return found

    def run(self) -> None:
        """Fills `layer_statistics`, and `model_statistics` if there are metrics for it."""
        if self._dataset is None:
            raise ValueError("The debugger needs a debug_dataset")
        model: Model = codec.decode(self._quantized)
        twins = list(map(_with_float_twins, model.subgraphs))
        program, traces = Program(model), dict[Any, Any]()
        original = Program(codec.decode(self._float)) if self.options.model_debug_metrics else None
        by_layer: Any = collections.defaultdict(lambda: collections.defaultdict(list))
        by_model = collections.defaultdict(list)
        for index, arrays in calibration.samples(model, self._dataset()):
            subgraph, pairs = model.subgraphs[index], twins[index]
            wanted = [*pairs, *[twin for _, twin in pairs.values()], *subgraph.outputs]
            values = dict(zip(wanted, _run(program, traces, index, arrays, wanted)))
            for y, (operator, twin) in pairs.items():
                for name, value in self._measure(y, values[y], values[twin]).items():
                    by_layer[y.name][name].append(value)
                self._rows[y.name] = _row(operator, y, subgraph)
            if original is not None:
                exact = _run(original, traces, index, arrays, original.model.subgraphs[index].outputs)
                for name, metric in (self.options.model_debug_metrics or {}).items():
                    by_model[name].append(metric(exact, [values[y] for y in filter(is_float, subgraph.outputs)]))
        self.layer_statistics = {name: _means(lists) for name, lists in by_layer.items()}
        self.model_statistics = _means(by_model) if original else None

    def layer_statistics_dump(self, file: IO[str]) -> None:
        """Writes the statistics as CSV, with a row for each tensor."""
        if self.layer_statistics is None:
            raise ValueError("Call run() first")
        metrics = list(next(iter(self.layer_statistics.values()), ()))
        writer = csv.DictWriter(file, ["op_name", "tensor_idx", *metrics, "scale", "zero_point", "tensor_name"])
        writer.writeheader()
        writer.writerows(self._rows[name] | found for name, found in self.layer_statistics.items())


def _row(operator: Operator, tensor: Any, subgraph: Subgraph) -> dict[str, Any]:
    scaled = {"scale": tensor.quantization.scales[0], "zero_point": tensor.quantization.zero_point}
    return {"op_name": operator.name, "tensor_idx": subgraph.tensors.index(tensor), "tensor_name": tensor.name} | scaled
