/* Running graphs: feeds, variables, queues, partial runs, gradients, loops and functions. */
#include "common.h"

#define FLOAT(value) tensor(TF_FLOAT, FLOATS(value), SCALAR)

static void run_target(const char* what, TF_Session* session, const TF_Operation* target) {
  TF_SessionRun(session, NULL, NULL, NULL, 0, NULL, NULL, 0, &target, 1, NULL, s), code(what);
}

static TF_Output variable(TF_Graph* g, const char* type, const char* name) {
  TF_OperationDescription* d = TF_NewOperation(g, type, name);
  TF_SetAttrType(d, "dtype", TF_FLOAT), TF_SetAttrShape(d, "shape", SCALAR), TF_SetAttrString(d, "shared_name", name, strlen(name));
  return OUT(finish(d));
}

static void feeding(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_FLOAT, DIMS(-1)), two = constant(g, "two", FLOAT(2)), y = NODE(g, "Mul", "y", x, two);
  TF_Session* session = open_session(g);
  fetch("doubled", session, y, x, tensor(TF_FLOAT, FLOATS(1, 2, 3), DIMS(3)));
  fetch("empty", session, y, x, tensor(TF_FLOAT, FLOATS(0), DIMS(0)));
  fetch("another rank", session, y, x, tensor(TF_FLOAT, FLOATS(1, 2), DIMS(2, 1)));
  fetch("unfed", session, y, UNFED);
  fetch("another type", session, y, x, tensor(TF_INT32, INTS(1), DIMS(1)));
  fetch("a feed itself", session, x, x, tensor(TF_FLOAT, FLOATS(4), DIMS(1)));
  fetch("a later node, fed midway", session, NODE(g, "Neg", "later", y), y, tensor(TF_FLOAT, FLOATS(7), DIMS(1)));
  fetch("a failing op", session, NODE(g, "Reshape", "r", x, constant(g, "five", tensor(TF_INT32, INTS(5), DIMS(1)))), x,
        tensor(TF_FLOAT, FLOATS(1, 2), DIMS(2)));
  TF_Output text = placeholder(g, "text", TF_STRING, DIMS(-1));
  fetch("strings", session, NODE(g, "Add", "twice", text, text), text, strings(3, (const char*[]){"", "ab", "a rather long piece of text"}));
  TF_OperationDescription* d = DESCRIBE(g, "Cast", "half", two);
  TF_SetAttrType(d, "DstT", TF_BFLOAT16);
  fetch("bfloat16", session, OUT(finish(d)), UNFED);
  d = DESCRIBE(g, "Neg", "far", two);
  TF_DeviceList* devices = TF_SessionListDevices(session, s);
  printf("%d device: %s %s %ld\n", TF_DeviceListCount(devices), TF_DeviceListName(devices, 0, s), TF_DeviceListType(devices, 0, s),
         (long)TF_DeviceListMemoryBytes(devices, 0, s));
  TF_DeviceListName(devices, 9, s), code("a missing device");
  TF_DeleteDeviceList(devices);
  TF_SetDevice(d, "/device:GPU:3");
  fetch("on a missing device", session, OUT(finish(d)), UNFED);
  TF_CloseSession(session, s), OK();
  TF_DeleteSession(session, s), TF_DeleteGraph(g);
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_SetConfig(options, "\xff", 1, s), code("a damaged config");
  TF_EnableXLACompilation(options, 0);
  session = TF_NewSession(g = TF_NewGraph(), options, s);
  two = constant(g, "two", FLOAT(2));
  TF_DeleteGraph(g);
  fetch("after its graph was deleted", session, two, UNFED);
  TF_SessionRun(session, NULL, NULL, NULL, 0, NULL, NULL, 0, NULL, 0, NULL, s), code("nothing to do");
  TF_CloseSession(session, s);
  fetch("closed", session, two, UNFED);
  TF_DeleteSession(session, s), TF_DeleteSessionOptions(options);
}

