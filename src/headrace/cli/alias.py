"""`headrace alias`: installs a distribution named tensorflow that has no code, so that pip leaves Google's out."""

import argparse
import base64
import hashlib
import importlib.metadata
import importlib.util
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

SUMMARY = "Tells pip that headrace provides TensorFlow's API. It holds no code."
# Google's package brings these, so libraries import them without saying so.
COMPANIONS = "flatbuffers gast opt_einsum packaging requests setuptools six termcolor typing_extensions wrapt".split()
NAMES = ("tensorflow", "tensorflow-cpu")


def _version() -> str:
    """The local part makes it plain in `pip list` whose the distribution is."""
    from headrace.api.build import __version__

    return f"{__version__}+headrace"


def write_wheel(folder: Path, name: str) -> Path:
    """A wheel with metadata only."""
    version = _version()
    stem = f"{name.replace('-', '_')}-{version}"
    fields = [f"Name: {name}", f"Version: {version}", f"Summary: {SUMMARY}"]
    fields += [f"Requires-Dist: {requirement}" for requirement in ("headrace", *COMPANIONS)]
    files = {
        "METADATA": ["Metadata-Version: 2.1", *fields, "Provides-Extra: and-cuda"],
        "WHEEL": ["Wheel-Version: 1.0", "Generator: headrace", "Root-Is-Purelib: true", "Tag: py3-none-any"],
    }
    path, record = folder / f"{stem}-py3-none-any.whl", []
    with zipfile.ZipFile(path, "w") as wheel:
        for file, lines in files.items():
            content = "\n".join([*lines, ""]).encode()
            wheel.writestr(f"{stem}.dist-info/{file}", content)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
            record.append(f"{stem}.dist-info/{file},sha256={digest},{len(content)}")
        wheel.writestr(f"{stem}.dist-info/RECORD", "\n".join([*record, f"{stem}.dist-info/RECORD,,", ""]))
    return path


def _googles() -> list[str]:
    """The installed distributions that hold a real TensorFlow."""
    variants = (*NAMES, "tensorflow-gpu", "tensorflow-aarch64", "tensorflow-macos", "tensorflow-intel", "tf-nightly")
    found = [each for name in variants for each in importlib.metadata.distributions(name=name)]
    return [each.name for each in found if not each.version.endswith("+headrace")]


def _installer() -> list[str]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip", "install", "--disable-pip-version-check"]
    if uv := shutil.which("uv"):
        return [uv, "pip", "install", "--python", sys.executable]
    sys.exit("headrace alias: this Python has neither pip nor uv; write the wheel with --wheel FOLDER and install that")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--name", choices=NAMES, default=NAMES[0], help="the requirement to meet")
    parser.add_argument("--no-deps", action="store_true", help="leave out six, wrapt and the other small packages")
    parser.add_argument("--wheel", type=Path, metavar="FOLDER", help="write the wheel there, and install nothing")


def alias(options: argparse.Namespace) -> None:
    """Installs the wheel into this Python. It never replaces Google's package."""
    if options.wheel:
        try:
            options.wheel.mkdir(parents=True, exist_ok=True)
            return print(write_wheel(options.wheel, options.name))
        except OSError as error:
            sys.exit(f"headrace alias: cannot write to {options.wheel}: {error.strerror}")
    if real := _googles():
        sys.exit(
            f"headrace alias: Google's {real[0]} is installed here, so nothing was changed.\n"
            f"  fix: use `headrace run` beside it, or first run `pip uninstall {' '.join(real)}`"
        )
    with tempfile.TemporaryDirectory() as folder:
        wheel = write_wheel(Path(folder), options.name)
        status = subprocess.run([*_installer(), "-q", *["--no-deps"] * options.no_deps, wheel], check=False).returncode
    if status:
        sys.exit("headrace alias: the installer failed; without a package index, try --no-deps")
    print(f"pip now counts headrace as {options.name} {_version()}. To undo that: pip uninstall {options.name}")
