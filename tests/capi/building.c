/* Building graphs as bindings do: nested loops, imports with options, gradients, and functions that hold state. */
#include "common.h"

static TF_Output number(TF_Graph* g, const char* name, float x) { return constant(g, name, tensor(TF_FLOAT, &x, SCALAR)); }
static TF_Output integer(TF_Graph* g, const char* name, int x) { return constant(g, name, tensor(TF_INT32, &x, SCALAR)); }
static TF_Tensor* scalar(float x) { return tensor(TF_FLOAT, &x, SCALAR); }

static TF_Output noise(TF_Graph* g) {
  TF_OperationDescription* d = DESCRIBE(g, "RandomUniform", "noise", constant(g, "shape", tensor(TF_INT32, "", DIMS(0))));
  TF_SetAttrType(d, "dtype", TF_FLOAT);
  return OUT(finish(d));
}

static TF_WhileParams counted_loop(TF_Graph* g, const char* name, TF_Output zero, TF_Output value, int turns) {
  static TF_Output inputs[16][2]; /* Google's library reads them again when the loop is finished */
  static int count;
  inputs[count][0] = zero, inputs[count][1] = value;
  TF_WhileParams p = TF_NewWhile(g, inputs[count++], 2, s);
  OK();
  p.name = name;
  p.cond_output = NODE(p.cond_graph, "Less", "less", p.cond_inputs[0], number(p.cond_graph, "turns", turns));
  p.body_outputs[0] = NODE(p.body_graph, "Add", "next", p.body_inputs[0], number(p.body_graph, "one", 1));
  return p;
}

static TF_Output finished(TF_WhileParams* p) {
  TF_Output last[2];
  TF_FinishWhile(p, s, last), OK();
  return last[1];
}

static TF_Session* plain_session(TF_Graph* g) {
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_SetConfig(options, "\x52\x05\x52\x03\x98\x01\x01", 7, s); /* Google's graph optimiser breaks these loops */
  return TF_NewSession(g, options, s);
}

static void nested_loops(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_FLOAT, SCALAR), zero = number(g, "zero", 0), dx;
  TF_WhileParams outer = counted_loop(g, "outer", zero, x, 2);
  TF_WhileParams inner = counted_loop(outer.body_graph, "inner", number(outer.body_graph, "start", 0), outer.body_inputs[1], 3);
  inner.body_outputs[1] = NODE(inner.body_graph, "Add", "twice", inner.body_inputs[1], inner.body_inputs[1]);
  outer.body_outputs[1] = finished(&inner);
  TF_Output nested = finished(&outer);
  fetch("nested loops", plain_session(g), nested, x, scalar(2));
#ifdef ONLY_HEADRACE
  TF_AddGradients(g, &nested, 1, &x, 1, NULL, s, &dx), OK();
  fetch("own: through nested loops", open_session(g), dx, x, scalar(2));
#endif
}

static void loops(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_FLOAT, SCALAR), zero = number(g, "zero", 0), last[2];
  TF_WhileParams p = counted_loop(g, "constant", zero, x, 2);
  p.body_outputs[1] = number(p.body_graph, "seven", 7);
  TF_Output fixed = finished(&p);
  TF_WhileParams never = counted_loop(g, "never", zero, x, 0);
  never.body_outputs[1] = never.body_inputs[1];
  TF_Output same = finished(&never);
  TF_Session* session = plain_session(g);
  fetch("a constant result", session, fixed, x, scalar(1));
  fetch("no turns", session, same, x, scalar(3));
  show_shape("after a loop", g, same);
  TF_WhileParams wrong = counted_loop(g, "wrong", zero, x, 1);
  wrong.cond_output = wrong.cond_inputs[0], wrong.body_outputs[1] = wrong.body_inputs[1];
  TF_FinishWhile(&wrong, s, last), code("a condition that is no bool");
  TF_WhileParams foreign = counted_loop(g, "foreign", zero, x, 1);
  foreign.body_outputs[1] = x;
  TF_FinishWhile(&foreign, s, last), code("a result from the outer graph");
  TF_NewWhile(g, NULL, 0, s), code("no values");
  TF_WhileParams dropped = counted_loop(g, "dropped", zero, x, 1);
  TF_AbortWhile(&dropped);
  printf("an aborted loop leaves nothing %d\n", TF_GraphOperationByName(g, "dropped/Enter") == NULL);
}

static void list_nodes(const char* what, TF_Graph* g, size_t position) {
  printf("%s:", what);
  for (TF_Operation* each; (each = TF_GraphNextOperation(g, &position));) {
    printf(" %s(%d,%d)%s", TF_OperationName(each), TF_OperationNumInputs(each), TF_OperationNumControlInputs(each), TF_OperationDevice(each));
  }
  printf("\n");
}

