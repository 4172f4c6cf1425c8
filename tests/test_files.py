"""tf.io.gfile and TFRecord files."""

import gzip
import os
import struct

import pytest
import tensorflow as tf

from headrace.formats import files, records

gfile = tf.io.gfile


@pytest.fixture(params=["local", "ram"])
def folder(request, tmp_path):
    path = str(tmp_path / "données[1]") if request.param == "local" else f"ram://{tmp_path.name}"
    gfile.makedirs(path)
    return path


def test_files_are_written_listed_moved_and_removed(folder):
    a, b, c = (gfile.join(folder, name) for name in ("a.txt", "in/b.txt", "c.bin"))
    with gfile.GFile(a, "w") as file:
        file.write("ñ\r\n")
    with gfile.GFile(a, "ab") as file:
        file.write(b"two")
    assert list(gfile.GFile(a)) == ["ñ\r\n", "two"] and gfile.GFile(a).read(1) == "ñ"
    tf.io.write_file(b, "b")
    gfile.copy(a, c)
    assert gfile.stat(c).length == 7 and gfile.isdir(folder) and not gfile.isdir(c)
    assert sorted(gfile.listdir(folder)) == ["a.txt", "c.bin", "in"]
    assert gfile.glob(folder + "/*.txt") == [a] and gfile.glob([folder + "/*/[a-c].t?t"]) == [b]
    assert [sorted(names) for _, _, names in gfile.walk(folder)] == [["a.txt", "c.bin"], ["b.txt"]]
    with pytest.raises(tf.errors.AlreadyExistsError):
        gfile.rename(b, c)
    gfile.rename(b, c, overwrite=True)
    assert tf.io.read_file(c).numpy() == b"b" and not gfile.exists(b)
    gfile.rmtree(folder)
    for use in gfile.remove, gfile.listdir, gfile.stat, tf.io.read_file:
        with pytest.raises(tf.errors.NotFoundError, match=r"a\.txt"):
            use(a)


def test_a_failed_write_leaves_the_old_file(folder):
    path = gfile.join(folder, "kept")
    files.write(path, b"old")
    with pytest.raises(KeyError), files.replacing(path) as file:
        file.write(b"new")
        raise KeyError
    assert files.read(path) == b"old" and gfile.listdir(folder) == ["kept"]


def test_a_file_at_the_root_of_a_scheme():
    tf.io.write_file("ram://at-the-root", "a")
    assert gfile.glob("ram://at-the-*") == ["ram://at-the-root"]
    gfile.remove("ram://at-the-root")


def test_an_unknown_scheme_is_named():
    with pytest.raises(tf.errors.UnimplementedError, match="nowhere://"):
        gfile.exists("nowhere://a")


@pytest.mark.parametrize("kind", [None, "GZIP", "ZLIB"])
def test_records_come_back(folder, kind):
    path, written = gfile.join(folder, "r"), [b"", b"a\0", bytes(700_000), *(b"%d" % n for n in range(30_000))]
    with tf.io.TFRecordWriter(path, kind) as writer:
        for record in written:
            writer.write(record)
    assert list(records.read_records(path, kind)) == written


def test_record_layout(tmp_path):
    crc = 0xE3069283  # the check value of CRC-32C
    with tf.io.TFRecordWriter(tmp_path / "r", "GZIP") as writer:
        writer.write("123456789")
    data = gzip.decompress((tmp_path / "r").read_bytes())
    assert struct.unpack("<Q4x9sI", data) == (9, b"123456789", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


@pytest.mark.parametrize("at", range(19, 38))
def test_damage_is_reported_after_the_good_records(tmp_path, at):
    data = bytearray(records.frame(b"one") + records.frame(b"two"))
    cut = data[: max(at, 20)]
    data[at] ^= 4
    for contents in data, cut:
        (tmp_path / "r").write_bytes(contents)
        found = records.read_records(os.fsencode(tmp_path / "r"))
        assert next(found) == b"one"
        with pytest.raises(tf.errors.DataLossError, match="r: the record at offset 19"):
            next(found)
