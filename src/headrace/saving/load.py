"""tf.saved_model.load."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from headrace.core import context, nest
from headrace.core.convert import convert_to_tensor
from headrace.core.tensor import is_variable, wrap
from headrace.core.trackable import Asset, AutoTrackable, ListWrapper, TrackableResource, _DictWrapper
from headrace.formats import bundles, callbacks, files, schemas
from headrace.formats.tensors import dtype_from_enum, shape_from_proto
from headrace.function.polymorphic import function
from headrace.function.tracing import tensors_in, with_tensors
from headrace.saving import model_files, revived_types, structures
from headrace.saving.functions import (
    LoadedConcreteFunction,
    RestoredFunction,
    RestoredResource,
    _CallableUserObject,
    _SignatureMap,
    _UserObject,
)
from headrace.saving.graph_defs import GraphFile
from headrace.saving.importing import Scope, unset_variable
from headrace.saving.library import Library
from headrace.saving.node_defs import attr, port
from headrace.saving.object_graph import OWN_TENSORS, TABLE
from headrace.saving.options import LoadOptions
from headrace.saving.restoration import restore_state, saved_nodes

WRITES_FILES = frozenset(
    """Save SaveSlices SaveV2 MergeV2Checkpoints WriteFile PrintV2 CreateSummaryFileWriter CacheDataset CacheDatasetV2
    DatasetToTFRecord SaveDataset SaveDatasetV2 SnapshotDatasetV2""".split()
)
_LONGEST_LIST = 1 << 20


@contextlib.contextmanager
def writing_no_file(library: Library) -> Iterator[None]:
    before, library.refused = library.refused, library.refused | WRITES_FILES | frozenset(callbacks.OPS)
    try:
        yield
    finally:
        library.refused = before


def parsing_graph(export_dir: Any) -> contextlib.AbstractContextManager[None]:
    return bundles.parsing(model_files.graph_path(export_dir) or export_dir)


def _asset_defs(meta_graph: Any) -> list[Any]:
    older = meta_graph.collection_def.get(model_files.ASSETS_KEY, schemas.CollectionDef()).any_list.value
    return list(meta_graph.asset_file_def) or [schemas.AssetFileDef.FromString(each.value) for each in older]


def asset_paths(meta_graph: Any, export_dir: Any) -> dict[str, str]:
    """The path of each asset, by the name of the tensor that is fed it."""
    return {x.tensor_info.name: model_files.asset_path(export_dir, x.filename) for x in _asset_defs(meta_graph)}


def _named(body: Callable[..., Any], name: str, parameters: list[str]) -> Callable[..., Any]:
    listed = [inspect.Parameter(each, inspect.Parameter.POSITIONAL_OR_KEYWORD) for each in parameters]
    rest = inspect.Parameter("saved_keywords", inspect.Parameter.VAR_KEYWORD)
    vars(body)["__signature__"], body.__name__ = inspect.Signature([*listed, rest]), name
    return body


def _short_name(function_name: str) -> str:
    return re.sub(r"^__inference_|_\d+$", "", function_name)


class _ObjectLoader:
    """Makes the objects of a TensorFlow 2 model again."""

    def __init__(self, library: Library, meta_graph: Any, export_dir: Any, existing: Mapping[int, Any]) -> None:
        """`existing` has for some numbers an object to load into, and the function that gives it a dependency."""
        self.library, self._export_dir, self._meta_graph = library, export_dir, meta_graph
        self._saved, self.library.call_gradient = meta_graph.object_graph_def, self._call_gradient
        self._constants = {node.name: node for node in meta_graph.graph_def.node if node.op == "Const"}
        if missing := self._saved.concrete_functions.keys() - self.library.functions.keys():
            raise ValueError(f"the function {min(missing)} is missing")
        made = [existing.get(number) or self._revived(proto) for number, proto in enumerate(self._saved.nodes)]
        self.objects = [node for node, _ in made]
        self._add_slots()
        for (node, setter), proto in zip(made, self._saved.nodes):
            children = {child.local_name: self.objects[child.node_id] for child in proto.children}
            if setter:
                for name, child in children.items():
                    setter(node, name, child)
                continue
            self._attach(node, children)
            for name, pair in proto.saveable_objects.items():
                if isinstance(node, AutoTrackable):
                    _give_state(node, name, self.objects[pair.save_function], self.objects[pair.restore_function])

    def _add_slots(self) -> None:
        """An optimizer that was revived makes its own slots, such as Adam's moments, which then get the values."""
        for optimizer, proto in zip(self.objects, self._saved.nodes):
            if not hasattr(type(optimizer), "add_slot"):
                continue
            for slot in proto.slot_variables:
                variable, blank = self.objects[slot.original_variable_node_id], self.objects[slot.slot_variable_node_id]
                self.objects[slot.slot_variable_node_id] = optimizer.add_slot(
                    variable, slot.slot_name, shape=blank.shape
                )

    def _revived(self, proto: Any) -> tuple[Any, Any]:
        if registration := revived_types.registration_of(proto.user_object):
            return registration.object_factory(proto.user_object), registration.setter
        return self._create(proto), None

    def _create(self, proto: Any) -> Any:
        kind = proto.WhichOneof("kind")
        saved = getattr(proto, kind)
        match kind:
            case "variable":
                options = {
                    name: getattr(saved, name) for name in ("trainable", "synchronization", "aggregation", "name")
                }
                return unset_variable(dtype_from_enum(saved.dtype), shape_from_proto(saved.shape), **options)
            case "constant":
                return wrap(attr(self._constants[saved.operation], "value"))
            case "asset":
                filename = _asset_defs(self._meta_graph)[saved.asset_file_def_index].filename
                return Asset(model_files.asset_path(self._export_dir, filename))
            case "resource":
                return RestoredResource()
            case "function":
                return self._function(saved)
            case "bare_concrete_function":
                known = saved.HasField("function_spec")
                signature = structures.decode_signature(saved.function_spec) if known else inspect.Signature()
                positional = saved.argument_keywords[: saved.allowed_positional_arguments]
                return self._trace(saved.concrete_function_name, signature, positional)
            case "captured_tensor":
                return None
        containers = {"list": ListWrapper, "tuple": ListWrapper, "dict": _DictWrapper}
        if found := containers.get(saved.identifier.removeprefix("trackable_").removesuffix("_wrapper")):
            return found()
        if saved.identifier == "signature_map":
            return _SignatureMap({})
        is_callable = any(child.local_name == "__call__" for child in proto.children)
        return _CallableUserObject() if is_callable else _UserObject()

    @staticmethod
    def _attach(node: Any, children: dict[str, Any]) -> None:
        if isinstance(node, list):
            items = {int(name): child for name, child in children.items() if name.isdigit()}
            if max(items, default=0) > _LONGEST_LIST:
                raise ValueError("a list is too long")
            node += [items.get(index) for index in range(max(items, default=-1) + 1)]
        elif isinstance(node, dict):
            node.update(children)
        elif isinstance(node, _SignatureMap):
            node._signatures = children
        elif isinstance(node, AutoTrackable):
            for name, child in children.items():
                setattr(node, name, child)

    def _function(self, saved: Any) -> RestoredFunction:
        signature = structures.decode_signature(saved.function_spec)
        traces = [self._trace(name, signature) for name in saved.concrete_functions]
        name = _short_name(saved.concrete_functions[0]) if traces else "restored_function"
        return RestoredFunction(name, signature, structures.decode(saved.function_spec.input_signature), traces)

    def _captured(self, number: int) -> Any:
        node = self.objects[number]
        if is_variable(node):
            return node._used()
        return node.resource_handle if isinstance(node, TrackableResource) else convert_to_tensor(node)

    def _call_gradient(self, name: str, forward: Scope, incoming: list[Any]) -> Any:
        def bound(number: int) -> Any:
            if not self._saved.nodes[number].HasField("captured_tensor"):
                return self._captured(number)
            node, index = port(self._saved.nodes[number].captured_tensor.name)
            as_argument = re.sub(r"\W", "_", node).lower(), index
            return forward.run([as_argument if as_argument in forward.feeds else (node, index)])[0]

        saved = self._saved.concrete_functions[name]
        results = self.library.call(name, [*map(convert_to_tensor, incoming), *map(bound, saved.bound_inputs)])
        return with_tensors(structures.decode(saved.output_signature), results)

    def _trace(self, name: str, signature: inspect.Signature, keywords: Any = ()) -> LoadedConcreteFunction:
        saved = self._saved.concrete_functions[name]
        specs, keyword_specs = structures.decode(saved.canonicalized_input_signature)
        outputs = structures.decode(saved.output_signature)

        def body(*args: Any, **kwargs: Any) -> Any:
            tensors = [x for x in tensors_in((args, kwargs)) if hasattr(x, "graph")]
            return with_tensors(outputs, self.library.call(name, [*tensors, *map(self._captured, saved.bound_inputs)]))

        def describe() -> Any:
            names = [each.name for each in signature.parameters.values() if each.kind is each.POSITIONAL_OR_KEYWORD]
            names += [f"args_{position}" for position in range(len(names), len(specs))]
            return _named(body, _short_name(name), names[: len(specs)]), specs, keyword_specs

        known = {"structured_input_signature": (tuple(specs), keyword_specs), "structured_outputs": outputs}
        return LoadedConcreteFunction(describe, keywords, **known)

    def aliases(self) -> dict[str, Any]:
        """The functions that were saved under an alias."""
        named, found = self._meta_graph.meta_info_def.function_aliases, {}
        for node, proto in zip(self.objects, self._saved.nodes):
            traces = [*proto.function.concrete_functions, proto.bare_concrete_function.concrete_function_name]
            for name in filter(named.__contains__, traces):
                if named[name] not in found or isinstance(node, RestoredFunction):
                    found[named[name]] = node
        return found

    def restore(self, reader: bundles.CheckpointReader) -> None:
        """Walks the model's objects and the checkpoint's together, since their numbers may differ."""
        stored, pairs, seen = saved_nodes(reader), [(0, 0)], set()
        for own, other in pairs:
            if own not in seen:
                seen.add(own)
                proto, node = self._saved.nodes[own], stored[other]
                restore_state(self.objects[own], node, reader)
                named = {child.local_name: child.node_id for child in node.children}
                pairs += [
                    (child.node_id, named[child.local_name]) for child in proto.children if child.local_name in named
                ]
                slots = zip(proto.slot_variables, node.slot_variables)
                pairs += [(a.slot_variable_node_id, b.slot_variable_node_id) for a, b in slots]


