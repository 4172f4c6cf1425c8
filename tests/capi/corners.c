/* Serialized forms, and the less common ways to go wrong. */
#include "common.h"

#define INT(value) tensor(TF_INT32, INTS(value), SCALAR)

static void show_size(const char* what, TF_Graph* g) {
  TF_Buffer* buffer = TF_NewBuffer();
  TF_GraphToGraphDef(g, buffer, s), printf("%s: %zu bytes\n", what, buffer->length), TF_DeleteBuffer(buffer);
}

static void serialized(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Buffer* buffer = TF_NewBuffer();
  TF_GraphVersions(g, buffer, s), show_bytes("versions", buffer), show_size("empty", g);
  TF_Output x = placeholder(g, "x", TF_FLOAT, NULL, -1);
  show_size("a placeholder", g);
  TF_Tensor* values[] = {INT(3), tensor(TF_FLOAT, FLOATS(1, 2), DIMS(2)), tensor(TF_BOOL, "\1\0", DIMS(2)), tensor(TF_FLOAT, "", DIMS(0)),
                         tensor(TF_COMPLEX64, FLOATS(1, 2, 3, 4), DIMS(2)), tensor(TF_HALF, "\0\x3c", DIMS(1)), strings(2, (const char*[]){"a", "b"})};
  for (int i = 0; i < 7; i++) {
    TF_OperationGetAttrValueProto(constant(g, (char[]){'c', '0' + i, 0}, values[i]).oper, "value", buffer = TF_NewBuffer(), s);
    show_bytes("constant", buffer);
  }
  fetch("the last of them", open_session(g), OUT(TF_GraphOperationByName(g, "c6")), UNFED);
  x = placeholder(g = TF_NewGraph(), "x", TF_FLOAT, NULL, -1);
  TF_Output y = NODE(g, "MatMul", "Product", x, x), z = NODE(g, "Sum", "sum", y, constant(g, "axis", INT(0)));
  printf("attributes %d %d\n", TF_OperationGetNumAttrs(y.oper), TF_OperationGetNumAttrs(z.oper));
  show_size("arithmetic", g);
  const TF_Operation* control = y.oper;
  TF_Function* f = TF_GraphToFunctionWithControlOutputs(g, "f", 1, -1, NULL, 1, &x, 3, (TF_Output[]){z, z, x}, NULL, 1, &control,
                                                        (const char*[]){"done"}, NULL, NULL, s);
  OK();
  TF_GraphCopyFunction(g, f = TF_GraphToFunctionWithControlOutputs(g, "f", 0, -1, NULL, 1, &x, 3, (TF_Output[]){z, z, x}, NULL, 1, &control,
                                                                   (const char*[]){"done"}, NULL, NULL, s), NULL, s);
  TF_GraphGetOpDef(g, "f", buffer = TF_NewBuffer(), s), show_bytes("signature", buffer), show_size("with a function", g);
  TF_GraphToGraphDef(g, buffer = TF_NewBuffer(), s);
  TF_GraphImportGraphDef(g = TF_NewGraph(), buffer, TF_NewImportGraphDefOptions(), s), show_size("imported", g);
  size_t length;
  printf("has texts %d %d\n", !!strstr(TF_GraphDebugString(g, &length), "Product"), !!strstr(TF_FunctionDebugString(f, &length), "MatMul"));
  TF_GraphImportGraphDef(g, &(TF_Buffer){"\x0a\x08\x0a\x01q\x12\x03Not", 10, NULL}, TF_NewImportGraphDefOptions(), s), code("an unknown op");
  TF_GraphImportGraphDef(g, &(TF_Buffer){"\x0a\x0d\x0a\x01q\x12\x04NoOp\x1a\x02^q", 15, NULL}, TF_NewImportGraphDefOptions(), s), code("a cycle");
  TF_GraphImportGraphDef(g, &(TF_Buffer){"\x0a\x0d\x0a\x01q\x12\x04NoOp\x1a\x02^r", 15, NULL}, TF_NewImportGraphDefOptions(), s), code("an unknown input");
  TF_GraphImportGraphDefWithReturnOutputs(g, buffer, TF_NewImportGraphDefOptions(), &x, 1, s), code("room for another number of outputs");
}

