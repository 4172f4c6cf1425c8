"""Compiles and runs the C programs of tests/capi, against any libtensorflow."""

import os
import pathlib
import subprocess

SOURCES = pathlib.Path(__file__).with_name("capi")
PLUGIN = SOURCES.parents[1] / "examples/plugin/host_device.c"
# Each program, and the library that it takes as its argument.
PROGRAMS = {
    "values.c": None,
    "graphs.c": None,
    "sessions.c": None,
    "corners.c": None,
    "building.c": None,
    "eager.cc": None,
    "tracing.c": None,
    "custom_ops.c": SOURCES / "op_library.c",
    "devices.c": PLUGIN,
}


class Toolchain:
    """Headers and a library to build against, and a folder for what is built."""

    def __init__(self, include, link_flags, folder, compile_flags=()):
        self.flags, self.link_flags, self.folder = [f"-I{include}", *compile_flags], link_flags, pathlib.Path(folder)

    def compile(self, source, *options):
        source = SOURCES / source
        made = self.folder / (source.stem + (".so" if "-shared" in options else ""))
        compiler = "g++" if source.suffix == ".cc" else "gcc"
        command = [compiler, *self.flags, *options, source, "-o", made, *self.link_flags, "-pthread", "-ldl"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        return made

    def library(self, source):
        return self.compile(source, "-shared", "-fPIC")

    def run(self, program, *arguments, prefix=(), **environment):
        """What a program prints, with a last line if it fails."""
        command = [*prefix, program, *arguments]
        done = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, timeout=200, env=os.environ | environment
        )
        return done.stdout + (f"exit {done.returncode}: {done.stderr[-1500:]}\n" if done.returncode else "")

    def output(self, name, **options):
        return self.run(self.compile(name), *[self.library(x) for x in [PROGRAMS[name]] if x], **options)


def recorded(name):
    """The file with what Google's library printed."""
    return SOURCES / "expected" / f"{pathlib.Path(name).stem}.txt"