static void state(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output one = constant(g, "one", FLOAT(1)), x = placeholder(g, "x", TF_FLOAT, SCALAR), old = variable(g, "VariableV2", "old");
  TF_Output set = NODE(g, "Assign", "set", old, x), more = NODE(g, "AssignAdd", "more", old, one);
  TF_Output ready = NODE(g, "IsVariableInitialized", "ready", old), step = NODE(g, "ApplyGradientDescent", "step", old, one, x);
  TF_Output resource = variable(g, "VarHandleOp", "new"), assign = NODE(g, "AssignVariableOp", "assign", resource, one);
  TF_OperationDescription* d = DESCRIBE(g, "ReadVariableOp", "read", resource);
  TF_SetAttrType(d, "dtype", TF_FLOAT);
  TF_Output read = OUT(finish(d)), add = NODE(g, "AssignAddVariableOp", "add", resource, one);
  printf("types %d %d\n", TF_OperationOutputType(old), TF_OperationOutputType(resource));
  show_shape("read", g, read);
  d = TF_NewOperation(g, "FIFOQueueV2", "queue");
  TF_SetAttrTypeList(d, "component_types", (TF_DataType[]){TF_FLOAT}, 1);
  TF_Output queue = OUT(finish(d));
  TF_AddInputList(d = DESCRIBE(g, "QueueEnqueueV2", "put", queue), &one, 1);
  TF_Operation* put = finish(d);
  TF_SetAttrTypeList(d = DESCRIBE(g, "QueueDequeueV2", "take", queue), "component_types", (TF_DataType[]){TF_FLOAT}, 1);
  TF_Output take = OUT(finish(d)), size = NODE(g, "QueueSizeV2", "size", queue);
  TF_Session *session = open_session(g), *second = open_session(g);
  fetch("unset", session, old, UNFED), fetch("ready", session, ready, UNFED);
  fetch("set", session, set, x, FLOAT(5)), fetch("more", session, more, UNFED), fetch("more", session, more, UNFED);
  fetch("descent", session, step, x, FLOAT(3)), fetch("ready", session, ready, UNFED);
  fetch("in another session", second, old, UNFED), fetch("an unset resource", session, read, UNFED);
  run_target("assign", session, assign.oper), run_target("add", session, add.oper), fetch("read", session, read, UNFED);
  run_target("put", session, put), run_target("put", session, put), fetch("take", session, take, UNFED);
  TF_Tensor* never;
  TF_SessionRun(second, &(TF_Buffer){"\x10\x14", 2, NULL}, NULL, NULL, 0, &take, &never, 1, NULL, 0, NULL, s), code("after 20 ms");
  fetch("size", session, size, UNFED), fetch("size in another session", second, size, UNFED);
  TF_DeleteSession(session, s), TF_DeleteSession(second, s), TF_DeleteGraph(g);
}

static TF_Output giving_integers(TF_OperationDescription* d, int rank) {
  TF_SetAttrTypeList(d, "output_types", (TF_DataType[]){TF_INT64}, 1);
  TF_SetAttrShapeList(d, "output_shapes", (const int64_t*[]){(int64_t[]){-1}}, &rank, 1);
  return OUT(finish(d));
}

static void datasets(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output two = constant(g, "two", tensor(TF_INT64, (int64_t[]){2}, SCALAR)), stop = placeholder(g, "stop", TF_INT64, SCALAR);
  TF_Output range = giving_integers(DESCRIBE(g, "RangeDataset", "range", two, stop, two), 0);
  TF_Output batches = giving_integers(DESCRIBE(g, "BatchDatasetV2", "batches", range, two, constant(g, "no", tensor(TF_BOOL, "", SCALAR))), 1);
  TF_OperationDescription* d = TF_NewOperation(g, "IteratorV2", "iterator");
  TF_SetAttrString(d, "shared_name", "", 0), TF_SetAttrString(d, "container", "", 0);
  TF_Output iterator = giving_integers(d, 1), next = giving_integers(DESCRIBE(g, "IteratorGetNext", "next", iterator), 1);
  const TF_Operation* begin = NODE(g, "MakeIterator", "begin", batches, iterator).oper;
  TF_Session* session = open_session(g);
  TF_Tensor* seven = tensor(TF_INT64, (int64_t[]){7}, SCALAR);
  TF_SessionRun(session, NULL, &stop, &seven, 1, NULL, NULL, 0, &begin, 1, NULL, s), OK();
  for (int i = 0; i < 3; i++) fetch("batch", session, next, UNFED);
  TF_DeleteSession(session, s), TF_DeleteGraph(g);
}

