"""Runs the checks in tests/cloud where only loopback exists, so that no cloud client can look for credentials."""

import subprocess
import sys
from pathlib import Path

import pytest

ISOLATED = ["unshare", "--map-root-user", "--net"]


def can_isolate():
    try:
        return subprocess.run([*ISOLATED, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


@pytest.mark.parametrize(
    ("name", "packages"),
    [
        ("object_stores", "gcsfs s3fs gcp_storage_emulator moto"),
        ("bigquery", "pyarrow google.cloud.bigquery_storage_v1"),
    ],
)
def test_against_servers_on_loopback(name, packages):
    probe = f"import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, {packages.split()})))"
    if subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode:
        pytest.skip(f"needs {packages}")
    if not can_isolate():
        pytest.skip("needs unshare and user namespaces")
    checks = Path(__file__).with_name("cloud") / f"check_{name}.py"
    command = [*ISOLATED, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", checks]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
