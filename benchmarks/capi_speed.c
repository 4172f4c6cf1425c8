/* Times calls of the C API. Arguments: a SavedModel's folder, its input and output operations, and the input's width. */
#include <pthread.h>
#include <time.h>

#include "../tests/capi/common.h"
#include "tensorflow/c/eager/c_api.h"

void TFE_OpReset(TFE_Op* op, const char* name, const char* device, TF_Status* status);

static TFE_Context* context;
static TFE_TensorHandle *small;
static TFE_Op* reused;
typedef struct { TF_Session* session; TF_Output x, y; TF_Tensor* value; } Call;
static Call tiny, wide, model;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* Prints the time of one call, from the best of many short rounds. */
static void measure(const char* name, void (*call)(void), int calls) {
  double best = 1e9;
  for (int round = 0; round < 40; round++) {
    double start = now();
    for (int i = 0; i < calls; i++) call();
    double each = (now() - start) / calls;
    best = each < best ? each : best;
    OK();
  }
  printf("%s\t%.2f\n", name, 1e6 * best);
}

static void run(Call* call, TF_Status* status) {
  TF_Tensor* result;
  TF_SessionRun(call->session, NULL, &call->x, &call->value, 1, &call->y, &result, 1, NULL, 0, NULL, status);
  TF_DeleteTensor(result);
}

static void run_tiny(void) { run(&tiny, s); }
static void run_wide(void) { run(&wide, s); }
static void run_model(void) { run(&model, s); }
static void add(void) { TFE_DeleteTensorHandle(execute(OP(context, "AddV2", small, small))); }
static void multiply(void) { TFE_DeleteTensorHandle(execute(OP(context, "MatMul", small, small))); }

static void multiply_again(void) {
  TFE_TensorHandle* result;
  TFE_OpReset(reused, "MatMul", NULL, s), TFE_OpAddInput(reused, small, s), TFE_OpAddInput(reused, small, s);
  TFE_Execute(reused, &result, &(int){1}, s), TFE_DeleteTensorHandle(result);
}

static void* serve(void* unused) {
  TF_Status* status = TF_NewStatus();
  for (int i = 0; i < 20; i++) run(&model, status);
  return TF_DeleteStatus(status), NULL;
}

static void serve_in_two_threads(void) {
  pthread_t other;
  pthread_create(&other, NULL, serve, NULL), serve(NULL), pthread_join(other, NULL);
}

static TF_Tensor* zeros(int64_t rows, int64_t columns) {
  TF_Tensor* made = TF_AllocateTensor(TF_FLOAT, DIMS(rows, columns), 4 * rows * columns);
  return memset(TF_TensorData(made), 0, 4 * rows * columns), made;
}

int main(int count, char** arguments) {
  TF_Graph* loaded = TF_NewGraph();
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_SetConfig(options, "\x10\x01", 2, s); /* one thread for each op, so that two callers have a core each */
  TF_Session* session = TF_LoadSessionFromSavedModel(options, NULL, arguments[1], (const char*[]){"serve"}, 1, loaded, NULL, s);
  OK();

  context = open_context(0);
  small = handle(tensor(TF_FLOAT, FLOATS(1, 2, 3, 4), DIMS(2, 2)));
  reused = TFE_NewOp(context, "MatMul", s);
  measure("TFE_Execute, AddV2 of 2x2", add, 500);
  measure("TFE_Execute, MatMul of 2x2", multiply, 500);
  measure("TFE_Execute, MatMul with TFE_OpReset", multiply_again, 500);

  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_FLOAT, DIMS(-1, -1)), half = constant(g, "half", tensor(TF_FLOAT, FLOATS(0.5), SCALAR));
  tiny = (Call){open_session(g), x, NODE(g, "AddV2", "y", NODE(g, "Mul", "product", x, half), half), zeros(4, 1)};
  wide = (Call){tiny.session, x, NODE(g, "Identity", "same", x), zeros(4096, 4096)};
  measure("TF_SessionRun, x / 2 + 1 / 2", run_tiny, 200);
  measure("TF_SessionRun, Identity of 64 MB", run_wide, 200);

  model = (Call){session, OUT(TF_GraphOperationByName(loaded, arguments[2])), OUT(TF_GraphOperationByName(loaded, arguments[3])), zeros(64, atoi(arguments[4]))};
  measure("TF_SessionRun, a dense model", run_model, 10);
  measure("40 such runs, shared by two threads", serve_in_two_threads, 1);
}