static void partial_runs(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output feeds[] = {placeholder(g, "a", TF_FLOAT, SCALAR), placeholder(g, "b", TF_FLOAT, SCALAR)};
  TF_Output square = NODE(g, "Square", "square", feeds[0]), fetches[] = {square, NODE(g, "Add", "sum", square, feeds[1])};
  TF_Session* session = open_session(g);
  const char* run;
  TF_Tensor *value = FLOAT(3), *result;
  TF_SessionPRunSetup(session, feeds, 2, fetches, 2, NULL, 0, &run, s), OK();
  for (int i = 0; i < 2; i++) {
    TF_SessionPRun(session, run, feeds + i, &value, 1, fetches + i, &result, 1, NULL, 0, s), OK();
    show("partial", result);
  }
  TF_SessionPRun(session, run, NULL, NULL, 0, fetches, &result, 1, NULL, 0, s), code("a finished partial run");
  TF_DeletePRunHandle(run), TF_DeleteSession(session, s);
  TF_Buffer* def = TF_NewBuffer();
  TF_GraphToGraphDef(g, def, s);
  TF_DeprecatedSession* old = TF_NewDeprecatedSession(TF_NewSessionOptions(), s);
  TF_ExtendGraph(old, def->data, def->length, s), OK();
  TF_Run(old, NULL, (const char*[]){"a:0"}, &value, 1, (const char*[]){"square"}, &result, 1, NULL, 0, NULL, s), OK();
  show("by name", result);
  TF_Run(old, NULL, NULL, NULL, 0, (const char*[]){"none:0"}, &result, 1, NULL, 0, NULL, s), code("an unknown name");
  TF_DeleteDeprecatedSession(old, s), TF_DeleteGraph(g);
}

static void gradients(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output a = placeholder(g, "a", TF_FLOAT, DIMS(-1, 2)), w = constant(g, "w", tensor(TF_FLOAT, FLOATS(1, 2, 3, 4), DIMS(2, 2)));
  TF_Output product = NODE(g, "MatMul", "product", a, w), y = NODE(g, "Square", "y", product), dx[3], second;
  TF_Output seed = constant(g, "seed", tensor(TF_FLOAT, FLOATS(1, 0), DIMS(1, 2)));
  TF_Session* session = open_session(g);
  TF_AddGradients(g, &y, 1, (TF_Output[]){a, w, product}, 3, NULL, s, dx), OK();
  for (int i = 0; i < 3; i++) fetch("gradient", session, dx[i], a, tensor(TF_FLOAT, FLOATS(1, 1), DIMS(1, 2)));
  printf("named %.10s\n", TF_OperationName(dx[0].oper));
  TF_AddGradientsWithPrefix(g, "mine", &y, 1, &a, 1, &seed, s, dx), OK();
  fetch("weighted", session, dx[0], a, tensor(TF_FLOAT, FLOATS(1, 1), DIMS(1, 2)));
  TF_AddGradients(g, dx, 1, &a, 1, NULL, s, &second), OK();
  fetch("second", session, second, a, tensor(TF_FLOAT, FLOATS(1, 1), DIMS(1, 2)));
  printf("named %.12s\n", TF_OperationName(second.oper));
  TF_AddGradientsWithPrefix(g, "mine", &y, 1, &a, 1, NULL, s, dx), code("a taken prefix");
  TF_AddGradients(g, &y, 1, &seed, 1, NULL, s, dx), code("an unrelated input");
  TF_DeleteSession(session, s), TF_DeleteGraph(g);
  g = TF_NewGraph();
  TF_Output v = variable(g, "VariableV2", "v"), read = NODE(g, "Identity", "read", v);
  TF_Output cube = NODE(g, "Mul", "cube", NODE(g, "Square", "square", read), read);
  TF_AddGradients(g, &cube, 1, &v, 1, NULL, s, dx), OK();
  TF_Output set = NODE(g, "Assign", "set", v, constant(g, "two", FLOAT(2)));
  session = open_session(g);
  fetch("set", session, set, UNFED);
  fetch("by a variable", session, dx[0], UNFED);
  TF_DeleteSession(session, s), TF_DeleteGraph(g);
}

