"""Switches, debug dumps, benchmarks and the quantiser."""

NAMES = {
    "": {"api.debugging": "check_pinned", "api.xla": "nondifferentiable_batch_function"},
    "config.experimental": {"api.config": "disable_mlir_bridge enable_mlir_bridge"},
    "debugging.experimental": {"api.debug_dumps": "disable_dump_debug_info enable_dump_debug_info"},
    "experimental": {
        "api.config": "async_clear_error async_scope enable_strict_mode",
        "api.xla": "function_executor_type",
        "core.dtypes": """float4_e2m1fn float8_e4m3b11fnuz float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
            int2 int4 uint2 uint4""",
    },
    "image": {"api.image.boxes": "generate_bounding_box_proposals"},
    "profiler.experimental.client": {"api.profiler_server": "monitor trace"},
    "profiler.experimental.server": {"api.profiler_server": "start"},
    "quantization.experimental": {
        "saving.quantizing": """QuantizationComponentSpec QuantizationMethod QuantizationOptions
            TfRecordRepresentativeDatasetSaver UnitWiseQuantizationSpec quantize_saved_model""",
    },
    "test": {"api.benchmarking": "Benchmark benchmark_config", "api.testing": "with_eager_op_as_function"},
    "xla.experimental": {"api.xla": "compile jit_scope"},
}