def _give_state(node: Any, name: str, save: Any, restore: Any) -> None:
    """Lets an object into checkpoints through its two saved functions, of which there is an older kind too."""
    if name == OWN_TENSORS:
        vars(node).update(_serialize_to_tensors=save, _restore_from_tensors=restore)
        return

    key = convert_to_tensor("" if name == TABLE else name)
    names = [entry["name"].numpy().decode() for entry in save(key)]

    def tensors() -> dict[str, Any]:
        return {part: entry["tensor"] for part, entry in zip(names, save(key))}

    def take(restored: Mapping[str, Any]) -> Any:
        listed = [restored.get(part, restored.get(part.removeprefix(name))) for part in names]
        return restore(*listed)

    vars(node).update(_serialize_to_tensors=tensors, _restore_from_tensors=take)


def _load_objects(meta_graph: Any, export_dir: Any, options: LoadOptions) -> Any:
    return _all_objects(meta_graph, export_dir, options, {})[0]


def _all_objects(meta_graph: Any, export_dir: Any, options: LoadOptions, existing: Mapping[int, Any]) -> list[Any]:
    with writing_no_file(library := Library(meta_graph.graph_def)):
        with parsing_graph(export_dir):
            loader = _ObjectLoader(library, meta_graph, export_dir, existing)
        if not options.experimental_skip_checkpoint:
            prefix = model_files.variables_prefix(export_dir)
            with bundles.parsing(prefix):
                loader.restore(bundles.CheckpointReader(prefix))
            unset = [v.name for v in filter(is_variable, loader.objects) if v.handle._value.array is None]
            if unset and not options.allow_partial_checkpoint:
                raise bundles.damaged(prefix, f"it has no value for {unset[0]}")
        with parsing_graph(export_dir):
            for node in loader.objects:
                if isinstance(node, TrackableResource) and "_initialize" in vars(node):
                    node._initialize()
    if options.experimental_load_function_aliases:
        loader.objects[0].function_aliases = loader.aliases()
    return loader.objects


