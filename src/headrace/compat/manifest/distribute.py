"""tf.distribute, and clusters."""

_OPTIONS = "CollectiveCommunication=CommunicationImplementation CommunicationImplementation"
_RESOLVERS = {
    "distribute.resolvers": """ClusterResolver GCEClusterResolver KubernetesClusterResolver
        KubernetesExecutableLocation SimpleClusterResolver SlurmClusterResolver TFConfigClusterResolver UnionResolver"""
}
_SERVER = {"distribute.remote.server": "Server"}
_COORDINATOR = "ClusterCoordinator RemoteValue"

NAMES = {
    "__internal__.distribute": {"distribute.sharded": "ShardedVariable"},
    "compat.v1.distribute": {
        "distribute.extended": "StrategyExtended",
        "distribute.replicas": "ReplicaContext",
        "distribute.strategy": "get_loss_reduction",
        "distribute.v1_strategies": "MirroredStrategy OneDeviceStrategy Strategy",
    },
    "compat.v1.distribute.cluster_resolver": _RESOLVERS,
    "compat.v1.distribute.experimental": {
        "distribute.options": f"{_OPTIONS} CollectiveHints CommunicationOptions",
        "distribute.v1_strategies": "CentralStorageStrategy MultiWorkerMirroredStrategy",
    },
    "compat.v1.train": {**_SERVER, "distribute.remote.sessions": "replica_device_setter"},
    "config": {
        "distribute.remote.connecting": """experimental_connect_to_cluster=connect_to_cluster
            experimental_connect_to_host=connect_to_host""",
    },
    "config.experimental": {"distribute.remote.connecting": "ClusterDeviceFilters"},
    "core.protobuf.tensorflow_server_pb2": {"formats.schemas": "DESCRIPTOR=tensorflow_server_proto ServerDef"},
    "distribute": {
        "compat.absent": "TPUStrategy",
        "distribute.cross_device": "CrossDeviceOps HierarchicalCopyAllReduce ReductionToOneDevice",
        "distribute.extended": "StrategyExtended",
        "distribute.inputs": "DistributedDataset DistributedIterator",
        "distribute.mirrored": "MirroredStrategy OneDeviceStrategy",
        "distribute.multi_worker": "MultiWorkerMirroredStrategy",
        "distribute.options": "InputContext InputOptions InputReplicationMode ReduceOp RunOptions",
        "distribute.parameter_server": "ParameterServerStrategy",
        "distribute.places": "has_strategy in_cross_replica_context",
        "distribute.replicas": "ReplicaContext",
        "distribute.strategy": "Strategy experimental_set_strategy get_replica_context get_strategy",
        "distribute.values": "DistributedValues",
        **_SERVER,
    },
    "distribute.cluster_resolver": _RESOLVERS,
    "distribute.coordinator": {
        "distribute.coordinator": f"""{_COORDINATOR} PerWorkerValue=PerWorkerValues
            experimental_get_current_worker_index=get_current_worker_index""",
    },
    "distribute.experimental": {
        "distribute.mirrored": "CentralStorageStrategy",
        "distribute.multi_worker": "MultiWorkerMirroredStrategy=ExperimentalMultiWorkerMirroredStrategy",
        "distribute.options": f"{_OPTIONS} CollectiveHints CommunicationOptions ValueContext",
        "distribute.parameter_server": "ParameterServerStrategy",
        "distribute.preemption": "PreemptionCheckpointHandler TerminationConfig",
    },
    "distribute.experimental.coordinator": {"distribute.coordinator": f"{_COORDINATOR} PerWorkerValues"},
    "distribute.experimental.partitioners": {
        "distribute.partitioners": "FixedShardsPartitioner MaxSizePartitioner MinSizePartitioner Partitioner",
    },
    "distribute.experimental.rpc": {"distribute.remote.rpc": "Client Server"},
    "test": {"distribute.remote.server": "create_local_cluster"},
    "train": {"distribute.cluster": "ClusterSpec", "formats.schemas": "ClusterDef JobDef ServerDef"},
    "types.experimental.distributed": {"distribute.values": "Mirrored PerReplica"},
}
