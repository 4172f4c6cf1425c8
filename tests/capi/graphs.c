/* Building, inspecting and importing graphs. */
#include "common.h"

static void show_nodes(const char* what, TF_Graph* g) {
  printf("%s:", what);
  size_t position = 0;
  for (TF_Operation* op; (op = TF_GraphNextOperation(g, &position));) {
    printf(" %s(", TF_OperationName(op));
    for (int i = 0; i < TF_OperationNumInputs(op); i++) printf("%s,", TF_OperationName(TF_OperationInput((TF_Input){op, i}).oper));
    printf("^%d)", TF_OperationNumControlInputs(op));
  }
  printf("\n");
}

static void edges(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_FLOAT, DIMS(-1, 3)), three = constant(g, "three", tensor(TF_FLOAT, FLOATS(3), SCALAR));
  TF_OperationDescription* d = TF_NewOperation(g, "AddN", "sum");
  TF_AddInputList(d, (TF_Output[]){x, x}, 2);
  TF_AddControlInput(d, three.oper);
  TF_SetDevice(d, "/cpu:0");
  TF_ColocateWith(d, three.oper), TF_SetAttrStringList(d, "_class", (const void*[]){"loc:@y"}, (size_t[]){6}, 1);
  TF_ColocateWith(d, x.oper);
  TF_Operation *sum = finish(d), *found[4];
  printf("%s %s %s: %d in, %d out, type %d, list %d\n", TF_OperationName(sum), TF_OperationOpType(sum), TF_OperationDevice(sum),
         TF_OperationNumInputs(sum), TF_OperationNumOutputs(sum), TF_OperationInputType((TF_Input){sum, 1}),
         TF_OperationInputListLength(sum, "inputs", s));
  printf("no such list %d\n", TF_OperationOutputListLength(sum, "nothing", s)), code("list length");
  TF_Input consumers[4];
  int count = TF_OperationOutputConsumers(x, consumers, 4);
  printf("consumers %d %d, indexes add to %d\n", TF_OperationOutputNumConsumers(x), count, consumers[0].index + consumers[1].index);
  count = TF_OperationGetControlOutputs(three.oper, found, 4);
  printf("control outputs %d %s\n", count, TF_OperationName(found[0]));
  printf("by name %d %d\n", TF_GraphOperationByName(g, "sum") == sum, TF_GraphOperationByName(g, "none") == NULL);
  TF_Buffer* buffer = TF_NewBuffer();
  TF_OperationGetAttrValueProto(sum, "_class", buffer, s), OK();
  show_bytes("colocation", buffer);

  show_shape("sum", g, OUT(sum));
  show_shape("reshaped", g, NODE(g, "Reshape", "reshaped", x, constant(g, "sizes", tensor(TF_INT32, INTS(3, 2), DIMS(2)))));
  show_shape("like x", g, NODE(g, "Fill", "filled", NODE(g, "Shape", "shape", x), three));
  TF_Output open = placeholder(g, "open", TF_FLOAT, NULL, -1);
  show_shape("open", g, open);
  TF_GraphSetTensorShape(g, open, DIMS(2, -1), s), TF_GraphSetTensorShape(g, open, DIMS(-1, 5), s), OK();
  show_shape("after two refinements", g, NODE(g, "Neg", "negated", open));
  TF_GraphSetTensorShape(g, open, DIMS(3, 5), s), code("a clashing shape");
  int64_t dims[4];
  TF_GraphGetTensorShape(g, open, dims, 3, s), code("a wrong rank");

  TF_Output whole = constant(g, "whole", tensor(TF_INT32, INTS(1), SCALAR));
  TF_FinishOperation(TF_NewOperation(g, "NoSuchOp", "a"), s), code("unknown op");
  TF_FinishOperation(DESCRIBE(g, "Neg", "x", x), s), code("taken name");
  TF_FinishOperation(DESCRIBE(g, "Add", "a", x), s), code("too few inputs");
  TF_FinishOperation(DESCRIBE(g, "Neg", "a", x, x), s), code("too many inputs");
  TF_FinishOperation(DESCRIBE(g, "Add", "a", x, whole), s), code("mixed types");
  TF_FinishOperation(DESCRIBE(g, "Sqrt", "a", whole), s), code("a refused type");
  TF_FinishOperation(DESCRIBE(g, "AddN", "a", x), s), code("a tensor for a list");
  TF_FinishOperation(DESCRIBE(g, "Add", "a", x, open), s), code("mixed shapes");
  TF_FinishOperation(DESCRIBE(g, "Cast", "a", x), s), code("a missing attribute");
  printf("nothing was added %d\n", TF_GraphOperationByName(g, "a") == NULL);

  TF_Tensor* value = NULL;
  printf("x is constant %d\n", TF_TryEvaluateConstant(g, x, &value, s));
  printf("a product is %d\n", TF_TryEvaluateConstant(g, NODE(g, "Mul", "nine", three, three), &value, s));
  show("its value", value);
  TF_Output other = NODE(g, "Neg", "other", x);
  TF_UpdateEdge(g, other, (TF_Input){sum, 0}, s), OK();
  TF_UpdateEdge(g, open, (TF_Input){sum, 0}, s), code("an edge of another shape");
  show_nodes("graph", g);
  TF_DeleteGraph(g);
}