static void imports(void) {
  TF_Graph *source = TF_NewGraph(), *g = TF_NewGraph();
  TF_Output x = placeholder(source, "x", TF_FLOAT, DIMS(-1, 2)), two = number(source, "two", 2);
  TF_OperationDescription* d = DESCRIBE(source, "Mul", "y", x, two);
  TF_AddControlInput(d, finish(TF_NewOperation(source, "NoOp", "before"))), finish(d);
  TF_Buffer* file = TF_NewBuffer();
  TF_GraphToGraphDef(source, file, s);
  TF_Output own = placeholder(g, "x", TF_FLOAT, DIMS(3, -1)), whole = integer(g, "whole", 1), found[2];
  TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
  TF_GraphImportGraphDef(g, file, options, s), code("a name that is taken");
  TF_ImportGraphDefOptionsSetUniquifyNames(options, 1);
  TF_ImportGraphDefOptionsSetDefaultDevice(options, "/device:CPU:0");
  TF_GraphImportGraphDef(g, file, options, s), code("renamed");
  TF_GraphImportGraphDef(g, file, options, s), code("renamed again");
  printf("names %d %d %d\n", !!TF_GraphOperationByName(g, "x_2"), !!TF_GraphOperationByName(g, "y_1"), !!TF_GraphOperationByName(g, "y_2"));
  options = TF_NewImportGraphDefOptions();
  TF_ImportGraphDefOptionsSetPrefix(options, "y");
  TF_GraphImportGraphDef(g, file, options, s), code("a prefix that is a node's name");
  TF_ImportGraphDefOptionsSetPrefix(options, "_hidden");
  TF_GraphImportGraphDef(g, file, options, s), code("a prefix with an underscore");
  TF_ImportGraphDefOptionsSetPrefix(options, "a b");
  TF_GraphImportGraphDef(g, file, options, s), code("a prefix with a space");
  TF_ImportGraphDefOptionsSetPrefix(options, "mapped");
  TF_ImportGraphDefOptionsAddInputMapping(options, "x", 0, whole);
  TF_GraphImportGraphDef(g, file, options, s), code("a mapping of another type");
  TF_ImportGraphDefOptionsAddInputMapping(options, "x", 0, own);
  TF_ImportGraphDefOptionsRemapControlDependency(options, "before", whole.oper);
  TF_ImportGraphDefOptionsAddReturnOutput(options, "x", 0), TF_ImportGraphDefOptionsAddReturnOutput(options, "y", 0);
  TF_GraphImportGraphDefWithReturnOutputs(g, file, options, found, 2, s), OK();
  TF_Operation* waits;
  TF_OperationGetControlInputs(found[1].oper, &waits, 1);
  printf("returned %s %s after %s\n", TF_OperationName(found[0].oper), TF_OperationName(found[1].oper), TF_OperationName(waits));
  show_shape("mapped", g, found[1]);
  TF_ImportGraphDefOptionsSetPrefix(options, "more");
  TF_ImportGraphDefOptionsAddReturnOperation(options, "absent");
  TF_GraphImportGraphDefWithResults(g, file, options, s), code("an absent operation");
  printf("a failed import leaves nothing %d\n", TF_GraphOperationByName(g, "more/y") == NULL);
  TF_Graph* empty = TF_NewGraph();
  options = TF_NewImportGraphDefOptions();
  TF_ImportGraphDefOptionsAddControlDependency(options, integer(empty, "first", 0).oper);
  TF_GraphImportGraphDef(empty, file, options, s), OK();
  list_nodes("waiting", empty, 0);
  TF_FinishOperation(TF_NewOperation(g, "NoOp", "bad name"), s), code("a name with a space");
  TF_FinishOperation(TF_NewOperation(g, "NoOp", ""), s), code("an empty name");
}

static void gradients(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_FLOAT, SCALAR), square = NODE(g, "Square", "square", x), first[2], second;
  TF_Output cube = NODE(g, "Mul", "cube", square, x), seeds[] = {number(g, "a", 2), number(g, "b", 10)};
  TF_AddGradients(g, &cube, 1, (TF_Output[]){x, square}, 2, seeds, s, first), OK();
  TF_Session* session = open_session(g);
  fetch("by the input", session, first[0], x, scalar(3));
  fetch("by a value in between", session, first[1], x, scalar(3));
  TF_AddGradients(g, (TF_Output[]){cube, square}, 2, &x, 1, seeds, s, &second), OK();
  fetch("two weighted outputs", session, second, x, scalar(3));
  TF_AddGradients(g, &x, 1, &x, 1, NULL, s, &second), code("by itself");
  TF_AddGradientsWithPrefix(g, "slopes", &cube, 1, &x, 1, NULL, s, &second), OK();
  printf("under the prefix %d\n", !strncmp(TF_OperationName(second.oper), "slopes/", 7));
  TF_AddGradientsWithPrefix(g, "slopes", &cube, 1, &x, 1, NULL, s, &second), code("the prefix again");
  TF_AddGradientsWithPrefix(g, "cube", &cube, 1, &x, 1, NULL, s, &second), code("a node's name as prefix");
}

static TF_Function* function_of(TF_Graph* body, const char* name, int count, TF_Output* inputs, TF_Output result) {
  TF_Function* made = TF_GraphToFunction(body, name, 0, -1, NULL, count, inputs, 1, &result, NULL, NULL, NULL, s);
  OK();
  return made;
}

