"""Running graphs on other tasks of a cluster, over gRPC."""
