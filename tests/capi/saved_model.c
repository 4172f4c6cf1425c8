/* Serves a SavedModel. Arguments: its folder, then the operations that give a float input and output. */
#include "common.h"

int main(int count, char** arguments) {
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_Graph* g = TF_NewGraph();
  TF_Buffer* meta_graph = TF_NewBuffer();
  const char* tags[] = {"serve", "other"};
  TF_LoadSessionFromSavedModel(options, NULL, "no such folder", tags, 1, g, NULL, s), code("a missing model");
  TF_LoadSessionFromSavedModel(options, NULL, arguments[1], tags, 2, g, NULL, s), code("other tags");
  TF_Session* session = TF_LoadSessionFromSavedModel(options, NULL, arguments[1], tags, 1, g, meta_graph, s);
  OK();
  printf("has a MetaGraphDef %d\n", meta_graph->length > 100);
  TF_LoadSessionFromSavedModel(options, NULL, arguments[1], tags, 1, g, NULL, s), code("a used graph");
  TF_Output x = OUT(TF_GraphOperationByName(g, arguments[2])), y = OUT(TF_GraphOperationByName(g, arguments[3]));
  show_shape("x", g, x), show_shape("y", g, y);
  fetch("y", session, y, x, tensor(TF_FLOAT, FLOATS(0, 1, 2, 3), DIMS(4, 1)));
  size_t position = 0, outputs = 0;
  for (TF_Operation* op; (op = TF_GraphNextOperation(g, &position));) outputs += TF_OperationNumOutputs(op);
  printf("has outputs %d\n", outputs > 5);
  TF_DeleteSession(session, s), TF_DeleteBuffer(meta_graph), TF_DeleteGraph(g), TF_DeleteSessionOptions(options);

  char prefix[4096];
  snprintf(prefix, sizeof prefix, "%s/variables/variables", arguments[1]);
  TF_CheckpointReader* reader = TF_NewCheckpointReader(prefix, s);
  OK();
  for (int i = 0; i < TF_CheckpointReaderSize(reader); i++) {
    const char* name = TF_CheckpointReaderGetVariable(reader, i);
    if (TF_CheckpointReaderGetVariableDataType(reader, name) == TF_FLOAT) show(name, TF_CheckpointReaderGetTensor(reader, name, s));
  }
  TF_CheckpointReaderGetTensor(reader, "none", s), code("a missing variable");
  TF_DeleteCheckpointReader(reader);
}