def tensor_names(info: Any) -> tuple[Any, list[str]]:
    """The spec of a composite TensorInfo or None, and the names of its tensors."""
    if info.HasField("composite_tensor"):
        spec = structures.decode(schemas.StructuredValue(type_spec_value=info.composite_tensor.type_spec))
        return spec, [name for part in info.composite_tensor.components for name in tensor_names(part)[1]]
    if info.HasField("coo_sparse"):
        from headrace.api.sparse import SparseTensorSpec

        parts = [getattr(info.coo_sparse, f"{part}_tensor_name") for part in ("indices", "values", "dense_shape")]
        return SparseTensorSpec(shape_from_proto(info.tensor_shape), dtype_from_enum(info.dtype)), parts
    return None, ["{}:{}".format(*port(info.name))]


def _graph_signature(graph: GraphFile, signature: Any) -> LoadedConcreteFunction:
    inputs, outputs = (
        {key: tensor_names(info) for key, info in sorted(side.items())}
        for side in (signature.inputs, signature.outputs)
    )

    def pruned(**given: Any) -> dict[str, Any]:
        feeds = {name: x for key, (_, names) in inputs.items() for name, x in zip(names, tensors_in(given[key]))}
        found = graph.evaluate(feeds, {key: names for key, (_, names) in outputs.items()})
        return {key: with_tensors(spec, found[key]) if spec else found[key][0] for key, (spec, _) in outputs.items()}

    def describe() -> Any:
        return pruned, (), {key: spec or graph.spec(names[0], key) for key, (spec, names) in inputs.items()}

    return LoadedConcreteFunction(describe, list(inputs) if len(inputs) == 1 else ())


