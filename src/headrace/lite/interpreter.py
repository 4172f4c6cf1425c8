"""`tf.lite.Interpreter`, which compiles a model for the shapes that it is given."""

import contextlib
import enum
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes, errors, shapes
from headrace.core.shapes import Shape
from headrace.core.tensor import Tensor as GraphTensor
from headrace.formats import files
from headrace.lite import codec
from headrace.lite.model import Signature, Subgraph, Tensor
from headrace.lite.reading import Program, zeros
from headrace.ops.dispatch import values_of
from headrace.runtime import threads
from headrace.runtime.executor import executor_for

_PATIENCE = 2  # how many sets of shapes get code of their own before the sizes that change are left open
_MAX_TRACES = 64


class OpResolverType(enum.Enum):
    """Which kernels Google's interpreter uses. headrace has one set."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def load_delegate(library: str, options: Any = None) -> Any:
    """Refuses: a delegate plugs into Google's runtime. Programs that try one and fall back keep working."""
    raise ValueError(f"Failed to load delegate from {library}: headrace runs every model on its own compiler")


def model_bytes(model_path: Any, model_content: Any) -> bytes:
    """The contents of a model that is given in one of the two ways."""
    if not model_path and not model_content:
        raise ValueError("`model_path` or `model_content` must be specified.")
    if model_path and model_content:
        raise ValueError("Give `model_path` or `model_content`, not both.")
    try:
        return files.read(os.fspath(model_path)) if model_path else bytes(memoryview(model_content))
    except errors.OpError:
        raise ValueError(f"Could not open '{model_path}'.") from None


def as_array(value: Any) -> Any:
    """`value` as an array, with any strings as bytes objects."""
    array = np.asarray(value)
    if array.dtype.kind not in "OSU":
        return array
    items = [item.encode() if isinstance(item, str) else bytes(memoryview(item)) for item in array.ravel().tolist()]
    return np.array(items, object).reshape(array.shape)


def _numpy_type(tensor: Tensor) -> Any:
    if tensor.dtype is dtypes.string:
        return np.bytes_
    return tensor.dtype.numpy.type if tensor.dtype.is_numpy_compatible else np.object_


def _sparsity(tensor: Tensor) -> dict[str, Any]:
    if not tensor.sparsity:
        return {}
    levels = [
        {"format": 1} | {f"array_{part}": np.int32(level[part]["values"]) for part in ("segments", "indices")}
        if level["format"]
        else {"format": 0, "dense_size": level["dense_size"]}
        for level in tensor.sparsity["dimensions"]
    ]
    return {name: np.int32(tensor.sparsity[name]) for name in ("traversal_order", "block_map")} | {
        "dim_metadata": levels
    }


@contextlib.contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except (errors.OpError, MemoryError, ValueError, TypeError) as error:
        raise RuntimeError(str(error)) from None


class _Trace:
    """A subgraph for inputs of some shapes."""

    def __init__(self, program: Program, subgraph: Subgraph, dims: Sequence[Shape], everything: bool) -> None:
        self.dims: dict[Tensor, Shape] = {}
        self.results: list[Tensor] = []

        def chosen(values: dict[Tensor, Any]) -> list[Any]:
            arrays = {x: y for x, y in values.items() if isinstance(y, GraphTensor) and y.dtype.is_numpy_compatible}
            self.dims = {tensor: value._dims for tensor, value in arrays.items()}
            wanted = arrays if everything else dict.fromkeys(subgraph.outputs)
            self.results = [tensor for tensor in wanted if tensor in arrays and tensor not in subgraph.inputs]
            return [arrays[tensor] for tensor in self.results]

        function = program.trace(subgraph, dims, chosen)
        self.stateful = function.subgraph.stateful
        self._executor, self._captures = executor_for(function.subgraph), values_of(function.captured_inputs)

    def __call__(self, inputs: list[Any]) -> dict[Tensor, Any]:
        if self.stateful:  # a variable may keep an array that it is given
            inputs = [x.copy() for x in inputs]
        results = self._executor(inputs + self._captures)
        if not all(y.flags.owndata for y in results):
            results = [y.copy() if any(np.may_share_memory(x, y) for x in inputs) else y for y in results]
        return {tensor: y.copy() if any(y is x for x in inputs) else y for tensor, y in zip(self.results, results)}