static void functions(void) {
  TF_Graph *body = TF_NewGraph(), *g = TF_NewGraph();
  TF_Output pair = placeholder(body, "pair", TF_FLOAT, DIMS(4));
  TF_OperationDescription* d = DESCRIBE(body, "Split", "halves", integer(body, "axis", 0), pair);
  TF_SetAttrInt(d, "num_split", 2);
  TF_Operation* halves = finish(d);
  TF_Output results[] = {{halves, 1}, {halves, 1}, pair};
  TF_Function* f = TF_GraphToFunction(body, "parts", 0, -1, NULL, 1, &pair, 3, results, NULL, NULL, NULL, s);
  TF_GraphCopyFunction(g, f, NULL, s), OK();
  TF_Graph* none = TF_NewGraph();
  TF_GraphCopyFunction(g, function_of(none, "five", 0, NULL, number(none, "five", 5)), NULL, s), OK();
  TF_Output x = placeholder(g, "x", TF_FLOAT, DIMS(4)), call = NODE(g, "parts", "call", x);
  TF_Output five = OUT(finish(TF_NewOperation(g, "five", "no_inputs")));
  TF_Buffer* file = TF_NewBuffer();
  TF_Graph* copy = TF_NewGraph();
  TF_GraphToGraphDef(g, file, s), TF_GraphImportGraphDef(copy, file, TF_NewImportGraphDefOptions(), s), OK();
  printf("outputs %d, functions of the copy %d\n", TF_OperationNumOutputs(call.oper), TF_GraphNumFunctions(copy));
  TF_Session* session = open_session(g);
  for (int i = 0; i < 3; i++) fetch("part", session, (TF_Output){call.oper, i}, x, tensor(TF_FLOAT, FLOATS(1, 2, 3, 4), DIMS(4)));
  fetch("no inputs", session, five, UNFED);
  TF_FinishOperation(DESCRIBE(g, "parts", "mistyped", integer(g, "one", 1)), s), code("an argument of another type");
  TF_GraphToFunction(body, "f", 0, -1, NULL, 1, &pair, 1, &pair, (const char*[]){"Not valid"}, NULL, NULL, s), code("a bad output name");
  TF_GraphCopyFunction(g, function_of(none, "Add", 0, NULL, OUT(TF_GraphOperationByName(none, "five"))), NULL, s), code("an op's name");
  TF_GraphCopyFunction(g, f, f, s), code("a gradient for a function that had none");
}

#ifdef ONLY_HEADRACE /* these answers are worked by hand */
static void random_gradients(void) {
  TF_Graph *g = TF_NewGraph(), *body = TF_NewGraph(), *slope = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_FLOAT, SCALAR), zero = number(g, "zero", 0), dx, ends[2];
  for (int i = 0; i < 2; i++) {
    TF_WhileParams p = counted_loop(g, i ? "beside" : "through", zero, i ? number(g, "one", 1) : x, 3);
    p.body_outputs[1] = NODE(p.body_graph, "Mul", "scaled", p.body_inputs[1], noise(p.body_graph));
    ends[i] = finished(&p);
  }
  TF_AddGradients(g, ends, 1, &x, 1, NULL, s, &dx), code("own: through a random loop");
  TF_Output y = NODE(g, "Mul", "y", x, ends[1]);
  TF_AddGradients(g, &y, 1, &x, 1, NULL, s, &dx), OK();
  TF_Tensor *fed = scalar(2), *found[2];
  TF_SessionRun(open_session(g), NULL, &x, &fed, 1, (TF_Output[]){dx, ends[1]}, found, 2, NULL, 0, NULL, s), OK();
  printf("own: beside a random loop, the gradient is the loop's result %d\n", !memcmp(TF_TensorData(found[0]), TF_TensorData(found[1]), 4));
  TF_Output a = placeholder(body, "a", TF_FLOAT, SCALAR), given[] = {placeholder(slope, "a", TF_FLOAT, SCALAR), placeholder(slope, "dy", TF_FLOAT, SCALAR)};
  TF_Function* noisy = function_of(body, "noisy", 1, &a, NODE(body, "Mul", "scaled", a, noise(body)));
  TF_GraphCopyFunction(g, noisy, NULL, s), OK();
  y = NODE(g, "noisy", "call", x);
  TF_AddGradients(g, &y, 1, &x, 1, NULL, s, &dx), code("own: through a random function");
  TF_GraphCopyFunction(g, noisy, function_of(slope, "slope", 2, given, NODE(slope, "Mul", "dx", given[0], given[1])), s), OK();
  TF_AddGradients(g, &y, 1, &x, 1, NULL, s, &dx), OK();
  fetch("own: by the library's gradient function", open_session(g), dx, x, scalar(5));
}
#endif

int main(void) {
  loops();
  nested_loops();
  imports();
  gradients();
  functions();
#ifdef ONLY_HEADRACE
  random_gradients();
#endif
  return 0;
}
