"""SavedModels that are written from a session, or loaded into one."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from headrace.core import errors
from headrace.core.cuts import Cut
from headrace.core.graph import Operation, Subgraph, subgraphs
from headrace.core.static_values import constant_value
from headrace.formats import files, schemas
from headrace.saving import load as loading
from headrace.saving import model_files
from headrace.saving.graph_defs import write_message
from headrace.v1 import graphs, meta_graphs, variables
from headrace.v1.saver import Saver
from headrace.v1.signature_defs import predict_signature_def


class SavedModelBuilder:
    """Collects graphs that share one set of variables, and writes them as a SavedModel."""

    def __init__(self, export_dir: Any) -> None:
        self._export_dir = os.fsdecode(export_dir)
        if files.exists(export_dir) and files.listdir(export_dir):
            raise AssertionError(f"The folder {self._export_dir} is not empty; choose another, or delete it")
        files.makedirs(export_dir)
        self._model = schemas.SavedModel(saved_model_schema_version=model_files.SAVED_MODEL_SCHEMA_VERSION)
        self._assets: dict[str, str] = {}

    def add_meta_graph_and_variables(
        self,
        sess: Any,
        tags: Iterable[str],
        signature_def_map: Any = None,
        assets_collection: Any = None,
        legacy_init_op: Any = None,
        clear_devices: bool = False,
        main_op: Any = None,
        strip_default_attrs: bool = False,
        saver: Any = None,
    ) -> None:
        """Adds the first graph, and writes the session's variables."""
        if self._model.meta_graphs:
            raise AssertionError("The variables are already saved; add further graphs with add_meta_graph")
        with sess.graph.as_default():
            saver = saver or Saver(allow_empty=True)
            files.makedirs(files.join(self._export_dir, model_files.VARIABLES_DIRECTORY))
            saver.save(sess, model_files.variables_prefix(self._export_dir), write_meta_graph=False, write_state=False)
            self._add(tags, signature_def_map, assets_collection, main_op, legacy_init_op, clear_devices, saver)

    def add_meta_graph(
        self,
        tags: Iterable[str],
        signature_def_map: Any = None,
        assets_collection: Any = None,
        legacy_init_op: Any = None,
        clear_devices: bool = False,
        main_op: Any = None,
        strip_default_attrs: bool = False,
        saver: Any = None,
    ) -> None:
        """Adds the default graph, which uses the variables that are already saved."""
        if not self._model.meta_graphs:
            raise AssertionError("The first graph must be added with add_meta_graph_and_variables")
        saver = saver or Saver(allow_empty=True)
        self._add(tags, signature_def_map, assets_collection, main_op, legacy_init_op, clear_devices, saver)

    def _add(
        self, tags: Any, signatures: Any, assets: Any, main_op: Any, older_op: Any, clear_devices: bool, saver: Any
    ) -> None:
        start = older_op if main_op is None else main_op
        if start is not None and not isinstance(start, Operation):
            raise TypeError(f"main_op must be an Operation, not {start!r}")
        for key, signature in (signatures or {}).items():
            for info in [*signature.inputs.values(), *signature.outputs.values()]:
                if info.WhichOneof("encoding") is None or not (info.dtype or info.HasField("composite_tensor")):
                    raise AssertionError(f"Each tensor of the signature {key!r} needs a name and a dtype")
        meta_graph = saver.export_meta_graph(clear_devices=clear_devices)
        meta_graph.MergeFrom(schemas.MetaGraphDef(meta_info_def={"tags": list(tags)}, signature_def=signatures))
        if start is not None:
            meta_graph.collection_def[model_files.MAIN_OP_KEY].node_list.value[:] = [start.name]
        meta_graph.collection_def[model_files.ASSETS_KEY].Clear()
        for tensor in assets or ():
            if not isinstance(path := constant_value(tensor), bytes):
                raise TypeError(f"An asset's path must be a constant string tensor, not {tensor!r}")
            name = model_files.asset_name(self._assets, os.fsdecode(path))
            files.makedirs(folder := files.join(self._export_dir, model_files.ASSETS_DIRECTORY))
            files.copy(path, files.join(folder, name), overwrite=True)
            asset = schemas.AssetFileDef(filename=name, tensor_info={"name": tensor.name})
            meta_graph.collection_def[model_files.ASSETS_KEY].any_list.value.add().Pack(asset)
        if not assets:
            del meta_graph.collection_def[model_files.ASSETS_KEY]
        self._model.meta_graphs.append(meta_graph)

    def save(
        self,
        as_text: bool = False,
        experimental_image_format: bool = False,
        experimental_image_writer_options: Any = None,
    ) -> bytes:
        """Writes the main file, and gives its path."""
        if experimental_image_format:
            raise NotImplementedError("A SavedModel is always written as one message")
        name = model_files.SAVED_MODEL_FILENAME_PBTXT if as_text else model_files.SAVED_MODEL_FILENAME_PB
        write_message(path := files.join(self._export_dir, name), self._model, as_text=as_text)
        return os.fsencode(path)


