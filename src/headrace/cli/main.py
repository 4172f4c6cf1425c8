"""Parses the command line and runs a command."""

import argparse
import importlib.metadata
import os
import platform
import sys
from typing import Any

from headrace.cli import alias, check, profile
from headrace.compat.namespace import ALIAS_FOLDER


def _run(arguments: list[str]) -> None:
    """Becomes a Python that finds headrace's `tensorflow` before any other, as its children will."""
    path = os.pathsep.join(filter(None, [ALIAS_FOLDER, os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path}
    if arguments[0].partition("=")[0] == "--workers":
        from headrace.cli import workers

        sys.exit(workers.main(arguments, environment))
    os.execve(sys.executable, [sys.executable, *arguments], environment)


def _info() -> None:
    from headrace.api import config
    from headrace.runtime import cache, threads
    from headrace.runtime.accelerators import placement, why_none
    from headrace.targets.llvm.machine import host

    machine, kernels = host(), cache.KernelCache(cache.default_folder())
    sizes = [size for _, size, _ in kernels.entries()]
    held = f"{len(sizes)} kernels, {sum(sizes) / 2**20:.1f} of {kernels.limit >> 20} MB"
    state = held if kernels.usable else "unused: others can write it, or you cannot"
    rows = {
        "headrace": importlib.metadata.version("headrace"),
        "TensorFlow API": config.__version__,
        "Python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in ("numpy", "llvmlite", "keras")},
        "devices": ", ".join(device.name for device in config.list_logical_devices()),
        "GPUs": ", ".join(card.model for card in placement.cards) if placement else f"none ({why_none})",
        "CPU": f"{machine.cpu} ({machine.triple})",
        "vector width": f"{8 * machine.vector_bytes} bits, {machine.registers} registers",
        "threads": threads.thread_count(),
        "kernel cache": f"{kernels.folder} ({state})",
    }
    for name, value in rows.items():
        print(f"{name:16}{value}")


def _inspect(options: argparse.Namespace) -> None:
    from headrace.cli.inspection import inspect

    inspect(options.path)


def _compile(options: argparse.Namespace) -> None:
    from headrace.cli.compile import compile_model

    compile_model(options)


def _build_capi(options: argparse.Namespace) -> None:
    from headrace.capi import build

    try:
        folder = build.build(options.folder)
    except (build.BuildError, OSError) as error:
        sys.exit(f"headrace build-capi: {error}")
    print(f"Built {folder / 'lib' / build.LIBRARY}; for pkg-config, set PKG_CONFIG_PATH={folder / 'lib/pkgconfig'}")


def _add_compile(commands: Any) -> None:
    parser = commands.add_parser("compile", help="turn a model into an object file and a C header")
    parser.add_argument("model", help="a SavedModel, or a .keras, .h5 or .tflite file")
    parser.add_argument("--target", metavar="TRIPLE", help="such as aarch64-linux-android (default: this machine)")
    parser.add_argument(
        "--cpu", help="avx2 (default), avx512 or avx512-vnni on x86-64; neon (default) or dotprod on AArch64"
    )
    parser.add_argument("-o", "--output", default=".", metavar="FOLDER")
    parser.add_argument("--name", help="of the files and of the C functions (default: the model's)")
    parser.add_argument("--signature", help="which of the model's signatures to compile")
    parser.add_argument("--batch", type=int, default=1, help="the first size of inputs that leave it open (default: 1)")
    parser.add_argument("--shape", action="append", default=[], metavar="NAME=SIZE,...", help="the sizes of an input")
    parser.set_defaults(action=_compile)


def main() -> None:
    if sys.argv[1:2] == ["run"] and sys.argv[2:] not in ([], ["-h"], ["--help"]):
        _run(sys.argv[2:])
    if sys.argv[1:2] == ["saved-model"]:
        from headrace.cli import saved_model

        return saved_model.main(sys.argv[2:])
    parser = argparse.ArgumentParser("headrace", description="TensorFlow programs on headrace's compiler.")
    parser.add_argument("--version", action="version", version=f"headrace {importlib.metadata.version('headrace')}")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        help="run a program with headrace as its tensorflow",
        usage="headrace run [--workers N] (SCRIPT | -m MODULE) [ARG ...]",
    )
    run.add_argument("--workers", metavar="N", help="start N workers of a MultiWorkerMirroredStrategy")
    run.add_argument("program", nargs="+", help="what you would pass to python")
    info = commands.add_parser("info", help="show versions, devices, vector width, threads and the kernel cache")
    info.set_defaults(action=lambda _: _info())
    inspect = commands.add_parser("inspect", help="show a saved file's signatures, variables and ops")
    inspect.add_argument("path", help="a SavedModel, a checkpoint or its folder, a graph file or a .tflite file")
    inspect.set_defaults(action=_inspect)
    commands.add_parser("saved-model", help="show or run a SavedModel, with the flags of saved_model_cli")
    _add_compile(commands)
    library = commands.add_parser("build-capi", help="build libtensorflow, its headers and a pkg-config file")
    library.add_argument("folder", help="gets include/ and lib/")
    library.set_defaults(action=_build_capi)
    timing = commands.add_parser("profile", help="run a script and show the time that each kernel takes")
    profile.add_arguments(timing)
    timing.set_defaults(action=profile.profile)
    checking = commands.add_parser("check", help="list the TensorFlow names that a program uses and headrace lacks")
    check.add_arguments(checking)
    checking.set_defaults(action=check.check)
    aliasing = commands.add_parser("alias", help="make pip count headrace as the tensorflow that libraries require")
    alias.add_arguments(aliasing)
    aliasing.set_defaults(action=alias.alias)
    options = parser.parse_args()
    options.action(options)
