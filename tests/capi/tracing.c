/* One function that runs eagerly or builds a graph. */
#include "common.h"
#include "tensorflow/c/eager/c_api_unified_experimental.h"

static TF_AbstractTensor* apply(TF_ExecutionContext* context, const char* type, const char* name, int count, TF_AbstractTensor** inputs) {
  TF_AbstractOp* op = TF_NewAbstractOp(context);
  TF_OutputList* outputs = TF_NewOutputList();
  TF_AbstractOpSetOpType(op, type, s), OK();
  if (name) TF_AbstractOpSetOpName(op, name, s), OK();
  TF_OutputListSetNumOutputs(outputs, 1, s);
  TF_ExecuteOperation(op, count, inputs, outputs, s);
  TF_AbstractTensor* result = TF_GetCode(s) == TF_OK ? TF_OutputListGet(outputs, 0) : NULL;
  TF_DeleteOutputList(outputs), TF_DeleteAbstractOp(op);
  return result;
}
#define APPLY(context, type, name, ...) apply(context, type, name, LIST(TF_AbstractTensor*, __VA_ARGS__))

/* x * (x + x) */
static TF_AbstractTensor* model(TF_ExecutionContext* context, int traced, TF_AbstractTensor* x) {
  TF_AbstractTensor* sum = APPLY(context, "Add", traced ? "sum" : NULL, x, x);
  TF_AbstractTensor* y = APPLY(context, "Mul", traced ? "product" : NULL, x, sum);
  TF_DeleteAbstractTensor(sum);
  return y;
}

static void show_abstract(const char* what, TF_AbstractTensor* t) {
  OK();
  show(what, TFE_TensorHandleResolve(TF_AbstractTensorGetEagerTensor(t, s), s));
  TF_DeleteAbstractTensor(t);
}

#ifdef ONLY_HEADRACE /* Google's library gives C no tape */
#include "tensorflow/c/eager/headrace_tracing.h"

static TF_AbstractTensor* gradient(TF_ExecutionContext* tape, TF_AbstractTensor* y, TF_AbstractTensor* x) {
  TF_OutputList* found = TF_NewOutputList();
  HR_TapeGradient(tape, 1, &y, 1, &x, found, s), OK();
  TF_AbstractTensor* result = TF_OutputListGet(found, 0);
  TF_DeleteOutputList(found), TF_DeleteExecutionContext(tape);
  return result;
}

/* The second derivative of x times the model, which is 12 x. */
static TF_AbstractTensor* curvature(TF_ExecutionContext* context, int traced, TF_AbstractTensor* x) {
  TF_ExecutionContext *outer = HR_NewTapeContext(context, s), *inner = HR_NewTapeContext(outer, s);
  HR_TapeWatch(outer, x, s), HR_TapeWatch(inner, x, s), OK();
  return gradient(outer, gradient(inner, APPLY(inner, "Mul", NULL, x, model(inner, traced, x)), x), x);
}
#define model curvature
#define ENGINES 2
#else
#define ENGINES 1 /* Google's wheel has no other */
#endif

int main(void) {
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TF_ExecutionContext* eager = TF_NewEagerExecutionContext(options, s);
  TF_AbstractTensor* x = TF_CreateAbstractTensorFromEagerTensor(handle(tensor(TF_FLOAT, FLOATS(1, 3), DIMS(2))), s);
  show_abstract("eager", model(eager, 0, x));
  printf("has a TFE_Context %d\n", TF_ExecutionContextGetTFEContext(eager, s) != NULL);
  TF_SetTracingImplementation("none", s);
  printf("the known engines are listed %d\n", strstr(TF_Message(s), "graphdef") != NULL), code("an unknown engine");
  const char* engines[] = {"graphdef", "mlir"};
  for (int i = 0; i < ENGINES; i++) {
    TF_SetTracingImplementation(engines[i], s), OK();
    TF_ExecutionContext* traced = TF_CreateFunction(engines[i], s);
    TF_AbstractTensor* parameter = TF_AddFunctionParameter(traced, TF_FLOAT, (TF_Shape){1, (int64_t[]){-1}}, s);
    TF_OutputList* results = TF_NewOutputList();
    TF_OutputListPushBack(results, model(traced, 1, parameter), s), OK();
    TF_AbstractTensorGetEagerTensor(parameter, s), code("the value of a traced tensor");
    TF_ExecutionContextGetTFEContext(traced, s), code("the TFE_Context of a trace");
    APPLY(traced, "Neg", "mixed", x), code("an eager tensor in a trace");
#ifdef ONLY_HEADRACE /* Google's crashes */
    APPLY(eager, "Neg", NULL, parameter), code("a traced tensor in eager execution");
#endif
    TF_AbstractOp* op = TF_NewAbstractOp(traced);
    TF_AbstractOpSetOpType(op, "Placeholder", s), TF_AbstractOpSetOpName(op, "name", s), OK();
    TF_AbstractOpSetOpType(op, "Placeholder", s), code("a second type");
    TF_AbstractOpSetOpName(op, "name", s), code("a second name");
    TF_DeleteAbstractOp(op);
    TF_AbstractFunction* function = TF_FinalizeFunction(traced, results, s);
    OK();
    TF_ExecutionContextRegisterFunction(eager, function, s), OK();
    show_abstract("traced", APPLY(eager, engines[i], NULL, x));
    TF_DeleteAbstractFunction(function), TF_DeleteOutputList(results);
  }
  TF_AddFunctionParameter(eager, TF_FLOAT, (TF_Shape){-1, NULL}, s), code("a parameter in eager execution");
  TF_DeleteAbstractTensor(x), TF_DeleteExecutionContext(eager), TFE_DeleteContextOptions(options);
}