/* A loop that adds `step` while the value is below `limit`; or, with a `fault`, one that is wrong. */
static TF_Output count(TF_Graph* g, TF_Output start, const char* name, int limit, int step, int fault) {
  TF_WhileParams loop = TF_NewWhile(g, &start, 1, s);
  TF_Output value = loop.body_inputs[0], last = {0};
  loop.name = fault == 1 ? NULL : name;
  loop.cond_output = NODE(loop.cond_graph, "Less", "less", loop.cond_inputs[0], constant(loop.cond_graph, "limit", INT(limit)));
  if (step > 1) value = count(loop.body_graph, value, "inner", 5, 1, 0);
  loop.body_outputs[0] = NODE(loop.body_graph, "Add", "next", value, constant(loop.body_graph, "step", INT(step)));
  if (fault == 2) loop.cond_output = loop.cond_inputs[0];
  if (fault == 3) loop.cond_output.index = 100;
  if (fault == 4) loop.body_outputs[0].oper = NULL;
  if (fault == 5) loop.body_outputs[0].index = 100;
  if (fault == 6) loop.cond_output = start;
  TF_FinishWhile(&loop, s, &last);
  return last;
}

static void loops(void) {
  for (int fault = 1; fault <= 6; fault++) {
    TF_Graph* g = TF_NewGraph();
    count(g, placeholder(g, "x", TF_INT32, SCALAR), "loop", 10, 1, fault), code("a faulty loop");
  }
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_INT32, SCALAR), nested = count(g, x, "loop", 10, 4, 0);
  TF_Output second = count(g, nested, "second", 20, 1, 0);
  const char* names[] = {"Enter", "Merge", "cond/less", "LoopCond", "Switch", "body/next", "body/inner/Exit", "NextIteration", "Exit"};
  for (int i = 0; i < 9; i++) {
    char name[64];
    sprintf(name, "loop/%s", names[i]), printf("%d", TF_GraphOperationByName(g, name) != NULL);
  }
  show_shape(" after", g, second);
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_SetConfig(options, "\x52\x05\x52\x03\x98\x01\x01", 7, s); /* no graph optimiser */
  TF_Session* session = TF_NewSession(g, options, s);
  fetch("nested", session, nested, x, INT(0)), fetch("in a row", session, second, x, INT(0)), fetch("no turn", session, second, x, INT(50));
}

