"""Describes a model in text, for `Analyzer` and `headrace inspect`."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

from headrace.core import shapes
from headrace.lite import codec
from headrace.lite.interpreter import model_bytes
from headrace.lite.model import Model, Subgraph, Tensor
from headrace.lite.reading import lacking

_SHOWN = 5  # elements of a constant
_RULE = "-" * 63


def _first_values(tensor: Tensor) -> str:
    items = [f"{item:g}" if type(item) is float else f"{item!r:.40}" for item in tensor.data.flat[:_SHOWN].tolist()]
    if tensor.data.size > _SHOWN:
        items.append("...")
    return f"[{', '.join(items)}]"


def _subgraph_lines(number: int, subgraph: Subgraph) -> Iterator[str]:
    labels: dict[Any, str] = {None: "T#-1"}
    for index, x in enumerate(subgraph.tensors):
        labels[x] = f"T#{index}" + (_first_values(x) if x.data is not None and x.dtype.name == "int32" else "")

    def call(name: str, inputs: Sequence[Any], outputs: Sequence[Tensor], extra: Sequence[str] = ()) -> str:
        given, made = ([labels[x] for x in side] for side in (inputs, outputs))
        return f"{name}({', '.join([*given, *extra])}) -> [{', '.join(made)}]"

    yield f"Subgraph#{number} {call(subgraph.name, subgraph.inputs, subgraph.outputs)}"
    for index, operator in enumerate(subgraph.operators):
        names = ("cond", "body", "then_branch", "else_branch")
        called = [f"{name}: Subgraph#{operator.options[name]}" for name in names if name in operator.options]
        yield f"  Op#{index} {call(operator.name, operator.inputs, operator.outputs, called)}"
    yield f"\nTensors of Subgraph#{number}"
    for index, x in enumerate(subgraph.tensors):
        sizes = shapes.to_signed(x.dims)
        label = "shape_signature" if -1 in sizes else "shape"
        line = f"  T#{index}({x.name}) {label}:{sizes}, type:{x.dtype.name.upper()}"
        yield line if x.data is None else f"{line} RO {x.data.nbytes} bytes, data:{_first_values(x)}"
    yield ""


def _signature_lines(model: Model) -> Iterator[str]:
    for number, (key, (index, inputs, outputs)) in enumerate(model.signatures.items()):
        subgraph = model.subgraphs[index]
        yield f"Signature#{number} key: {key!r}\n- Subgraph: Subgraph#{index}"
        for title, ports, tensors in ("Inputs", inputs, subgraph.inputs), ("Outputs", outputs, subgraph.outputs):
            yield f"- {title}: "
            yield from (f"    {name!r} : T#{subgraph.tensors.index(tensors[at])}" for name, at in ports.items())
        yield ""


class Analyzer:
    """Prints what a `.tflite` model holds."""

    @staticmethod
    def analyze(
        model_path: Any = None, model_content: Any = None, gpu_compatibility: bool = False, **kwargs: Any
    ) -> None:
        """Prints the operators, the tensors and the signatures."""
        if gpu_compatibility:
            raise NotImplementedError("headrace cannot tell what Google's GPU delegate supports")
        data = model_bytes(model_path, model_content)
        model = codec.decode(data)
        print(f"=== {model_path or 'TFLite ModelAnalyzer'} ===\n")
        for number, subgraph in enumerate(model.subgraphs):
            print(*_subgraph_lines(number, subgraph), sep="\n")
        print(_RULE, *_signature_lines(model), _RULE, f"Model size: {len(data)} bytes", sep="\n")


def _form(tensor: Tensor) -> str:
    form = f"{tensor.dtype.name} {tensor.dims}"
    scaled = tensor.quantization
    return f"{form}, scale {scaled.scale:g}, zero point {scaled.zero_point}" if scaled else form


def summary(data: bytes) -> Iterator[str]:
    """The lines that `headrace inspect` prints for a model."""
    model = codec.decode(data)
    yield f"TFLite model of {len(data)} bytes, with {len(model.subgraphs)} subgraph(s)"
    for key, (index, *sides) in sorted(model.signatures.items()):
        yield f"signature {key}:"
        subgraph = model.subgraphs[index]
        for side, ports, tensors in zip(("input", "output"), sides, (subgraph.inputs, subgraph.outputs)):
            yield from (f"  {side} {name}: {_form(tensors[at])}" for name, at in sorted(ports.items()))
    if not model.signatures:
        yield from (f"input {x.name}: {_form(x)}" for x in model.subgraphs[0].inputs)
        yield from (f"output {y.name}: {_form(y)}" for y in model.subgraphs[0].outputs)
    elements: collections.Counter[str] = collections.Counter()
    for tensor in (x for subgraph in model.subgraphs for x in subgraph.tensors if x.data is not None):
        elements[tensor.dtype.name] += tensor.data.size
    counts = collections.Counter(operator.name for operator in model.operators())
    yield f"constant elements: {', '.join(f'{name} {count}' for name, count in elements.most_common()) or 'none'}"
    yield f"ops ({counts.total()} nodes): {', '.join(f'{name} {count}' for name, count in sorted(counts.items()))}"
    yield f"ops that headrace lacks: {', '.join(lacking(model)) or 'none'}"
