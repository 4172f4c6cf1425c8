"""What `headrace saved-model run` makes of its inputs."""

import pytest
import tensorflow as tf

from headrace.cli.saved_model import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    def parse(text):
        return tf.io.parse_example(text, {"v": tf.io.FixedLenFeature([2], tf.float32)})

    root = tf.Module()
    signatures = {
        "ints": tf.function(lambda x: {"a": x, "b": -x}).get_concrete_function(tf.TensorSpec([None], tf.int8)),
        "parse": tf.function(parse).get_concrete_function(tf.TensorSpec([None], tf.string)),
    }
    monkeypatch.chdir(tmp_path)
    tf.saved_model.save(root, "m", signatures)
    (tmp_path / "empty.npy").touch()
    return lambda key, *flags: main(["run", "--dir=m", "--tag_set=serve", f"--signature_def={key}", *flags])


@pytest.mark.parametrize(
    ("key", "flag", "message"),
    [
        ("ints", "--input_exprs=x=[1.5]", "cannot hold"),
        ("ints", "--input_exprs=x=[300]", "int8"),
        ("ints", "--input_exprs=x=np.ones(2)", "not a Python literal"),
        ("ints", "--inputs=x=empty.npy", "cannot be read"),
        ("parse", "--input_examples=text={'v': [1]}", "list of dicts"),
        ("parse", "--input_examples=text=[{'v': [None]}]", "numbers or strings"),
    ],
)
def test_bad_inputs_are_named(run, key, flag, message):
    with pytest.raises(SystemExit, match=message):
        run(key, flag)


def test_a_feature_with_one_float_is_of_floats(run, capsys):
    run("parse", "--input_examples=text=[{'v': [1, 2.5], 'unused': []}]")
    assert "[[1.  2.5]]" in capsys.readouterr().out


def test_nothing_is_written_if_one_result_would_replace_a_file(run, tmp_path):
    (tmp_path / "b.npy").touch()
    with pytest.raises(SystemExit, match="--overwrite"):
        run("ints", "--input_exprs=x=[1]", "--outdir=.")
    assert not (tmp_path / "a.npy").exists()