static void loops(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_FLOAT, SCALAR), start[] = {x, NODE(g, "Abs", "size", x)}, last[2], slopes[2];
  TF_NewWhile(g, NULL, 0, s), code("a loop of nothing");
  TF_WhileParams dropped = TF_NewWhile(g, start, 2, s);
  TF_AbortWhile(&dropped);
  TF_WhileParams loop = TF_NewWhile(g, start, 2, s);
  loop.name = "loop";
  loop.cond_output = NODE(loop.cond_graph, "Less", "less", loop.cond_inputs[0], constant(loop.cond_graph, "limit", FLOAT(9)));
  loop.body_outputs[0] = NODE(loop.body_graph, "Add", "next", loop.body_inputs[0], loop.body_inputs[1]);
  loop.body_outputs[1] = NODE(loop.body_graph, "Add", "twice", loop.body_inputs[1], loop.body_inputs[1]);
  TF_FinishWhile(&loop, s, last), OK();
  TF_Output flag = placeholder(g, "flag", TF_BOOL, SCALAR), fork = NODE(g, "Switch", "switch", constant(g, "six", FLOAT(6)), flag);
  TF_OperationDescription* d = TF_NewOperation(g, "Merge", "merge");
  TF_AddInputList(d, (TF_Output[]){NODE(g, "Neg", "no", fork), NODE(g, "Square", "yes", ((TF_Output){fork.oper, 1}))}, 2);
  TF_Output merged = OUT(finish(d));
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_SetConfig(options, "\x52\x05\x52\x03\x98\x01\x01", 7, s); /* Google's graph optimiser breaks this loop */
  TF_Session* session = TF_NewSession(g, options, s);
  fetch(TF_OperationName(last[1].oper), session, last[1], x, FLOAT(1.5));
#ifdef ONLY_HEADRACE /* Google's cannot run the loop afterwards */
  TF_AddGradients(g, last + 1, 1, &x, 1, NULL, s, slopes), OK();
  fetch("the loop's gradient", session, slopes[0], x, FLOAT(1.5));
#endif
  fetch("one branch", session, merged, flag, tensor(TF_BOOL, "\1", SCALAR));
  fetch("the other", session, merged, flag, tensor(TF_BOOL, "", SCALAR));
  TF_Function* function = TF_GraphToFunction(g, "looping", 0, -1, NULL, 2, (TF_Output[]){x, flag}, 1, last, NULL, NULL, NULL, s);
  TFE_Context* context = open_context(0);
  TFE_ContextAddFunction(context, function, s), OK();
  show_handle("in a function", execute(OP(context, "looping", handle(FLOAT(2)), handle(tensor(TF_BOOL, "", SCALAR)))));
  TF_WhileParams unfinished = TF_NewWhile(g, start, 2, s);
  TF_FinishWhile(&unfinished, s, last), code("an unfinished loop");
  TF_DeleteSession(session, s), TF_DeleteGraph(g);
}

