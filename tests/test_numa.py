"""The NUMA policy, on sysfs trees that are written here in the kernel's format."""

import os

import pytest

from headrace.runtime import numa

# Each node's cpulist, and how far the second hardware thread of a core is from the first.
MACHINES = {
    "two sockets with hyperthreads": (["0-23,48-71", "24-47,72-95"], 48),
    "interleaved numbering": (["0,2,4,6", "1,3,5,7"], 0),
    "nodes of memory alone": (["0-3", "", "4-7", ""], 0),
    "eight nodes, as lscpu lists an EPYC 8434P": ([f"{n}-{n + 5},{n + 48}-{n + 53}" for n in range(0, 48, 6)], 48),
    "four nodes, as lscpu lists an EPYC 7251": (["0-1,8-9", "2-3,10-11", "4-5,12-13", "6-7,14-15"], 8),
    "twelve nodes": ([f"{2 * n}-{2 * n + 1}" for n in range(12)], 0),
}


def nodes_of(name, folder, allowed=range(96)):
    lists, sibling = MACHINES[name]
    files = {f"node/node{n}/cpulist": text for n, text in enumerate(lists)}
    for cpu in range(2 * sibling):
        files[f"cpu/cpu{cpu}/topology/thread_siblings_list"] = f"{cpu % sibling},{cpu % sibling + sibling}"
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text + "\n")
    return numa.read_nodes(folder, allowed)


def test_nodes_follow_the_kernel_and_the_affinity_mask(tmp_path):
    assert numa.read_nodes(tmp_path, {1, 0}) == [(0, 1)]
    assert nodes_of("nodes of memory alone", tmp_path / "a") == [(0, 1, 2, 3), (4, 5, 6, 7)]
    assert nodes_of("interleaved numbering", tmp_path / "b", {1, 2, 3}) == [(2,), (1, 3)]
    assert nodes_of("twelve nodes", tmp_path / "c")[10] == (20, 21)
    assert nodes_of("two sockets with hyperthreads", tmp_path / "d", {0, 1, 48, 49}) == [(0, 48, 1, 49)]


@pytest.mark.parametrize("name", MACHINES)
def test_no_share_has_part_of_two_nodes(name, tmp_path):
    machine = nodes_of(name, tmp_path)
    everything = sorted(sum(machine, ()))
    for count in range(1, len(everything) + 3):
        shares = numa.shares(machine, count)
        assert len(shares) == count and all(shares)
        assert count > len(everything) or sorted(sum(shares, ())) == everything
        for share in map(set, shares):
            touched = [node for node in map(set, machine) if node & share]
            assert len(touched) == 1 or share == set().union(*touched)


def test_workers_get_whole_cores_and_a_small_pool_one_node(tmp_path):
    machine = nodes_of("two sockets with hyperthreads", tmp_path)
    assert sorted(numa.shares(machine, 4)[3]) == [*range(36, 48), *range(84, 96)]
    assert numa.seats(machine, 50) == [machine[0]] * 48 + [machine[1]] * 2


@pytest.mark.skipif(len(numa.allowed_cpus()) < 2 or not os.path.exists("/proc/self/task"), reason="needs two cores")
def test_threads_stay_on_their_nodes(run_python):
    run_python(
        """
        import os
        import tensorflow as tf
        from headrace.runtime import numa

        whole = os.sched_getaffinity(0)
        a, b = sorted(whole)[:2]
        numa.nodes = lambda: [(a, a), (b, b)]  # two nodes of two hardware threads

        def confined():
            masks = [os.sched_getaffinity(int(thread)) for thread in os.listdir("/proc/self/task")]
            return sorted(min(mask) for mask in masks if len(mask) == 1)

        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        product = tf.function(lambda x: tf.reduce_max(x @ x))
        with tf.device("CPU:1"):
            assert product(tf.ones([512, 512])) == 512 and confined() == [b, b]
        assert os.sched_getaffinity(0) == whole
        assert product(tf.ones([512, 512])) == 512 and confined() == [a, b, b, b]
        """,
        TF_NUM_INTRAOP_THREADS="4",
    )
