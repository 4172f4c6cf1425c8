"""What a newcomer meets: `headrace check`, `headrace alias`, editors, prompts, tracebacks and the retracing warning."""

import argparse
import importlib
import importlib.metadata
import inspect
import json
import subprocess
import sys
import traceback

import pytest
import tensorflow as tf

from headrace.cli import alias, check
from headrace.compat import namespace, stubs

PROGRAM = """\
import tensorflow as tf, tensorflow.compat.v1 as tf1
from tensorflow.nn import relu, no_such_unit
maths = tf.math
def f(x, maths=None):
    return maths.unknown + tf.reduce_sum(x).numpy() + tf1.placeholder(tf.float32)
y = maths.no_such_sum(tf.data.Dataset.no_such_source)  # tf.in_a_comment, café
tf.Session()
if hasattr(tf, "optional"):
    tf.optional.thing()
tf.distribute.TPUStrategy()
open("ran", "w")
"""
MISSING = ["tf.Session", "tf.data.Dataset.no_such_source", "tf.distribute.TPUStrategy", "tf.math.no_such_sum"]
MISSING += ["tf.nn.no_such_unit"]


def checked(capsys, *paths):
    with pytest.raises(SystemExit) as stopped:
        check.check(argparse.Namespace(paths=paths))
    out, err = capsys.readouterr()
    names = [line.split()[0] for line in out.partition("These are")[0].splitlines() if line.startswith("tf.")]
    return stopped.value.code, names, out, err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_check_lists_missing_names_without_running(encoding, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a b.py").write_text(PROGRAM, encoding, newline="\r\n")
    status, names, out, _ = checked(capsys, tmp_path)
    assert (status, names) == (1, MISSING)
    assert "a b.py:7" in out and "use tf.compat.v1.Session" in out and "tf.optional.thing" in out
    assert not (tmp_path / "ran").exists()


def test_check_reads_notebooks_with_magics(tmp_path, capsys):
    sources = [
        "!pip install tensorflow \\\n  tf-keras\n%matplotlib inline\nimport tensorflow as flow\nfiles = !ls",
        "%%bash\necho flow.in_bash",
        "%%time\nfor n in range(3):\n    !echo {n}\n    x = (n\n         % flow.first)",
        "%timeit -n 3 flow.second(1)\nflow.nn.relu?\nawait flow.third",
    ]
    cells = [{"cell_type": "markdown", "source": "flow.in_text"}]
    cells += [{"cell_type": "code", "source": source.splitlines(keepends=True)} for source in sources]
    (tmp_path / "n.ipynb").write_text(json.dumps({"cells": cells}), "utf-8-sig")
    status, names, out, err = checked(capsys, tmp_path / "n.ipynb")
    assert (status, names, err) == (1, ["tf.first", "tf.second", "tf.third"], "")
    assert "n.ipynb:cell 4:5" in out


def test_check_passes_a_package_and_skips_environments(tmp_path, capsys):
    (tmp_path / "env").mkdir()
    (tmp_path / "env" / "pyvenv.cfg").touch()
    (tmp_path / "env" / "other.py").write_text(PROGRAM)
    (tmp_path / "model.py").write_text("from tensorflow.keras import layers\nlayers.Dense(1)\n")
    assert checked(capsys, tmp_path)[:2] == (0, [])


@pytest.mark.parametrize(
    ("name", "text"),
    [("old.py", "print 'x'"), ("n.ipynb", '{"cells": 3}'), ("n.ipynb", "[" * 100_000), ("deep.py", "(" * 100_000)],
    ids=["python 2", "no cells", "deep JSON", "deep script"],
)
def test_check_says_what_it_cannot_read(name, text, tmp_path, capsys):
    (tmp_path / name).write_text(text)
    status, _, _, err = checked(capsys, tmp_path / name, tmp_path / "absent.py")
    assert status == 2 and f"{name} was not checked" in err and "absent.py was not checked" in err


def test_the_alias_meets_a_requirement_and_holds_no_code(tmp_path):
    from packaging.requirements import Requirement

    command = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--target", tmp_path / "site"]
    subprocess.run([*command, alias.write_wheel(tmp_path, "tensorflow")], check=True)
    (found,) = importlib.metadata.distributions(name="tensorflow", path=[str(tmp_path / "site")])
    assert all(found.version in Requirement(f"tensorflow{wanted}").specifier for wanted in ("==2.21.0", ">=2.21,<2.22"))
    assert {"headrace", "six", "wrapt", "requests"} <= set(found.requires)
    assert all(".dist-info" in str(file) for file in found.files)


def test_the_alias_never_replaces_googles_package(tmp_path, monkeypatch):
    (tmp_path / "tensorflow_cpu-2.20.0.dist-info").mkdir()
    (tmp_path / "tensorflow_cpu-2.20.0.dist-info" / "METADATA").write_text("Name: tensorflow-cpu\nVersion: 2.20.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(SystemExit, match="pip uninstall tensorflow-cpu"):
        alias.alias(argparse.Namespace(wheel=None, name="tensorflow", no_deps=True))


def test_the_stubs_are_current(run_python):
    done = run_python("import json; from headrace.compat import stubs; print(json.dumps(stubs.stubs()))")
    written = {
        path.relative_to(stubs.FOLDER).as_posix(): path.read_text("utf-8") for path in stubs.FOLDER.rglob("*.pyi")
    }
    assert written == json.loads(done.stdout), "run `make stubs`"


def test_an_editor_completes_names_and_shows_signatures():
    jedi = pytest.importorskip("jedi")

    def at(text):
        return jedi.Script(f"import tensorflow as tf\n{text}", environment=jedi.InterpreterEnvironment())

    assert "reduce_sum" in [each.name for each in at("tf.math.redu").complete()]
    for name in ("nn.conv2d", "sin", "compat.v1.reduce_sum"):
        (shown,) = at(f"tf.{name}(").get_signatures()
        assert [each.name for each in shown.params] == list(inspect.signature(eval(f"tf.{name}")).parameters)
        assert shown.docstring(raw=True)


def test_every_public_function_has_a_docstring():
    public = [space for space in namespace.PACKAGES if not space.startswith(stubs.PRIVATE)]
    modules = [importlib.import_module(f"tensorflow.{space}".rstrip(".")) for space in public]
    members = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in dir(m) if name not in ("keras",)}
    assert [name for name, value in members.items() if inspect.isfunction(value) and not value.__doc__] == []


COLLATZ = """\
import tensorflow as tf
@tf.function
def steps(n):
    count = 0
    while n > 1 and count < 200:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        count += 1
    with tf.GradientTape(persistent=True) as tape:
        x = total = tf.constant(2.0)
        tape.watch(x)
        for i in tf.range(10):
            if i == 1:
                continue
            if i > 3:
                break
            total *= x
    return count, sum([tape.gradient(total, x) * k for k in (1, 2)])

print("steps", *map(int, steps(tf.constant(27))))
"""


@pytest.mark.parametrize("options", [["-i"], ["-"], ["-c", COLLATZ]], ids=["prompt", "stdin", "-c"])
def test_autograph_needs_no_source_file(options):
    if sys.version_info >= (3, 13) and options == ["-"]:
        pytest.skip("Python 3.13 keeps the source of its prompt and of -c, but not of a piped script")
    done = subprocess.run([sys.executable, *options], input=COLLATZ, capture_output=True, text=True)
    assert "steps 111 96" in done.stdout, done.stderr


def test_autograph_in_notebook_cells(run_python, tmp_path):
    pytest.importorskip("IPython")
    cells = [COLLATZ, "%%time\n" + COLLATZ if sys.version_info < (3, 13) else COLLATZ]
    source = f"from IPython import InteractiveShell\nfor cell in {cells!r}: InteractiveShell.instance().run_cell(cell)"
    assert run_python(source, IPYTHONDIR=str(tmp_path)).stdout.count("steps 111 96") == 2


@pytest.mark.parametrize(
    "call",
    [
        lambda: tf.matmul(tf.ones((2, 3)), tf.ones((2, 3))),
        lambda: tf.ones(2) + tf.ones(3),
        lambda: tf.ones(2)[5],
        lambda: tf.function(lambda x: tf.reshape(x, [7]))(tf.ones(2)),
    ],
)
def test_tracebacks_hold_only_the_users_frames(call, monkeypatch):
    def files():
        with pytest.raises((tf.errors.InvalidArgumentError, ValueError)) as caught:
            call()
        return {frame.filename for frame in traceback.extract_tb(caught.value.__traceback__)}

    monkeypatch.delenv("HEADRACE_DEBUG")
    assert files() == {__file__}
    tf.debugging.disable_traceback_filtering()
    try:
        assert len(files()) > 1
    finally:
        tf.debugging.enable_traceback_filtering()


def test_an_uncaught_error_from_a_method_is_printed_without_our_frames(run_python):
    done = run_python("import tensorflow as tf\ntf.Variable([1]).assign([1, 2])", check=False, HEADRACE_DEBUG="")
    assert done.stderr.count('File "') == 1 and "ValueError" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (lambda n: (tf.ones(2), n / 10), "'rate' is a Python value"),
        (lambda n: (tf.ones(n), 0.5), "'x' keeps changing its shape"),
        (lambda n: (tf.ones(n % 3), 0.5), None),
    ],
)
def test_retracing_warns_once_and_names_the_argument(arguments, expected, caplog):
    step = tf.function(lambda x, rate: x * rate)
    for n in range(12):
        step(*arguments(n))
    assert [expected in message for message in caplog.messages] == ([True] if expected else [])
