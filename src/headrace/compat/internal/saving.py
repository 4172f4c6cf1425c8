"""What Keras 2 needs to write and read its SavedModels."""

from typing import Any

from headrace.formats import schemas
from headrace.saving import checkpoint_state, model_files, structures
from headrace.saving.load import load_objects


def parse_saved_model(export_dir: Any) -> Any:
    """The SavedModel message of a folder."""
    return schemas.SavedModel(meta_graphs=model_files.read_meta_graphs(export_dir))


def load_partial(export_dir: Any, filters: Any, tags: Any = None, options: Any = None) -> dict[str, Any]:
    """The objects at paths such as "root.layer". A dict may give for a path an object, and its setter, to load into."""
    return load_objects(export_dir, filters if isinstance(filters, dict) else dict.fromkeys(filters), tags, options)


def encode_structure(nested_structure: Any) -> Any:
    """A StructuredValue message."""
    return schemas.StructuredValue(**structures.encode(nested_structure))


def update_checkpoint_state(
    save_dir: Any, model_checkpoint_path: Any, all_model_checkpoint_paths: Any = None, save_relative_paths: bool = False
) -> None:
    """Records a checkpoint as the latest of its folder."""
    earlier = [path for path in all_model_checkpoint_paths or () if path != model_checkpoint_path]
    checkpoint_state.record(save_dir, [*earlier, model_checkpoint_path])