static void runs(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_INT32, SCALAR), y = NODE(g, "Neg", "y", x), z = NODE(g, "Square", "z", x), both[] = {y, y};
  TF_OperationDescription* d = DESCRIBE(g, "PlaceholderWithDefault", "usual", constant(g, "four", INT(4)));
  TF_SetAttrShape(d, "shape", SCALAR);
  TF_Output usual = OUT(finish(d)), quotient = NODE(g, "FloorDiv", "quotient", usual, usual);
  TF_Session* session = open_session(g);
  fetch("a default", session, quotient, UNFED), fetch("a division by zero", session, quotient, usual, INT(0));
  TF_Tensor *values[] = {INT(2), INT(3)}, *results[2];
  TF_SessionRun(session, NULL, &x, values, 1, both, results, 2, NULL, 0, NULL, s), show("fetched twice", results[1]);
  TF_SessionRun(session, NULL, (TF_Output[]){x, x}, values, 2, &y, results, 1, NULL, 0, NULL, s), code("fed twice");
  TF_SessionRun(session, &(TF_Buffer){"\xff", 1, NULL}, &x, values, 1, &y, results, 1, NULL, 0, NULL, s), code("damaged options");
  TF_Buffer* metadata = TF_NewBuffer();
  TF_SessionRun(session, TF_CreateRunOptions(1), &x, values, 1, &y, results, 1, NULL, 0, metadata, s), OK();
  printf("has metadata %d\n", metadata->length > 0);
  TF_SessionRun(session, NULL, &x, values, 1, &y, results, 1, NULL, 0, metadata, s), code("a used buffer for it");
  const char* run;
  TF_SessionPRunSetup(session, &x, 1, &y, 1, NULL, 0, &run, s);
  TF_SessionPRun(session, run, NULL, NULL, 0, &y, results, 1, NULL, 0, s), code("a partial run before its feed");
  TF_SessionPRunSetup(session, &x, 1, &y, 1, NULL, 0, &run, s);
  TF_SessionPRun(session, run, &x, values, 1, &z, results, 1, NULL, 0, s), code("of an undeclared fetch");
  TF_SetRequestedDevice(g, y.oper, "/cpu:0");
  fetch("after a change", session, y, x, INT(1));
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_SetTarget(options, "nowhere"), TF_NewSession(g, options, s), code("an unknown target");
  TF_Reset(TF_NewSessionOptions(), NULL, 0, s), code("reset");
  TF_Output slope;
  TF_Output f = placeholder(g, "f", TF_FLOAT, SCALAR), stopped = NODE(g, "StopGradient", "stopped", f), sum = NODE(g, "Add", "sum", stopped, f);
  TF_AddGradientsWithPrefix(g, "a/b", &sum, 1, &f, 1, NULL, s, &slope), OK();
  fetch("past a stop", open_session(g), slope, f, tensor(TF_FLOAT, FLOATS(1), SCALAR));
  TF_AddGradientsWithPrefix(g, "a", &sum, 1, &f, 1, NULL, s, &slope), code("a prefix of a prefix");
  TF_AddGradientsWithPrefix(g, "a/b/c", &sum, 1, &f, 1, NULL, s, &slope), code("within a prefix");
  TF_AddGradientsWithPrefix(g, "sum", &sum, 1, &f, 1, NULL, s, &slope), code("a node's name");
}

static void eager(void) {
  TFE_Context* c = open_context(0);
  TFE_TensorHandle *one = handle(INT(1)), *results[2];
  TFE_Op* op = TFE_NewOp(c, "IdentityN", s);
  printf("%d ", TFE_OpGetInputLength(op, "input", s)), code("a list's length too early");
  TFE_OpAddInputList(op, (TFE_TensorHandle*[]){one, handle(strings(1, (const char*[]){"b"}))}, 2, s);
  printf("%d results\n", TFE_OpGetOutputLength(op, "output", s));
  TFE_Execute(op, results, &(int){2}, s), show_handle("mixed list", results[1]);
  TFE_Execute(op, results, &(int){2}, s), code("again without inputs");
  op = OP(c, "Neg", one);
  TFE_OpAddInput(op, one, s), code("an input too many"), show_handle("running it", execute(op));
  op = OP(c, "Cast", one);
  TFE_OpSetAttrInt(op, "DstT", 1), show_handle("an attribute of another type", execute(op));
  op = TFE_NewOp(c, "AddN", s);
  TFE_OpAddInputList(op, (TFE_TensorHandle*[]){one, handle(tensor(TF_FLOAT, FLOATS(1), SCALAR))}, 2, s), show_handle("a list of two types", execute(op));
  op = TFE_NewOp(c, "Neg", s);
  TFE_OpSetAttrType(op, "T", TF_FLOAT), TFE_OpAddInput(op, one, s), show_handle("against an earlier type", execute(op));
  show_handle("out of range", execute(OP(c, "GatherV2", handle(tensor(TF_INT32, INTS(5), DIMS(1))), one, handle(INT(0)))));
  show_handle("a missing file", execute(OP(c, "ReadFile", execute(OP(c, "AsString", one)))));
  TFE_Execute(TFE_NewOp(c, "NoOp", s), NULL, &(int){0}, s), code("no results");
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TFE_ContextOptionsSetConfig(options, "\xff", 1, s), code("a damaged config");
  TFE_DeleteContext(c), show_handle("after its context", one);
  TFE_DeleteContext(NULL), TFE_DeleteOp(NULL), TFE_DeleteTensorHandle(NULL);
}

int main(void) { serialized(), loops(), runs(), eager(); }
