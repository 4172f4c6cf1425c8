"""tf.io.gfile under its older names."""

from typing import Any

from headrace.formats import files


def Copy(oldpath: Any, newpath: Any, overwrite: bool = False) -> Any:
    """tf.io.gfile.copy."""
    return files.copy(oldpath, newpath, overwrite)


def DeleteRecursively(dirname: Any) -> Any:
    """tf.io.gfile.rmtree."""
    return files.rmtree(dirname)


def Exists(filename: Any) -> Any:
    """tf.io.gfile.exists."""
    return files.exists(filename)


def Glob(filename: Any) -> Any:
    """tf.io.gfile.glob."""
    return files.glob(filename)


def IsDirectory(dirname: Any) -> Any:
    """tf.io.gfile.isdir."""
    return files.isdir(dirname)


def ListDirectory(dirname: Any) -> Any:
    """tf.io.gfile.listdir."""
    return files.listdir(dirname)


def MakeDirs(dirname: Any) -> Any:
    """tf.io.gfile.makedirs."""
    return files.makedirs(dirname)


def MkDir(dirname: Any) -> Any:
    """tf.io.gfile.mkdir."""
    return files.mkdir(dirname)


def Remove(filename: Any) -> Any:
    """tf.io.gfile.remove."""
    return files.remove(filename)


def Rename(oldname: Any, newname: Any, overwrite: bool = False) -> Any:
    """tf.io.gfile.rename."""
    return files.rename(oldname, newname, overwrite)


def Stat(filename: Any) -> Any:
    """tf.io.gfile.stat."""
    return files.stat(filename)


def Walk(top: Any, in_order: bool = True) -> Any:
    """tf.io.gfile.walk."""
    return files.walk(top, in_order)
