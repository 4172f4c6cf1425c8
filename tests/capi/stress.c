/* Bad arguments, threads, shared memory and leaks. The argument is the number of cycles. */
#include <locale.h>
#include <pthread.h>
#include <signal.h>

#include "common.h"

static TF_Graph* graph;
static TF_Session* session;
static TFE_Context* context;
static TF_Output x, y;

static void bad_arguments(void) {
  TF_Tensor* result = (TF_Tensor*)8;
  TF_NewSession(NULL, NULL, s), code("no options");
  TF_SessionRun(NULL, NULL, NULL, NULL, 0, &y, &result, 1, NULL, 0, NULL, s), code("no session");
  printf("the result is cleared %d\n", result == NULL);
  TF_SessionRun(session, NULL, &x, &result, 1, &y, &result, 1, NULL, 0, NULL, s), code("no tensor");
  TF_SessionRun(session, NULL, NULL, NULL, -1, &y, &result, 1, NULL, 0, NULL, s), code("a negative count");
  fetch("no operation", session, OUT(NULL), UNFED);
  fetch("no such output", session, (TF_Output){y.oper, 5}, UNFED);
  TF_Graph* other = TF_NewGraph();
  fetch("another graph's output", session, placeholder(other, "x", TF_FLOAT, SCALAR), UNFED);
  TF_FinishOperation(DESCRIBE(other, "Neg", "n", x), s), code("another graph's input");
  TFE_NewTensorHandle(TF_AllocateTensor(TF_STRING, DIMS(3), 5), s), code("strings without room");
  TFE_NewTensorHandle(TF_AllocateTensor((TF_DataType)77, SCALAR, 8), s), code("an unknown type");
  printf("impossible shapes %d %d\n", !TF_AllocateTensor(TF_FLOAT, DIMS(-1), 4), !TF_AllocateTensor(TF_FLOAT, DIMS(1L << 40, 1L << 40), 4));
  TFE_TensorHandle* sizes = handle(tensor(TF_INT64, (int64_t[]){1L << 25, 1L << 25}, DIMS(2)));
  execute(OP(context, "Fill", sizes, handle(tensor(TF_FLOAT, FLOATS(1), SCALAR)))), code("more memory than there is");
}

static void sharing(void) {
  TF_Tensor *value = tensor(TF_FLOAT, FLOATS(1, 2), DIMS(2)), *result;
  TF_Output same = NODE(graph, "Identity", "same", x);
  TF_SessionRun(session, NULL, &x, &value, 1, &same, &result, 1, NULL, 0, NULL, s), OK();
  printf("in and out without a copy %d\n", TF_TensorData(result) == TF_TensorData(value));
  TF_OperationDescription* d = TF_NewOperation(graph, "VariableV2", "v");
  TF_SetAttrType(d, "dtype", TF_FLOAT), TF_SetAttrShape(d, "shape", DIMS(2));
  TF_Output v = OUT(finish(d));
  const TF_Operation* assign = NODE(graph, "Assign", "assign", v, x).oper;
  TF_SessionRun(session, NULL, &x, &value, 1, NULL, NULL, 0, &assign, 1, NULL, s), OK();
  *(float*)TF_TensorData(value) = 99;
  fetch("a variable keeps what it was given", session, v, UNFED);
}

static int cycle(float number, TF_Status* status) {
  TF_Tensor *value = tensor(TF_FLOAT, &number, DIMS(1)), *result;
  TF_SessionRun(session, NULL, &x, &value, 1, &y, &result, 1, NULL, 0, NULL, status);
  TFE_TensorHandle *h = TFE_NewTensorHandle(result, status), *negated;
  TFE_Op* op = TFE_NewOp(context, "Neg", status);
  TFE_OpAddInput(op, h, status), TFE_Execute(op, &negated, &(int){1}, status);
  TF_Tensor* last = TFE_TensorHandleResolve(negated, status);
  int right = *(float*)TF_TensorData(last) == -number * number;
  TFE_TensorHandleDim(h, 3, status);
  TFE_DeleteOp(op), TFE_DeleteTensorHandle(h), TFE_DeleteTensorHandle(negated);
  TF_DeleteTensor(value), TF_DeleteTensor(result), TF_DeleteTensor(last);
  return right;
}

static void* work(void* right) {
  TF_Status* status = TF_NewStatus();
  for (int i = 0; i < 50; i++) *(int*)right += cycle(i, status);
  return TF_DeleteStatus(status), NULL;
}

static int in_threads(void) {
  pthread_t threads[4];
  int right[4] = {0};
  for (int i = 0; i < 4; i++) pthread_create(threads + i, NULL, work, right + i);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
  return right[0] + right[1] + right[2] + right[3];
}

static void objects(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output text = constant(g, "text", strings(1, (const char*[]){"a text that is too long to be kept in place"}));
  TF_Session* own = open_session(g);
  TF_Tensor* result;
  TF_Buffer* buffer = TF_NewBuffer();
  TF_GraphToGraphDef(g, buffer, s), TF_OperationName(text.oper);
  TF_SessionRun(own, NULL, NULL, NULL, 0, &text, &result, 1, NULL, 0, NULL, s), OK();
  TF_DeleteTensor(result), TF_DeleteBuffer(buffer), TF_DeleteSession(own, s), TF_DeleteGraph(g), TFE_DeleteContext(open_context(0));
}

static long resident_kilobytes(void) {
  long pages;
  FILE* file = fopen("/proc/self/statm", "r");
  return fscanf(file, "%*d %ld", &pages), fclose(file), 4 * pages;
}

int main(int count, char** arguments) {
  signal(SIGINT, SIG_DFL);
  graph = TF_NewGraph(), session = open_session(graph), context = open_context(0);
  x = placeholder(graph, "x", TF_FLOAT, DIMS(-1)), y = NODE(graph, "Square", "y", x);
  bad_arguments(), sharing();
  printf("right answers in four threads %d\n", in_threads());
  printf("the program keeps Ctrl-C %d and its locale %s\n", signal(SIGINT, SIG_DFL) == SIG_DFL, setlocale(LC_CTYPE, NULL));
  long before = 0, cycles = atol(arguments[1]);
  for (long i = -5000; i < cycles; i++) {
    if (i == 0) before = resident_kilobytes();
    cycle(i % 100, s);
    if (i % 50 == 0) objects();
    if (i % 1000 == 0) in_threads();
  }
  fprintf(stderr, "%ld kB more after %ld cycles\n", resident_kilobytes() - before, cycles);
  printf("memory is flat %d\n", resident_kilobytes() - before < 2000);
}
