"""The converter of `tf.compat.v1.lite`, which takes a graph and the names of its inputs and outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

from headrace.core import context, dtypes
from headrace.core.specs import TensorSpec
from headrace.formats import files, schemas
from headrace.function.polymorphic import function
from headrace.lite import quantizing
from headrace.lite.converter import Converter, Entry, keras_entry
from headrace.lite.model import Model
from headrace.saving import model_files
from headrace.saving.freezing import convert_variables_to_constants
from headrace.saving.graph_defs import GraphFile

FLOAT, FLOAT16, INT8, INT16, INT32, INT64 = map(dtypes.as_dtype, "float32 float16 int8 int16 int32 int64".split())
QUANTIZED_UINT8, STRING = dtypes.uint8, dtypes.string
TFLITE, GRAPHVIZ_DOT = 2, 3


def _tensor_name(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def _array_name(name: str) -> str:
    return name.removesuffix(":0")


class TFLiteConverter(Converter):
    """Converts part of a frozen graph. An unknown batch size stays open, and starts as 1."""

    def __init__(
        self,
        graph_def: Any,
        input_tensors: Sequence[Any] | None,
        output_tensors: Sequence[Any] | None,
        input_arrays_with_shape: Any = None,
        output_arrays: Sequence[str] | None = None,
        experimental_debug_info_func: Any = None,
    ) -> None:
        super().__init__()
        self.inference_type: Any = dtypes.float32
        self.inference_input_type = self.inference_output_type = None
        self.quantized_input_stats: Mapping[str, tuple[float, float]] = {}
        self.default_ranges_stats: tuple[float, float] | None = None
        self.post_training_quantize, self.output_format = False, TFLITE
        self._graph, self._traced = GraphFile(graph_def), None
        given = [(x.name, x.shape) for x in input_tensors] if input_tensors else input_arrays_with_shape or ()
        self._inputs = {_array_name(name): shape for name, shape in given}
        self._outputs = [_array_name(getattr(y, "name", y)) for y in output_tensors or output_arrays or ()]

    def _check_names(self, input_shapes: Mapping[str, Any] | None) -> "TFLiteConverter":
        nodes = {node.name for node in self._graph.graph_def.node}
        names = [*self._inputs, *self._outputs]
        if missing := [name for name in names if name.partition(":")[0] not in nodes]:
            raise ValueError(f"Invalid tensors '{','.join(missing)}' were found.")
        if missing := [name for name in input_shapes or () if _array_name(name) not in self._inputs]:
            raise ValueError(f"Invalid tensor '{missing[0]}' found in tensor shapes map.")
        self._inputs |= {_array_name(name): shape for name, shape in (input_shapes or {}).items() if shape is not None}
        return self

    @classmethod
    def from_session(cls, sess: Any, input_tensors: Sequence[Any], output_tensors: Sequence[Any]) -> "TFLiteConverter":
        """A converter for a session's graph, with its variables as they are now."""
        frozen = convert_variables_to_constants(sess, sess.graph_def, [y.op.name for y in output_tensors])
        return cls(frozen, input_tensors, output_tensors)

    @classmethod
    def from_frozen_graph(
        cls, graph_def_file: Any, input_arrays: Sequence[str], output_arrays: Sequence[str], input_shapes: Any = None
    ) -> "TFLiteConverter":
        """A converter for a GraphDef in a file, binary or text."""
        if not files.exists(graph_def_file):
            raise OSError(f"File '{graph_def_file}' does not exist.")
        graph_def = model_files.read_message(str(graph_def_file), schemas.GraphDef())
        return cls(graph_def, None, None, [(name, None) for name in input_arrays], output_arrays)._check_names(
            input_shapes
        )

    @classmethod
    def from_saved_model(
        cls,
        saved_model_dir: Any,
        input_arrays: Sequence[str] | None = None,
        input_shapes: Any = None,
        output_arrays: Sequence[str] | None = None,
        tag_set: Any = None,
        signature_key: str | None = None,
    ) -> "TFLiteConverter":
        """A converter for one signature of a SavedModel, or for other tensors of its graph."""
        from headrace.core.graph import Graph
        from headrace.v1.saved_models import load
        from headrace.v1.sessions import Session

        with Graph().as_default(), Session() as session:
            signatures = load(session, tag_set or [model_files.SERVING], saved_model_dir).signature_def
            if (key := signature_key or model_files.DEFAULT_SERVING_SIGNATURE_DEF_KEY) not in signatures:
                raise ValueError(f"No '{key}' in the SavedModel's SignatureDefs, which are {list(signatures)}")
            inputs, outputs = (
                given or [infos[name].name for name in sorted(infos)]
                for given, infos in ((input_arrays, signatures[key].inputs), (output_arrays, signatures[key].outputs))
            )
            frozen = convert_variables_to_constants(session, session.graph_def, [y.partition(":")[0] for y in outputs])
        return cls(frozen, None, None, [(name, None) for name in inputs], outputs)._check_names(input_shapes)

    @classmethod
    def from_keras_model_file(
        cls,
        model_file: Any,
        input_arrays: Any = None,
        input_shapes: Any = None,
        output_arrays: Any = None,
        custom_objects: Any = None,
    ) -> "TFLiteConverter":
        """A converter for a whole Keras model in a file."""
        import keras

        if input_arrays or output_arrays:
            raise ValueError("A Keras model is converted whole, so input_arrays and output_arrays must be left out")
        with context.eager_mode():
            entry = keras_entry(keras.models.load_model(model_file, custom_objects, compile=False), input_shapes)
        converter = cls(schemas.GraphDef(), None, None, [(name, None) for name in entry.inputs])
        converter._traced = entry.function
        return converter

    def get_input_arrays(self) -> list[str]:
        """The names of the inputs."""
        return list(self._inputs)

    def _entries(self) -> list[Entry]:
        if self.output_format != TFLITE:
            raise NotImplementedError("headrace writes only the TFLite format")
        if self._traced is not None:
            return [Entry(self._traced, None, list(self._inputs))]
        if not self._outputs:
            raise ValueError("The converter needs output_tensors or output_arrays")
        feeds, fetches = (list(map(_tensor_name, names)) for names in (self._inputs, self._outputs))
        specs = [self._graph.spec(feed) for feed in feeds]
        specs = [s if shape is None else TensorSpec(shape, s.dtype) for s, shape in zip(specs, self._inputs.values())]
        pruned = function(lambda *values: self._graph.evaluate(dict(zip(feeds, values)), fetches), autograph=False)
        return [Entry(pruned.get_concrete_function(*specs), None, list(self._inputs), self._outputs)]

    def _end_types(self) -> list[Any]:
        ends = self.inference_input_type, self.inference_output_type
        return [dtypes.as_dtype(end or self.inference_type) for end in ends]

    def _shrinks(self) -> bool:
        return self.post_training_quantize or super()._shrinks()

    def _known_ranges(self, model: Model) -> quantizing.Ranges:
        """Those of the inputs, from their statistics, and the default for all other tensors."""
        subgraph, is_integer = model.subgraphs[0], dtypes.as_dtype(self.inference_type).is_integer
        default = self.default_ranges_stats if is_integer else None
        ranges = dict.fromkeys(filter(quantizing.is_float, subgraph.used()), default) if default else {}
        dtype = self._end_types()[0]
        if dtype.is_integer and self.representative_dataset is None:
            for x in filter(quantizing.is_float, subgraph.inputs):
                if x.name not in self.quantized_input_stats:
                    raise ValueError(f"quantized_input_stats must give the mean and deviation of the input {x.name}")
                mean, deviation = self.quantized_input_stats[x.name]
                ranges[x] = (dtype.min - mean) / deviation, (dtype.max - mean) / deviation
        return ranges


class TocoConverter(TFLiteConverter):
    """The converter's older name."""


def toco_convert(input_data: Any, input_tensors: Any, output_tensors: Any, *args: Any, **kwargs: Any) -> bytes:
    """Converts a frozen GraphDef. The keyword arguments are the converter's settings."""
    converter = TFLiteConverter(input_data, input_tensors, output_tensors)
    if args or (kwargs.keys() - vars(converter).keys()):
        raise TypeError(f"The settings must be given by name, among {[n for n in vars(converter) if n[0] != '_']}")
    if isinstance(stats := kwargs.get("quantized_input_stats"), Sequence):
        kwargs["quantized_input_stats"] = dict(zip(converter.get_input_arrays(), stats))
    vars(converter).update(kwargs)
    return converter.convert()
