"""The network of the checks in this folder."""

import fcntl
import os
import socket
import struct

import pytest

_SET_FLAGS, _UP_LOOPBACK_RUNNING = 0x8914, 0x49


def bring_up():
    """Refuses to go on unless loopback is the only interface with a route."""
    with open("/proc/net/route") as routes:
        if len(routes.readlines()) > 1:
            pytest.exit("Run these checks under `unshare -rn`, as tests/test_cloud.py does", 1)
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH14x", b"lo", _UP_LOOPBACK_RUNNING))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
