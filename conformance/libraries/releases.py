"""The releases that the programs of this folder import, and what those programs share."""

import numpy as np

TREE = ["dm-tree==0.1.10", "attrs==26.2.0", "wrapt==2.5.2"]
REQUESTS = ["requests==2.34.2", "urllib3==2.8.1", "idna==3.22", "certifi==2026.10.19.post1"]
REQUESTS += ["charset-normalizer==3.5.3"]
TF_KERAS = ["tf-keras==2.21.0", "six==1.17.0", "wrapt==2.5.2", *REQUESTS]
PROBABILITY = ["tensorflow-probability==0.25.0", "cloudpickle==3.1.3", "decorator==5.3.2", "gast==0.7.0"]
PROBABILITY += ["opt_einsum==3.4.0", "setuptools==80.9.0", *TREE, *TF_KERAS]


def importing(releases, programs):
    """Gives the releases to each program of a file that names none of its own."""
    for name, program in programs.items():
        if name.startswith("program_"):
            vars(program).setdefault("imports", releases)


def normal(*shape, seed=0, scale=1.0):
    return (scale * np.random.default_rng(seed).standard_normal(shape)).astype("float32")


def integers(limit, *shape, seed=0):
    return np.random.default_rng(seed).integers(0, limit, shape)


def reset(variables):
    """Replaces the initial values, which come from random streams."""
    for seed, variable in enumerate(variables):
        variable.assign(
            normal(*variable.shape, seed=seed, scale=0.3).astype(getattr(variable.dtype, "name", variable.dtype))
        )