class _Session:
    """The tensors of one subgraph, and the traces that compute them."""

    def __init__(self, program: Program, subgraph: Subgraph, everything: bool, alone: bool) -> None:
        self.subgraph, self._program, self._everything, self._alone = subgraph, program, everything, alone
        self.indices = {tensor: index for index, tensor in enumerate(subgraph.tensors)}
        self._shapes = {x: x.shape for x in subgraph.inputs}
        self._dims: dict[Tensor, Shape] = {}
        self._values: dict[Tensor, Any] = {}
        self._traces: dict[Any, _Trace] = {}
        self._seen: dict[Any, None] = {}
        self._ready: _Trace | None = None
        self._has_run = False

    def at(self, index: int) -> Tensor:
        if not 0 <= index < len(self.subgraph.tensors):
            raise ValueError(f"Invalid tensor index {index} exceeds max tensor index {len(self.subgraph.tensors)}")
        return self.subgraph.tensors[index]

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        if tensor in self._shapes or tensor in self._values:
            return self._shapes[tensor] if tensor in self._shapes else self._values[tensor].shape
        dims: Any = self._dims.get(tensor)
        return dims if shapes.is_known(dims) else tensor.shape

    def details(self, tensor: Tensor) -> dict[str, Any]:
        shape = self.shape(tensor)
        scales, zero_points, axis = tensor.quantization or ((), (), 0)
        signature = shapes.to_signed(tensor.dims)
        return {
            "name": tensor.name,
            "index": self.indices[tensor],
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(signature if -1 in signature else shape, np.int32),
            "dtype": _numpy_type(tensor),
            "quantization": (scales[0], zero_points[0]) if len(scales) == 1 else (0.0, 0),
            "quantization_parameters": {
                "scales": np.array(scales, np.float32),
                "zero_points": np.array(zero_points, np.int32),
                "quantized_dimension": axis,
                "block_size": 0,
            },
            "sparsity_parameters": _sparsity(tensor),
        }

    def resize(self, tensor: Tensor, sizes: Any, strict: bool = False) -> None:
        array = np.array(sizes, np.int32)
        if array.ndim != 1 or (array < 0).any():
            raise ValueError(f"A shape must be a vector of sizes, not {sizes}")
        shape = tuple(array.tolist())
        if tensor not in self._shapes and not tensor.is_variable:
            raise RuntimeError(f"Tensor {self.indices[tensor]} is not an input, so it cannot be resized")
        if strict and not shapes.compatible(tensor.dims, shape):
            raise RuntimeError(f"A strict resize may only change the unknown sizes of {tensor.dims}, not to {shape}")
        if tensor.is_variable:
            self._program.state(tensor).assign(zeros(tensor, shape))
            self._ready, self._traces = None, {}
        elif shape != self._shapes[tensor]:
            self._shapes[tensor], self._ready = shape, None

    def _trace(self, dims: tuple[Shape, ...], everything: bool) -> _Trace:
        trace = self._traces.pop((dims, everything), None) or _Trace(self._program, self.subgraph, dims, everything)
        if len(self._traces) >= _MAX_TRACES:
            del self._traces[next(iter(self._traces))]
        return self._traces.setdefault((dims, everything), trace)

    def _shared_trace(self, dims: tuple[Shape, ...]) -> _Trace | None:
        """One trace for all the shapes so far, if they keep changing and the model can do without knowing them."""
        self._seen[dims] = None
        if len(self._seen) <= _PATIENCE or dims in list(self._seen)[:_PATIENCE]:
            return None
        for other in self._seen:
            dims = tuple(map(shapes.common, dims, other))
        self._seen = dict.fromkeys([*list(self._seen)[:_PATIENCE], dims])
        with contextlib.suppress(RuntimeError):
            return self._trace(dims, self._everything)
        return None

    def allocate(self) -> None:
        if self._ready is not None:
            return
        with _reported():
            dims = tuple([self._shapes[x] for x in self.subgraph.inputs])
            exact = self._trace(dims, self._everything)
            kept = {x: value for x, value in self._values.items() if value.shape == self._shapes.get(x)}
            self._values = {x: kept[x] if x in kept else zeros(x, shape) for x, shape in self._shapes.items()}
            self._dims, self._ready, self._has_run = exact.dims, self._shared_trace(dims) or exact, False

    def _inputs(self) -> list[Any]:
        return [self._values[x] for x in self.subgraph.inputs]

    def invoke(self) -> None:
        if self._ready is None:
            raise RuntimeError("Invoke called on model that is not ready. Call allocate_tensors() first.")
        before, threads._habits.alone = threads._habits.alone, threads._habits.alone or self._alone
        try:
            self._values = {x: self._values[x] for x in self._shapes} | self._ready(self._inputs())
            self._has_run = True
        except (errors.OpError, MemoryError) as error:
            raise RuntimeError(str(error)) from None
        finally:
            threads._habits.alone = before

    def get(self, tensor: Tensor) -> Any:
        """The tensor's own array. Values between the operators are computed again when they are asked for."""
        if tensor in self._values and self._ready is not None:
            return self._values[tensor]
        if tensor.is_variable or tensor.data is not None:
            return self._program.state(tensor).numpy() if tensor.is_variable else tensor.data
        if self._ready is None:
            raise ValueError("Tensor data is null. Run allocate_tensors() first")
        if not self._has_run and tensor in self._dims:
            return zeros(tensor, self.shape(tensor))
        if tensor not in self._dims or self._ready.stateful:
            raise ValueError("Tensor data is null. Set experimental_preserve_all_tensors=True to keep every tensor")
        with _reported():
            self._values |= self._trace(tuple(x.shape for x in self._inputs()), True)(self._inputs())
        return self._values[tensor]

    def set(self, tensor: Tensor, value: Any) -> None:
        array, index = as_array(value), self.indices[tensor]
        if array.dtype != tensor.dtype.numpy:
            given = "STRING" if array.dtype == object else array.dtype.name.upper()
            problem = f"Got value of type {given} but expected type {tensor.dtype.name.upper()}"
            raise ValueError(f"Cannot set tensor: {problem} for input {index}, name: {tensor.name} ")
        shape = self.get(tensor).shape if tensor.is_variable else self.shape(tensor)
        if array.shape != shape:
            raise ValueError(f"Cannot set tensor: Dimension mismatch. {_mismatch(array.shape, shape)} input {index}.")
        if tensor.is_variable:
            self._program.state(tensor).assign(array)
        elif tensor not in self._shapes:
            raise ValueError(f"Cannot set tensor: tensor {index} is neither an input nor a variable")
        elif self._ready is None:
            raise ValueError("Cannot set tensor: Tensor is unallocated. Try calling allocate_tensors() first")
        else:
            self._values[tensor][...] = array