static void attributes(void) {
  TF_Graph* g = TF_NewGraph();
  TF_OperationDescription* d = TF_NewOperation(g, "NoOp", "holder");
  TF_SetAttrString(d, "_string", "a\0b", 3);
  TF_SetAttrStringList(d, "_strings", (const void*[]){"one", "three"}, (size_t[]){3, 5}, 2);
  TF_SetAttrInt(d, "_int", 1L << 40), TF_SetAttrIntList(d, "_ints", DIMS(1, 2, 3));
  TF_SetAttrFloat(d, "_float", 0.5), TF_SetAttrFloatList(d, "_floats", FLOATS(1.5, 2.5), 2);
  TF_SetAttrBool(d, "_bool", 1), TF_SetAttrBoolList(d, "_bools", (unsigned char[]){0, 1}, 2);
  TF_SetAttrType(d, "_type", TF_HALF), TF_SetAttrTypeList(d, "_types", (TF_DataType[]){TF_BOOL, TF_STRING}, 2);
  TF_SetAttrShape(d, "_shape", DIMS(2, -1)), TF_SetAttrShape(d, "_unknown", NULL, -1);
  TF_SetAttrShapeList(d, "_shapes", (const int64_t*[]){(int64_t[]){1, 2}, (int64_t[]){3}}, (int[]){2, 1}, 2);
  TF_SetAttrTensorShapeProto(d, "_proto_shape", "\x12\x02\x08\x07", 4, s), OK();
  TF_Tensor* values[] = {tensor(TF_INT32, INTS(4, 5), DIMS(2)), strings(1, (const char*[]){"text"})};
  TF_SetAttrTensor(d, "_tensor", values[0], s), TF_SetAttrTensorList(d, "_tensors", values, 2, s), OK();
  TF_SetAttrFuncName(d, "_func", "f", 1);
  TF_SetAttrValueProto(d, "_proto", "\x18\x09", 2, s), OK();
  TF_SetAttrValueProto(d, "_damaged", "\xff", 1, s), code("a damaged proto");
  TF_Operation* op = finish(d);
  const char* names[] = {"_string", "_strings", "_int", "_ints", "_float", "_floats", "_bool", "_bools", "_type", "_types",
                         "_shape", "_unknown", "_shapes", "_proto_shape", "_tensor", "_tensors", "_func", "_proto"};
  for (int i = 0; i < 18; i++) {
    TF_AttrMetadata m = TF_OperationGetAttrMetadata(op, names[i], s);
    OK();
    printf("%s: list %d of %ld, type %d, size %ld\n", names[i], m.is_list, (long)m.list_size, m.type, (long)m.total_size);
  }
  TF_OperationGetAttrMetadata(op, "missing", s), code("a missing attribute");
  char storage[16] = {0};
  void* texts[2];
  size_t sizes[2];
  int64_t numbers[4], *shapes[2];
  int ranks[2];
  float floats[2];
  unsigned char flags[2];
  TF_DataType types[2];
  TF_OperationGetAttrString(op, "_string", storage, 16, s), printf("string %s %s\n", storage, storage + 2);
  TF_OperationGetAttrStringList(op, "_strings", texts, sizes, 2, storage, 16, s);
  printf("strings %.*s %.*s\n", (int)sizes[0], (char*)texts[0], (int)sizes[1], (char*)texts[1]);
  TF_OperationGetAttrStringList(op, "_strings", texts, sizes, 2, storage, 4, s), code("too little storage");
  TF_OperationGetAttrInt(op, "_int", numbers, s), printf("int %ld\n", (long)numbers[0]);
  TF_OperationGetAttrIntList(op, "_ints", numbers, 2, s), printf("ints %ld %ld\n", (long)numbers[0], (long)numbers[1]);
  TF_OperationGetAttrFloat(op, "_float", floats, s), printf("float %g\n", floats[0]);
  TF_OperationGetAttrFloatList(op, "_floats", floats, 2, s), printf("floats %g %g\n", floats[0], floats[1]);
  TF_OperationGetAttrBool(op, "_bool", flags, s), printf("bool %d\n", flags[0]);
  TF_OperationGetAttrBoolList(op, "_bools", flags, 2, s), printf("bools %d %d\n", flags[0], flags[1]);
  TF_OperationGetAttrType(op, "_type", types, s), printf("type %d\n", types[0]);
  TF_OperationGetAttrTypeList(op, "_types", types, 2, s), printf("types %d %d\n", types[0], types[1]);
  TF_OperationGetAttrShape(op, "_shape", numbers, 2, s), printf("shape %ld %ld\n", (long)numbers[0], (long)numbers[1]);
  TF_OperationGetAttrShapeList(op, "_shapes", shapes, ranks, 2, numbers, 4, s), OK();
  printf("shapes %d %d: %ld %ld\n", ranks[0], ranks[1], (long)shapes[0][1], (long)shapes[1][0]);
  TF_Buffer *buffer = TF_NewBuffer(), *buffers[2];
  TF_OperationGetAttrTensorShapeProto(op, "_proto_shape", buffer, s), show_bytes("shape proto", buffer);
  TF_OperationGetAttrTensorShapeProtoList(op, "_shapes", buffers, 2, s), show_bytes("second shape", buffers[1]);
  TF_OperationGetAttrTensor(op, "_tensor", values, s), show("tensor", values[0]);
  TF_OperationGetAttrTensorList(op, "_tensors", values, 2, s), show("second tensor", values[1]);
  TF_OperationGetAttrInt(op, "_float", numbers, s), code("an attribute of another type");
  TF_OperationGetAttrInt(op, "missing", numbers, s), code("a missing int");
  TF_OperationGetAttrString(op, "missing", storage, 4, s), code("a missing string");
  TF_OperationGetAttrIntList(op, "missing", numbers, 4, s), code("a missing list");
  TF_OperationGetAttrTensor(op, "missing", values, s), code("a missing tensor");
  TF_OperationGetAttrShape(op, "missing", numbers, 2, s), code("a missing shape");
  TF_Operation* negated = NODE(g, "Neg", "negated", placeholder(g, "x", TF_FLOAT, SCALAR)).oper;
  TF_OperationGetAttrName(negated, 0, storage, s);
  printf("%d attribute, %.*s\n", TF_OperationGetNumAttrs(negated), TF_OperationGetAttrNameLength(negated, 0), storage);
  TF_OperationToNodeDef(negated, buffer = TF_NewBuffer(), s), show_bytes("node", buffer);
  TF_GraphGetOpDef(g, "Identity", buffer = TF_NewBuffer(), s), show_bytes("op", buffer);
  TF_GraphGetOpDef(g, "NoSuchOp", buffer = TF_NewBuffer(), s), code("an unknown op");
  TF_DeleteGraph(g);
}

