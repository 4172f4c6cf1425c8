"""A task of a cluster, for Python programs to connect to."""

from typing import Any

from headrace.capi.attributes import serialized
from headrace.capi.boundary import kept
from headrace.capi.declare import c_api, experimental
from headrace.formats import schemas

c_api.deleter("TF_DeleteServer", "TF_Server")
c_api.add("void TF_ServerStart(TF_Server* server, TF_Status* status)", "Begins to serve.", lambda x: x.start())
c_api.add("void TF_ServerJoin(TF_Server* server, TF_Status* status)", "Serves for ever.", lambda x: x.join())
c_api.add("const char* TF_ServerTarget(TF_Server* server)", "Its address.", lambda x: kept(x, x.target.decode()))


@c_api("TF_Server* TF_NewServer(const void* proto[size], size_t size, TF_Status* status)")
def new_server(proto: bytes) -> Any:
    """A server for a serialized ServerDef, which is yet to be started."""
    from headrace.distribute.remote.server import Server

    return Server(schemas.ServerDef.FromString(proto), start=False)


@c_api("void TF_ServerStop(TF_Server* server, TF_Status* status)")
def stop(server: Any) -> None:
    """As in TensorFlow, this fails once the server has started."""
    if server._started:
        raise NotImplementedError("A server that has started runs until its process ends")


@experimental("TF_Buffer* TFE_GetServerDef(const char* text, TF_Status* status)")
def parse_server_def(text: str) -> bytes:
    """A serialized ServerDef, from one in text form."""
    from google.protobuf import text_format

    return serialized(text_format.Parse(text, schemas.ServerDef()))