def simple_save(session: Any, export_dir: Any, inputs: Any, outputs: Any, legacy_init_op: Any = None) -> None:
    """Writes a SavedModel for serving, with one signature."""
    with session.graph.as_default():
        signatures = {model_files.DEFAULT_SERVING_SIGNATURE_DEF_KEY: predict_signature_def(inputs, outputs)}
        assets, builder = graphs.get_collection(graphs.GraphKeys.ASSET_FILEPATHS), SavedModelBuilder(export_dir)
    builder.add_meta_graph_and_variables(session, [model_files.SERVING], signatures, assets, legacy_init_op, True)
    builder.save()


def main_op() -> Operation:
    """An operation that initializes the variables and the tables."""
    parts = variables.global_variables_initializer, variables.local_variables_initializer, variables.tables_initializer
    return variables.after([make() for make in parts], "group_deps")


def main_op_with_restore(restore_op_name: Any) -> Operation:
    """An operation that does what main_op does, and what the operation with this name does."""
    return variables.after([main_op(), graphs.get_default_graph().as_graph_element(restore_op_name)], "group_deps")


def _check_writes_no_file(function: Subgraph) -> None:
    for op in function.operations:
        if op.type in loading.WRITES_FILES:
            raise errors.PermissionDeniedError(None, None, f"A model may not run {op.type} while it loads ({op.name})")
        for inner in subgraphs(op.attrs):
            _check_writes_no_file(inner)


def _run_while_loading(sess: Any, names: list[str], feeds: Mapping[Any, Any]) -> None:
    fetches, fed = ([sess.graph.as_graph_element(name) for name in each] for each in (names, feeds))
    handles = [x.op.attrs["_outside"] for x in Cut(sess.graph, fed, fetches).captures]
    starters = [handle._starter for handle in handles if hasattr(handle, "_starter")]  # of one-shot iterators
    _check_writes_no_file(Cut(sess.graph, fed, fetches + starters))
    sess.run(fetches, dict(zip(fed, feeds.values())))


def load(sess: Any, tags: Any, export_dir: Any, import_scope: str | None = None, **saver_kwargs: Any) -> Any:
    """Adds the graph with these tags to the session's, restores its variables, and gives its MetaGraphDef."""
    try:
        meta_graph = loading.choose(model_files.read_meta_graphs(export_dir), tags)
    except ValueError as error:
        raise RuntimeError(*error.args) from None
    prefix = model_files.variables_prefix(export_dir)
    with sess.graph.as_default(), loading.parsing_graph(export_dir):
        scope = meta_graphs.add_meta_graph(meta_graph, import_scope=import_scope, **saver_kwargs)
        saver = meta_graphs.saver_of(meta_graph, scope)
        assets = {scope.renamed(name): path for name, path in loading.asset_paths(meta_graph, export_dir).items()}
    with loading.parsing_graph(export_dir):
        if saver is not None and (scope.graph.variables or files.exists(f"{prefix}.index")):
            _run_while_loading(sess, [saver.saver_def.restore_op_name], {saver.saver_def.filename_tensor_name: prefix})
        _run_while_loading(sess, list(map(scope.renamed, loading.initializers(meta_graph))), assets)
    return meta_graph