def initializers(meta_graph: Any) -> list[str]:
    """The operations to run once a graph's variables are restored."""
    signature = meta_graph.signature_def.get(model_files.INIT_SIGNATURE)
    found = [port(info.name)[0] for info in signature.outputs.values()] if signature else []
    for key in (model_files.MAIN_OP_KEY, model_files.LEGACY_INIT_OP_KEY, "table_initializer"):
        if not found and key in meta_graph.collection_def:
            found = list(meta_graph.collection_def[key].node_list.value)
    return found


class _GraphModel(_UserObject):
    """A loaded TensorFlow 1 model."""

    def __init__(self, meta_graph: Any) -> None:
        self._self_meta_graph = meta_graph

    @functools.cached_property
    def graph(self) -> Any:
        """The saved graph, in which to look up the tensors for `prune`."""
        from headrace.v1.meta_graphs import add_meta_graph
        from headrace.v1.wrapping import wrap_function

        def add() -> None:
            add_meta_graph(self._self_meta_graph)

        with context.eager_mode():
            return wrap_function(add, []).graph


def _load_graph(meta_graph: Any, export_dir: Any, options: LoadOptions) -> Any:
    """A TensorFlow 1 model, whose own ops restore its variables and fill its tables."""
    graph, root, collections = GraphFile(meta_graph.graph_def), _GraphModel(meta_graph), meta_graph.collection_def
    with parsing_graph(export_dir):
        graph.fixed = {name: Asset(path) for name, path in asset_paths(meta_graph, export_dir).items()}
        defs = {
            key: [schemas.VariableDef.FromString(each).variable_name for each in collections[key].bytes_list.value]
            for key in ("variables", "local_variables", "trainable_variables")
        }
        scope = graph.scope({})
        variables = [
            scope.variable(scope.nodes[port(name)[0]], trainable=name in defs["trainable_variables"])
            for name in defs["variables"] + defs["local_variables"]
        ]
    saved = {key: each for key, each in meta_graph.signature_def.items() if key != model_files.INIT_SIGNATURE}
    starts = initializers(meta_graph)

    def run(feeds: Mapping[str, Any], nodes: list[str]) -> None:
        with writing_no_file(graph.library), parsing_graph(export_dir):
            function(lambda: graph.evaluate(feeds, [port(name)[0] for name in nodes]), autograph=False)()

    saver, prefix = meta_graph.saver_def, model_files.variables_prefix(export_dir)
    if saver.restore_op_name and files.isdir(files.join(export_dir, model_files.VARIABLES_DIRECTORY)):
        if not options.experimental_skip_checkpoint and (variables or files.exists(f"{prefix}.index")):
            run({saver.filename_tensor_name: prefix}, [saver.restore_op_name])
    run({}, starts)
    signatures = _SignatureMap({key: _graph_signature(graph, signature) for key, signature in saved.items()})
    parts = {"variables": variables, "asset_paths": list(graph.fixed.values()), "signatures": signatures}
    _ObjectLoader._attach(root, parts | {"prune": graph.prune, "initializer": functools.partial(run, {}, starts)})
    return root


