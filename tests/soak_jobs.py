"""The work of the soak test. Each job checks its results against NumPy, and may be interrupted anywhere."""

import faulthandler
import os
import signal
import traceback

import numpy as np
import tensorflow as tf

WIDTH = 96  # enough for products to pack their weights and to use several threads
ROWS = tf.TensorSpec([None, WIDTH], tf.float32)
WEIGHTS = np.random.default_rng(0).standard_normal((WIDTH, WIDTH)).astype(np.float32) / 10
CHILD_SECONDS = 45


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-3)


class Regression(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(WEIGHTS)

    @tf.function(input_signature=[ROWS])
    def predict(self, x):
        return tf.tanh(x @ self.weights)

    @tf.function(input_signature=[ROWS])
    def step(self, x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(self.predict(x) - x))
        self.weights.assign_sub(tape.gradient(loss, self.weights))


def product(a, b):
    """Without BLAS. A fork waits for headrace's calls of it, but hangs one that NumPy makes for other code."""
    return np.einsum("ij,jk->ik", a, b, dtype=np.float64)


def stepped(weights, x):
    y = np.tanh(product(x, weights))
    return weights - product(x.T, 2 * (y - x) * (1 - y * y)) / x.size


class Counter(tf.Module):
    """Every cell holds the number of steps, so a torn or stale read shows."""

    def __init__(self):
        self.cells, self.steps = tf.Variable(tf.zeros([WIDTH, WIDTH])), tf.Variable(0.0)

    @tf.function
    def step(self):
        self.cells.assign_add(tf.ones_like(self.cells))
        self.steps.assign_add(1.0)

    @tf.function(input_signature=[ROWS])
    def product(self, x):
        return x @ self.cells


class Worker:
    """One thread's jobs. `served`, `counter` and `shapeless` are shared with all the others."""

    def __init__(self, seed, folder, like=None):
        self.rng, self.folder = np.random.default_rng(seed), folder / str(seed)
        self.model, self.saved, self.loaded = Regression(), Counter(), Counter()
        self.manager = tf.train.CheckpointManager(tf.train.Checkpoint(self.saved), self.folder, 2)
        self.served, self.counter = (like.served, like.counter) if like else (Regression(), Counter())
        self.shapeless = like.shapeless if like else tf.Variable([1.0], shape=[None])
        self.total = like.total if like else tf.function(lambda: tf.reduce_sum(self.shapeless * 2))

    def rows(self):
        return self.rng.standard_normal((self.rng.integers(1, 200), WIDTH), np.float32)

    def serve(self):
        for x in [self.rows() for _ in range(20)]:
            close(self.served.predict(x), np.tanh(product(x, WEIGHTS)))

    def train(self):
        for x in [self.rows() for _ in range(10)]:
            before = self.model.weights.numpy()
            close(self.model.predict(x), np.tanh(product(x, before)))
            self.model.step(x)
            close(self.model.weights, stepped(before, x))

    def serve_while_training(self):
        for _ in range(50):
            self.counter.step()
            least, x = float(self.counter.steps), np.eye(self.rng.integers(1, 40), WIDTH, dtype=np.float32)
            y = self.counter.product(x).numpy()
            assert least <= y.min() == y.max() <= float(self.counter.steps), (least, y.min(), y.max())

    def resize_a_variable(self):
        for size in 2 ** self.rng.integers(0, 16, 30):
            self.shapeless.assign(np.full(size, 1 / size, np.float32))
            assert float(self.total()) == 2

    def eager(self):
        x = self.rows()
        for _ in range(5):  # enough for recipes
            t = tf.constant(x)
            with tf.GradientTape() as tape:
                tape.watch(t)
                y = tf.reduce_sum(tf.sin(t @ WEIGHTS), 0)
            close(tape.gradient(y, t), product(np.cos(product(x, WEIGHTS)), WEIGHTS.T))
            close(tf.math.top_k(t, 3).values, -np.sort(-x)[:, :3])
        close(product(WEIGHTS + 3 * np.eye(WIDTH), tf.linalg.solve(WEIGHTS + 3 * np.eye(WIDTH, dtype="f"), x.T)).T, x)

    def retrace(self):
        @tf.function
        def halve(x, scale):
            for i in tf.range(3):
                x = x * scale if i > 0 else x + 1
            return tf.reduce_sum(x, 0)

        x, scale = self.rows()[: self.rng.integers(1, 4)], int(self.rng.integers(1, 4)) / 4
        close(halve(x, scale), ((x + 1) * scale**2).sum(0))

    def pipeline(self):
        count, batch = int(self.rng.integers(50, 300)), int(self.rng.integers(1, 9))
        data = tf.data.Dataset.range(count).shuffle(20).map(lambda n: n * 3, tf.data.AUTOTUNE).batch(batch).prefetch(2)
        assert sorted(np.concatenate(list(data))) == list(range(0, 3 * count, 3))
        next(iter(data))  # and one that is dropped early

    def session(self):
        v1, x = tf.compat.v1, self.rows()[:4]
        with tf.Graph().as_default():
            fed, weights = v1.placeholder(tf.float32, [None, WIDTH]), v1.Variable(WEIGHTS)
            step = v1.train.GradientDescentOptimizer(1).minimize(tf.reduce_mean((tf.tanh(fed @ weights) - fed) ** 2))
            with v1.Session() as session:
                session.run(weights.initializer)
                session.run(step, {fed: x})
                close(session.run(weights), stepped(WEIGHTS, x))

    def checkpoint(self):
        if latest := tf.train.latest_checkpoint(self.folder):  # whole, even if the last save was interrupted
            tf.train.Checkpoint(self.loaded).restore(latest)
            assert (self.loaded.cells.numpy() == float(self.loaded.steps)).all()
        self.saved.step()
        tf.train.Checkpoint(self.loaded).restore(self.manager.save())
        close(self.loaded.product(np.eye(WIDTH, dtype=np.float32)), np.full((WIDTH, WIDTH), float(self.saved.steps)))

    def export(self):
        path, x = str(self.folder / "exported"), self.rows()[:4]
        tf.saved_model.save(Regression(), path)
        loaded = tf.saved_model.load(path)
        loaded.step(x)
        close(loaded.predict(x), np.tanh(product(x, stepped(WEIGHTS, x))))

    def keras(self):
        model = tf.keras.Sequential([tf.keras.Input([WIDTH]), tf.keras.layers.Dense(WIDTH, "tanh", use_bias=False)])
        model.set_weights([WEIGHTS])
        model.compile(tf.keras.optimizers.SGD(1.0), "mse")
        x = self.rows()[:4]
        model.fit(x, x, verbose=0)
        close(model.predict(x, verbose=0), np.tanh(product(x, stepped(WEIGHTS, x))))

    def blas(self):
        """Calls that are large enough for OpenBLAS to use its threads."""
        twice = 2 * tf.eye(128, dtype="complex64")
        close(tf.math.real(twice @ twice), 4 * np.eye(128))
        close(tf.linalg.diag_part(tf.linalg.cholesky(4 * tf.eye(1024))), np.full(1024, 2))

    def fork(self):
        """The child has only this thread, and uses what the others were in the middle of."""
        child = 0
        try:
            if not (child := os.fork()):
                self._as_child()
        finally:
            status = child and os.waitpid(child, 0)[1]
        assert status == 0, f"the child ended with {status}"

    def _as_child(self):
        try:
            faulthandler.register(signal.SIGALRM, chain=True)
            signal.alarm(CHILD_SECONDS)
            assert (self.counter.cells.numpy() == float(self.counter.steps)).all()
            for job in self.serve, self.serve_while_training, self.retrace, self.pipeline, self.eager, self.blas:
                job()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)


JOBS = [name for name in vars(Worker) if name[0] != "_" and name != "rows"]
