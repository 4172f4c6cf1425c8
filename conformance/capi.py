"""Builds the C programs of tests/capi on Google's headers, links each to both libraries, and compares what they print.

python capi.py [NAME ...] [--record] [--models FOLDER] [--absent]
"""

import argparse
import difflib
import os
import pathlib
import re
import subprocess
import sys
import tempfile

import common

sys.path.insert(0, str(pathlib.Path(__file__).parents[1] / "tests"))
import capi_programs

# Models of TensorFlow Serving, and the operations of an input and an output.
MODELS = {"half_plus_two_cpu": ("x", "y"), "half_plus_three": ("x", "y")}
MODELS["half_plus_two_tf2_cpu"] = ("serving_default_x", "StatefulPartitionedCall_5")
HEADERS = """c_api c_api_experimental env kernels kernels_experimental ops tf_buffer tf_datatype tf_status tf_tensor
    tf_tstring eager/c_api eager/c_api_experimental eager/c_api_unified_experimental""".split()
# Google's ops.h names its structs without typedefs, as only C++ may.
_TYPEDEFS = "".join(
    f"typedef struct TF_{name} TF_{name};\n"
    for name in ("DimensionHandle", "OpDefinitionBuilder", "ShapeHandle", "ShapeInferenceContext")
)


def reference_folder() -> pathlib.Path:
    return next(pathlib.Path(common.reference_python()).parents[1].glob("lib/*/site-packages/tensorflow"))


def toolchains(folder: pathlib.Path) -> dict[str, capi_programs.Toolchain]:
    """The same headers and library names, found in the reference's folder or in a build of ours."""
    google, found = reference_folder(), {}
    subprocess.run([sys.executable, "-m", "headrace", "build-capi", folder / "built"], check=True, capture_output=True)
    (folder / "typedefs.h").write_text(_TYPEDEFS)
    for side, libraries in {"reference": google, "headrace": folder / "built/lib"}.items():
        (folder / side).mkdir()
        link = [
            f"-L{libraries}",
            f"-Wl,-rpath,{libraries}",
            "-l:libtensorflow_cc.so.2",
            "-l:libtensorflow_framework.so.2",
        ]
        flags = ["-include", str(folder / "typedefs.h"), "-w"]
        found[side] = capi_programs.Toolchain(google / "include", link, folder / side, flags)
    return found


def print_absent(folder: pathlib.Path) -> None:
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", folder / "built/lib/libtensorflow.so"], text=True)
    ours = set(re.findall(r"TFE?_\w+", symbols))
    for header in HEADERS:
        text = (reference_folder() / f"include/tensorflow/c/{header}.h").read_text()
        declared = set(re.findall(r"\b(TFE?_\w*[a-z]\w*)\s*\(", re.sub(r"//.*|\(\*\w+\)", " ~", text))) - {
            "TF_InitKernel"
        }
        print(f"{header}.h: {len(declared & ours)} of {len(declared)}; absent: {' '.join(sorted(declared - ours))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="such as eager.cc (default: all)")
    parser.add_argument("--record", action="store_true", help="keep the reference's output for the project's tests")
    parser.add_argument("--models", type=pathlib.Path, default=pathlib.Path(__file__).with_name("data") / "serving")
    parser.add_argument("--absent", action="store_true", help="list the functions of Google's headers that we lack")
    options, failures = parser.parse_args(), 0
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    with tempfile.TemporaryDirectory() as temporary:
        sides = toolchains(pathlib.Path(temporary))
        if options.absent:
            return print_absent(pathlib.Path(temporary))
        models = [name for name in MODELS if (options.models / name).exists()]
        for name in options.names or [*capi_programs.PROGRAMS, *models]:
            expected, found = (
                side.run(side.compile("saved_model.c"), options.models / name, *MODELS[name], prefix=common.offline())
                if name in MODELS
                else side.output(name, prefix=common.offline())
                for side in sides.values()
            )
            if options.record and name not in MODELS:
                capi_programs.recorded(name).write_text(expected)
            differences = list(
                difflib.unified_diff(expected.splitlines(), found.splitlines(), *sides, n=0, lineterm="")
            )
            failures += bool(differences)
            print(f"{name}: {len(expected.splitlines())} lines, {'DIFFERENT' if differences else 'the same'}")
            print(*differences, sep="\n", end="\n" * bool(differences))
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
