"""Cluster resolvers. Those of the clouds are given clients that answer from the tables here."""

from types import SimpleNamespace as Record
from unittest import mock

import pytest
import tensorflow as tf

resolvers = tf.distribute.cluster_resolver


@pytest.mark.parametrize("text", ["{", "[]", '{"task": 3}', "[" * 100_000])
def test_a_bad_tf_config_is_named(text, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(ValueError, match="TF_CONFIG"):
        tf.distribute.MultiWorkerMirroredStrategy()


def test_a_task_that_the_cluster_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {"worker": ["localhost:1"]}, "task": {"type": "worker", "index": 1}}')
    with pytest.raises(ValueError, match="no task 1"):
        tf.distribute.MultiWorkerMirroredStrategy()


def test_slurm(monkeypatch):
    given = {
        "STEP_NODELIST": "r[1-2]n[09],login",
        "STEP_TASKS_PER_NODE": "2(x2),1",
        "STEP_NUM_TASKS": "5",
        "PROCID": "3",
    }
    for name, value in given.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    resolver = resolvers.SlurmClusterResolver({"worker": 4, "ps": 1}, port_base=70)
    workers = ["r1n09:71", "r2n09:70", "r2n09:71", "login:70"]
    assert resolver.cluster_spec().as_dict() == {"ps": ["r1n09:70"], "worker": workers}
    assert (resolver.get_task_info(), resolver.master()) == (("worker", 2), "grpc://r2n09:71")
    monkeypatch.setenv("SLURM_STEP_NODELIST", "n[1-99999999999]")
    with pytest.raises(ValueError, match="too many"):
        resolvers.SlurmClusterResolver()


def test_compute_engine():
    def answering(value):
        return Record(execute=lambda: value)

    service, hosts = mock.Mock(), {"b": "10.0.0.2", "a": "10.0.0.1"}
    first, second = (answering({"items": [{"instance": f"zones/z/instances/{name}"}]}) for name in hosts)
    service.instanceGroups().listInstances.return_value = first
    service.instanceGroups().listInstances_next.side_effect = [second, None]
    service.instances().get = lambda instance, **_: answering({"networkInterfaces": [{"networkIP": hosts[instance]}]})
    resolver = resolvers.GCEClusterResolver("p", "z", "g", 80, credentials=None, service=service)
    assert resolver.cluster_spec().as_dict() == {"worker": ["10.0.0.1:80", "10.0.0.2:80"]}


def test_kubernetes():
    pods = [Record(metadata=Record(name=x), status=Record(phase="Running", host_ip=f"host-{x}")) for x in "ba"]
    client = Record(list_pod_for_all_namespaces=lambda label_selector: Record(items=pods * (label_selector == "k=v")))
    resolver = resolvers.KubernetesClusterResolver({"worker": ["k=v", "k=w"]}, 80, override_client=client)
    assert resolver.master("worker", 1) == "grpc://host-b:80"
    pods[0].status.phase = "Pending"
    with pytest.raises(RuntimeError, match="b is Pending"):
        resolver.cluster_spec()