static void importing(void) {
  TF_Graph *source = TF_NewGraph(), *g = TF_NewGraph();
  TF_Output x = placeholder(source, "x", TF_INT32, SCALAR);
  NODE(source, "Add", "sum", x, constant(source, "two", tensor(TF_INT32, INTS(2), SCALAR)));
  TF_Buffer* def = TF_NewBuffer();
  TF_GraphToGraphDef(source, def, s), OK();
  TF_GraphToGraphDef(source, def, s), code("a used buffer");
  TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
  TF_GraphImportGraphDef(g, def, options, s), OK();
  TF_GraphImportGraphDef(g, def, options, s), code("the same names again");
  TF_ImportGraphDefOptionsSetUniquifyNames(options, 1);
  TF_GraphImportGraphDef(g, def, options, s), OK();
  TF_ImportGraphDefOptionsSetPrefix(options, "again");
  TF_ImportGraphDefOptionsSetDefaultDevice(options, "/device:CPU:0");
  TF_ImportGraphDefOptionsAddInputMapping(options, "x", 0, OUT(TF_GraphOperationByName(g, "sum")));
  TF_ImportGraphDefOptionsAddInputMapping(options, "absent", 3, OUT(TF_GraphOperationByName(g, "sum")));
  TF_ImportGraphDefOptionsAddControlDependency(options, TF_GraphOperationByName(g, "two"));
  TF_ImportGraphDefOptionsAddReturnOutput(options, "sum", 0), TF_ImportGraphDefOptionsAddReturnOutput(options, "x", 0);
  TF_ImportGraphDefOptionsAddReturnOperation(options, "two");
  TF_ImportGraphDefResults* results = TF_GraphImportGraphDefWithResults(g, def, options, s);
  OK();
  int count, *indexes;
  TF_Output* outputs;
  TF_Operation** operations;
  const char** names;
  TF_ImportGraphDefResultsReturnOutputs(results, &count, &outputs);
  printf("%d outputs: %s %s\n", count, TF_OperationName(outputs[0].oper), TF_OperationName(outputs[1].oper));
  TF_ImportGraphDefResultsReturnOperations(results, &count, &operations);
  printf("%d operation: %s on %s\n", count, TF_OperationName(operations[0]), TF_OperationDevice(operations[0]));
  TF_ImportGraphDefResultsMissingUnusedInputMappings(results, &count, &names, &indexes);
  printf("%d unused: %s:%d\n", count, names[0], indexes[0]);
  TF_Session* session = open_session(g);
  fetch("two imports in a row", session, outputs[0], OUT(TF_GraphOperationByName(g, "x")), tensor(TF_INT32, INTS(5), SCALAR));
  TF_DeleteImportGraphDefResults(results);
  TF_GraphImportGraphDef(g, def, options, s), code("a taken prefix");
  TF_ImportGraphDefOptionsSetUniquifyPrefix(options, 1);
  TF_GraphImportGraphDef(g, def, options, s), OK();
  TF_ImportGraphDefOptionsAddReturnOutput(options, "nothing", 0);
  TF_GraphImportGraphDef(g, def, options, s), code("an unknown result");
  TF_GraphImportGraphDef(g, &(TF_Buffer){"\xff\xff", 2, NULL}, options, s), code("a damaged file");
  const char* names_to_find[] = {"x_1", "sum_1", "again/sum_1", "again_1/sum", "again_2/sum"};
  for (int i = 0; i < 5; i++) {
    TF_Operation* op = TF_GraphOperationByName(g, names_to_find[i]);
    printf("%s: %d\n", names_to_find[i], op ? TF_OperationNumControlInputs(op) : -1);
  }
  printf("a source waits for %d\n", TF_OperationNumControlInputs(TF_GraphOperationByName(g, "again/two")));
  TF_DeleteSession(session, s), TF_DeleteImportGraphDefOptions(options), TF_DeleteBuffer(def);
  TF_DeleteGraph(source), TF_DeleteGraph(g);
}

