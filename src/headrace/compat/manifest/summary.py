"""tf.summary."""

NAMES = {
    "compat.v1.io": {"formats.events": "tf_record_iterator"},
    "compat.v1.python_io": {"formats.events": "tf_record_iterator"},
    "compat.v1.summary": {
        "api.summary.file_writer": "FileWriter FileWriterCache",
        "formats.schemas": "Event SessionLog Summary SummaryDescription TaggedRunMetadata",
    },
    "python.lib.io.tf_record": {"formats.events": "tf_record_iterator"},
    "compat.v1.train": {"formats.events": "summary_iterator"},
    "python.summary.summary_iterator": {"formats.events": "summary_iterator"},
    "summary": {
        "api.summary.plugins": "audio histogram image scalar text",
        "api.summary.tracing": "trace_export trace_off trace_on",
        "api.summary.writers": """SummaryWriter create_file_writer create_noop_writer flush graph record_if
            should_record_summaries write""",
    },
    "summary.experimental": {"api.summary.writers": "get_step set_step summary_scope write_raw_pb"},
}