def _mismatch(given: tuple[int, ...], wanted: tuple[int, ...]) -> str:
    if len(given) != len(wanted):
        return f"Got {len(given)} but expected {len(wanted)} for"
    axis = next(axis for axis, size in enumerate(given) if size != wanted[axis])
    return f"Got {given[axis]} but expected {wanted[axis]} for dimension {axis} of"


class SignatureRunner:
    """Calls one signature with arrays by name, and resizes its inputs to fit."""

    def __init__(self, session: _Session, signature: Signature) -> None:
        self._session = session
        self._inputs = {name: session.subgraph.inputs[at] for name, at in sorted(signature.inputs.items())}
        self._outputs = {name: session.subgraph.outputs[at] for name, at in sorted(signature.outputs.items())}

    def __call__(self, /, **kwargs: Any) -> dict[str, Any]:
        if kwargs.keys() != self._inputs.keys():
            raise ValueError(f"The signature takes the inputs {list(self._inputs)}, but got {list(kwargs)}")
        session = self._session
        arrays = {self._inputs[name]: np.asarray(value) for name, value in kwargs.items()}
        for tensor, array in arrays.items():
            if array.shape != session.shape(tensor):
                session.resize(tensor, array.shape)
        session.allocate()
        for tensor, array in arrays.items():
            session.set(tensor, array)
        session.invoke()
        return {name: session.get(tensor).copy() for name, tensor in self._outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        """The details of each input, by name."""
        return {name: self._session.details(tensor) for name, tensor in self._inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        """The details of each output, by name."""
        return {name: self._session.details(tensor) for name, tensor in self._outputs.items()}


class Interpreter:
    """Runs a `.tflite` model. With `num_threads=1` it uses only the calling thread, else the process's pool."""

    def __init__(
        self,
        model_path: Any = None,
        model_content: Any = None,
        experimental_delegates: Any = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
    ) -> None:
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
            raise ValueError(f"num_threads must be an int of 1 or more, not {num_threads!r}")
        if experimental_delegates:
            raise ValueError("headrace runs every model on its own compiler, and takes no delegates")
        if not isinstance(experimental_op_resolver_type, OpResolverType):
            raise ValueError(f"Unrecognized op resolver type: {experimental_op_resolver_type}")
        self._model = codec.decode(model_bytes(model_path, model_content))
        self._program = Program(self._model)
        settings = (experimental_preserve_all_tensors, num_threads == 1)
        self._sessions = [_Session(self._program, subgraph, *settings) for subgraph in self._model.subgraphs]
        self._main = self._sessions[0]

    def _session(self, index: int) -> _Session:
        if not 0 <= index < len(self._sessions):
            raise ValueError(f"subgraph_index is {index}, but the model has {len(self._sessions)} subgraphs")
        return self._sessions[index]

    def allocate_tensors(self) -> None:
        """Checks the model for the inputs' shapes, and gives the inputs memory."""
        self._main.allocate()

    def invoke(self) -> None:
        """Computes the outputs from the inputs that have been set."""
        self._main.invoke()

    def resize_tensor_input(self, input_index: int, tensor_size: Any, strict: bool = False) -> None:
        """Gives an input another shape. With `strict`, only the sizes that the model leaves open may change."""
        self._main.resize(self._main.at(input_index), tensor_size, strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        """Copies an array into an input."""
        self._main.set(self._main.at(tensor_index), value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Any:
        """A copy of a tensor's value."""
        session = self._session(subgraph_index)
        return session.get(session.at(tensor_index)).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Any]:
        """A function that gives the tensor's current array itself, which for an input may be written to."""
        return lambda: self._main.get(self._main.at(tensor_index))

    def reset_all_variables(self) -> None:
        """Clears the states of fused recurrent operators."""
        for tensor, variable in self._program.states.items():
            variable.assign(zeros(tensor, variable.numpy().shape))

    def num_subgraphs(self) -> int:
        """How many subgraphs the model has."""
        return len(self._sessions)

    def get_input_details(self) -> list[dict[str, Any]]:
        """The name, index, shape, dtype and quantization of each input."""
        return list(map(self._main.details, self._main.subgraph.inputs))

    def get_output_details(self) -> list[dict[str, Any]]:
        """The name, index, shape, dtype and quantization of each output."""
        return list(map(self._main.details, self._main.subgraph.outputs))

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        """The details of every tensor of a subgraph."""
        session = self._session(subgraph_index)
        return list(map(session.details, session.subgraph.tensors))

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        """The names of each signature's inputs and outputs."""
        listed = self._get_full_signature_list()
        return {key: {side: list(ports) for side, ports in sides.items()} for key, sides in listed.items()}

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """A function for one signature. The key may be left out if there is only one."""
        signatures = self._model.signatures
        key = next(iter(signatures)) if signature_key is None and len(signatures) == 1 else signature_key
        if key not in signatures:
            raise ValueError(f"signature_key is {signature_key!r}, but the model has {list(signatures)}")
        return SignatureRunner(self._sessions[signatures[key].subgraph], signatures[key])

    # Not public in TensorFlow, but tools that list a model's contents call them.

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        runners = {key: self.get_signature_runner(key) for key in sorted(self._model.signatures)}
        return {
            key: {
                side: {name: details["index"] for name, details in ports.items()}
                for side, ports in (("inputs", runner.get_input_details()), ("outputs", runner.get_output_details()))
            }
            for key, runner in runners.items()
        }

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> dict[str, Any]:
        session = self._session(subgraph_index)
        return session.details(session.at(tensor_index))

    def _get_ops_details(self) -> list[dict[str, Any]]:
        indices: dict[Any, int] = self._main.indices
        return [
            {
                "index": number,
                "op_name": operator.name,
                "inputs": np.array([indices.get(x, -1) for x in operator.inputs], np.int32),
                "outputs": np.array([indices[y] for y in operator.outputs], np.int32),
                "operand_types": [_numpy_type(x) for x in operator.inputs if x is not None],
                "result_types": list(map(_numpy_type, operator.outputs)),
            }
            for number, operator in enumerate(self._main.subgraph.operators)
        ]