static void registry(void) {
  TF_Buffer* list = TF_GetAllOpList();
  TF_ApiDefMap* map = TF_NewApiDefMap(list, s);
  const char* text = "op { graph_op_name: \"Identity\" summary: \"Same.\" in_arg { name: \"input\" rename_to: \"x\" } }";
  TF_ApiDefMapPut(map, text, strlen(text), s), OK();
  show_bytes("api", TF_ApiDefMapGet(map, "Identity", 8, s));
  TF_DeleteApiDefMap(map), TF_DeleteBuffer(list);
  printf("stateful %d %d\n", TF_OpIsStateful("Add", s), TF_OpIsStateful("RandomUniform", s));
  printf("counted by %s\n", TF_GetNumberAttrForOpListInput("AddN", 0, s));
  printf("kernels %d %d %d\n", TF_GetRegisteredKernelsForOp("Add", s)->length > 0,
         TF_GetRegisteredKernelsForOp("NoSuchOp", s)->length > 0, TF_GetAllRegisteredKernels(s)->length > 10000);
  TF_AttrBuilder* builder = TF_NewAttrBuilder("Sqrt");
  TF_AttrBuilderSetType(builder, "T", TF_FLOAT);
  TF_AttrBuilderCheckCanRunOnDevice(builder, "CPU", s), code("on the CPU");
  TF_AttrBuilderCheckCanRunOnDevice(builder, "NOTHING", s), code("elsewhere");
  TF_DeleteAttrBuilder(builder);
  printf("switches %d", TF_SetXlaEnableLazyCompilation(0)), printf(" %d", TF_SetXlaEnableLazyCompilation(1));
  printf(" %d", TF_SetTfXlaCpuGlobalJit(1)), printf(" %d", TF_SetTfXlaCpuGlobalJit(0));
  printf(" %d", TF_GetXlaAutoJitEnabled()), TF_SetXlaAutoJitMode("2"), printf(" %d", TF_GetXlaAutoJitEnabled());
  printf(" %d", TF_GetXlaConstantFoldingDisabled()), TF_SetXlaConstantFoldingDisabled(1);
  printf(" %d\n", TF_GetXlaConstantFoldingDisabled());
  show_bytes("config", TF_CreateConfig(1, 1, 2)), show_bytes("config", TF_CreateConfig(0, 0, 1));
  TF_Buffer* server_def = TFE_GetServerDef("cluster { job { name: 'w' tasks { value: 'localhost:0' } } } job_name: 'w' protocol: 'none'", s);
  TF_NewServer(server_def->data, server_def->length, s), code("a server of an unknown protocol");
  show_bytes("run options", TF_CreateRunOptions(1));
}

int main(void) { edges(), attributes(), importing(), registry(); }
