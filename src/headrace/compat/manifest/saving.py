"""Checkpoints, SavedModel and GraphDef."""

NAMES = {
    "saved_model": {"core.trackable": "Asset"},
    "saved_model.experimental": {"core.trackable": "TrackableResource"},
}
