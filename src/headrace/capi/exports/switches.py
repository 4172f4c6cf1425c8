"""XLA's switches, and ready-made options. Every graph is compiled, so the switches are only remembered."""

from typing import Any

from headrace.capi.attributes import serialized
from headrace.capi.declare import experimental
from headrace.capi.exports.sessions import SessionOptions
from headrace.formats import schemas

_switches = {"lazy": True, "cpu_global_jit": False, "auto_jit": False, "no_constant_folding": False}


def _swap(name: str, value: bool) -> bool:
    before, _switches[name] = _switches[name], value
    return before


def _set_jit(config: Any, enable: bool) -> None:
    config.graph_options.optimizer_options.global_jit_level = 1 if enable else -1
    _switches["cpu_global_jit"] |= enable


@experimental("void TF_EnableXLACompilation(TF_SessionOptions* options, unsigned char enable)")
def enable_compilation(options: SessionOptions, enable: bool) -> None:
    """Sets the global JIT level of the options' config."""
    _set_jit(options.config, enable)


@experimental("TF_Buffer* TF_CreateConfig(unsigned char enable_xla, unsigned char allow_growth, unsigned int cpus)")
def create_config(enable: bool, allow_growth: bool, cpus: int) -> bytes:
    """A serialized ConfigProto."""
    config = schemas.ConfigProto(device_count={"CPU": cpus}, gpu_options={"allow_growth": allow_growth})
    config.inter_op_parallelism_threads = 1
    _set_jit(config, enable)
    return serialized(config)


@experimental("TF_Buffer* TF_CreateRunOptions(unsigned char enable_full_trace)")
def create_run_options(trace: bool) -> bytes:
    """A serialized RunOptions."""
    return serialized(schemas.RunOptions(trace_level="FULL_TRACE" if trace else "NO_TRACE"))


@experimental("void TF_SetXlaAutoJitMode(const char* mode)")
def set_auto_jit(mode: str) -> None:
    """Takes a level such as "2", "single-gpu(2)" or "fusible"."""
    level = mode.removeprefix("single-gpu(").removesuffix(")")
    _switches["auto_jit"] = mode == "fusible" or int(level) > 0


@experimental("void TF_SetXlaMinClusterSize(int size)")
def set_min_cluster_size(size: int) -> None:
    """Changes nothing: a region of any size is compiled."""


for _name, _key in {"XlaEnableLazyCompilation": "lazy", "TfXlaCpuGlobalJit": "cpu_global_jit"}.items():
    experimental.add(
        f"unsigned char TF_Set{_name}(unsigned char enable)",
        "Sets the switch, and returns what it was.",
        lambda value, key=_key: _swap(key, value),
    )
for _name, _key in {"XlaAutoJitEnabled": "auto_jit", "XlaConstantFoldingDisabled": "no_constant_folding"}.items():
    experimental.add(f"unsigned char TF_Get{_name}()", "Reads the switch.", lambda key=_key: _switches[key])
experimental.add(
    "void TF_SetXlaConstantFoldingDisabled(unsigned char disabled)",
    "Sets the switch.",
    lambda value: _swap("no_constant_folding", value),
)