def choose(meta_graphs: Any, tags: Any) -> Any:
    """The MetaGraphDef that has exactly these tags, or the only one."""
    available = [set(each.meta_info_def.tags) for each in meta_graphs]
    if tags is None:
        if len(available) > 1:
            raise ValueError(f"The SavedModel has several graphs; pass one of these as `tags`: {available}")
        return meta_graphs[0]
    wanted = set(tags if isinstance(tags, set | frozenset) else nest.flatten(tags))
    if wanted not in available:
        kind = ValueError if meta_graphs[0].HasField("object_graph_def") else RuntimeError
        raise kind(f"The SavedModel has no graph with the tags {wanted}, only {available}")
    return meta_graphs[available.index(wanted)]


def load(export_dir: Any, tags: Any = None, options: LoadOptions | None = None) -> Any:
    """The object that was saved, with its variables, functions and `signatures`."""
    meta_graph = choose(model_files.read_meta_graphs(export_dir), tags)
    loader = _load_objects if meta_graph.HasField("object_graph_def") else _load_graph
    with context.eager_mode():
        root = loader(meta_graph, export_dir, options or LoadOptions())
    info = meta_graph.meta_info_def
    root.tensorflow_version, root.tensorflow_git_version = info.tensorflow_version, info.tensorflow_git_version
    return root


def _number_at(path: str, nodes: Any) -> int:
    first, *names = path.split(".")
    number = 0 if first == "root" else None
    while names and number is not None:
        named = {child.local_name: child.node_id for child in nodes[number].children}
        count = next((n for n in range(1, len(names) + 1) if ".".join(names[:n]) in named), 1)  # a name may have dots
        number, names = named.get(".".join(names[:count])), names[count:]
    if number is None:
        raise ValueError(f"The SavedModel has no object at {path}")
    return number


def load_objects(export_dir: Any, wanted: Mapping[str, Any], tags: Any, options: LoadOptions | None) -> dict[str, Any]:
    """The objects at paths such as "root.layer". `wanted` has for each None, or an object to load into."""
    meta_graph = choose(model_files.read_meta_graphs(export_dir), tags)
    numbers = {path: _number_at(path, meta_graph.object_graph_def.nodes) for path in wanted}
    pairs = {path: given if isinstance(given, tuple) else (given, setattr) for path, given in wanted.items()}
    existing = {numbers[path]: pair for path, pair in pairs.items() if pair[0] is not None}
    with context.eager_mode():
        objects = _all_objects(meta_graph, export_dir, options or LoadOptions(), existing)
    return {path: objects[number] for path, number in numbers.items()}
