"""tf.distribute, and clusters."""

_OPTIONS = "CollectiveCommunication=CommunicationImplementation CommunicationImplementation"

NAMES = {
    "distribute": {
        "compat.absent": "TPUStrategy",
        "distribute.cross_device": "CrossDeviceOps HierarchicalCopyAllReduce ReductionToOneDevice",
        "distribute.extended": "StrategyExtended",
        "distribute.inputs": "DistributedDataset DistributedIterator",
        "distribute.mirrored": "MirroredStrategy OneDeviceStrategy",
        "distribute.multi_worker": "MultiWorkerMirroredStrategy",
        "distribute.options": "InputContext InputOptions InputReplicationMode ReduceOp RunOptions",
        "distribute.places": "has_strategy in_cross_replica_context",
        "distribute.replicas": "ReplicaContext",
        "distribute.strategy": "Strategy experimental_set_strategy get_replica_context get_strategy",
        "distribute.values": "DistributedValues",
    },
    "distribute.cluster_resolver": {
        "distribute.resolvers": """ClusterResolver GCEClusterResolver KubernetesClusterResolver
            KubernetesExecutableLocation SimpleClusterResolver SlurmClusterResolver TFConfigClusterResolver
            UnionResolver""",
    },
    "distribute.experimental": {
        "distribute.mirrored": "CentralStorageStrategy",
        "distribute.multi_worker": "MultiWorkerMirroredStrategy=ExperimentalMultiWorkerMirroredStrategy",
        "distribute.options": f"{_OPTIONS} CollectiveHints CommunicationOptions ValueContext",
    },
    "train": {"distribute.cluster": "ClusterSpec"},
    "types.experimental.distributed": {"distribute.values": "Mirrored PerReplica"},
}