static void functions(void) {
  TF_Graph *body = TF_NewGraph(), *g = TF_NewGraph();
  TF_Output a = placeholder(body, "A", TF_FLOAT, NULL, -1), b = placeholder(body, "b/c", TF_FLOAT, DIMS(2));
  TF_Output sum = NODE(body, "Add", "sum", a, b), inputs[] = {a, b};
  TF_Function* f = TF_GraphToFunction(body, "plus", 0, -1, NULL, 2, inputs, 1, &sum, NULL, NULL, "Adds.", s);
  OK();
  TF_Function* other = TF_GraphToFunction(body, "plus", 0, 0, NULL, 1, inputs, 1, inputs, (const char*[]){"same"}, NULL, NULL, s);
  TF_Buffer* buffer = TF_NewBuffer();
  TF_FunctionToFunctionDef(other, buffer, s), show_bytes("identity", buffer);
  TF_Function* hashed = TF_GraphToFunction(body, "plus", 1, -1, NULL, 2, inputs, 1, &sum, NULL, NULL, NULL, s);
  printf("names %s %d\n", TF_FunctionName(f), strlen(TF_FunctionName(hashed)) > 5);
  const TF_Operation* only = sum.oper;
  TF_GraphToFunction(body, "f", 0, 1, &only, 1, inputs, 1, &sum, NULL, NULL, NULL, s), code("a missing input");
  TF_GraphToFunction(body, "f", 0, -1, NULL, 2, (TF_Output[]){a, a}, 1, &sum, NULL, NULL, NULL, s), code("an input twice");
  TF_GraphToFunction(body, "f", 0, -1, NULL, 2, inputs, 1, &(TF_Output){sum.oper, 3}, NULL, NULL, NULL, s), code("no such output");
  TF_GraphToFunction(body, "f", 0, -1, NULL, 2, inputs, 2, inputs, (const char*[]){"y", "y"}, NULL, NULL, s), code("equal names");
  TF_FunctionGetAttrValueProto(f, "note", buffer = TF_NewBuffer(), s), code("a missing attribute");
  TF_FunctionSetAttrValueProto(f, "note", "\x18\x09", 2, s), TF_FunctionGetAttrValueProto(f, "note", buffer, s);
  show_bytes("note", buffer);
  TF_FunctionToFunctionDef(f, buffer = TF_NewBuffer(), s);
  TF_Function *copy = TF_FunctionImportFunctionDef(buffer->data, buffer->length, s), *listed[4];
  TF_FunctionImportFunctionDef("\xff", 1, s), code("a damaged function");
  TF_GraphCopyFunction(g, f, hashed, s), TF_GraphCopyFunction(g, copy, NULL, s), code("the same function twice");
  TF_GraphCopyFunction(g, other, NULL, s), code("another of that name");
  TF_GraphCopyFunction(g, NULL, NULL, s), code("no function");
  printf("library %d %d\n", TF_GraphNumFunctions(g), TF_GraphGetFunctions(g, listed, 1, s));
  TF_GraphGetOpDef(g, "plus", buffer = TF_NewBuffer(), s), show_bytes("signature", buffer);
  TF_Output x = placeholder(g, "x", TF_FLOAT, DIMS(2)), call = NODE(g, "plus", "call", x, x);
  TF_OperationDescription* d = TF_NewOperation(g, "PartitionedCall", "partitioned");
  TF_AddInputList(d, (TF_Output[]){call, x}, 2);
  TF_SetAttrTypeList(d, "Tout", (TF_DataType[]){TF_FLOAT}, 1), TF_SetAttrFuncName(d, "f", "plus", 4);
  TF_Output thrice = OUT(finish(d));
  TF_Session* session = open_session(g);
  fetch("called twice", session, thrice, x, tensor(TF_FLOAT, FLOATS(1, 2), DIMS(2)));
  TF_GraphRemoveFunction(g, "none", s), code("removing an unknown function");
  TF_DeleteSession(session, s), TF_DeleteFunction(f), TF_DeleteGraph(g), TF_DeleteGraph(body);
}

int main(void) { feeding(), state(), datasets(), partial_runs(), gradients(), loops(), functions(); }
