/* Custom ops, from a library (the argument) and from the program itself. */
#include "common.h"
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

static void probe_shape(TF_ShapeInferenceContext* ctx, TF_Status* status) {
  TF_ShapeHandle *shape = TF_NewShapeHandle(), *part = TF_NewShapeHandle(), *vector = TF_ShapeInferenceContextVectorFromSize(ctx, 7);
  TF_DimensionHandle* dim = TF_NewDimensionHandle();
  TF_DataType type;
  TF_ShapeInferenceContextGetInput(ctx, 0, shape, status), TF_ShapeInferenceContext_GetAttrType(ctx, "T", &type, status);
  TF_ShapeInferenceContextDim(ctx, shape, -1, dim);
  if (getenv("PROBING"))
    printf("%ld input of type %d and rank %ld, whose last size is %ld\n", (long)TF_ShapeInferenceContextNumInputs(ctx), type,
           (long)TF_ShapeInferenceContextRank(ctx, shape), (long)TF_DimensionHandleValue(dim));
  TF_ShapeInferenceContextWithRankAtLeast(ctx, shape, 2, shape, status);
  if (TF_GetCode(status) != TF_OK) return;
  TF_ShapeInferenceContextSubshape(ctx, shape, 0, -1, part, status);
  TF_ShapeInferenceContextConcatenateShapes(ctx, vector, part, shape, status);
  TF_ShapeInferenceContextSetOutput(ctx, 0, shape, status);
  TF_DeleteShapeHandle(shape), TF_DeleteShapeHandle(part), TF_DeleteShapeHandle(vector), TF_DeleteDimensionHandle(dim);
}

static void* probe_create(TF_OpKernelConstruction* ctx) {
  TF_StringView name = TF_OpKernelConstruction_GetName(ctx);
  printf("creating %.*s\n", (int)name.len, name.data);
  return NULL;
}

static void received(void* context, TF_RendezvousDoneCallback_Params* params) {
  printf("received code %d, first value %g\n", TF_GetCode(params->status), *(float*)TF_TensorData(params->tensor));
}

static void probe_compute(void* kernel, TF_OpKernelContext* ctx) {
  TF_Status* status = TF_NewStatus();
  TF_StringView device = TF_GetDeviceName(ctx);
  TF_StringView input = TF_GetOpKernelRequestedInput(ctx, 0);
  TF_IncNumDeferredOps(ctx), TF_GetStream(ctx, status), TF_DecNumDeferredOps(ctx);
  printf("on %.*s, stream code %d, has an input %d\n", (int)device.len, device.data, TF_GetCode(status), input.len > 0);
  TF_Tensor* x;
  TF_GetInput(ctx, 0, &x, status);
#ifdef ONLY_HEADRACE /* Google's crashes on the CPU */
  char text[] = "/job:localhost/replica:0/task:0/device:CPU:0;1;/job:localhost/replica:0/task:0/device:CPU:0;note;0:0";
  TF_RendezvousParsedKey key = {text, sizeof text - 1};
  TF_RendezvousArgsStruct args = {0};
  TF_RendezvousThunk mail = TF_GetRendezvous(ctx);
  mail.send_func(mail.rendezvous, &(TF_RendezvousSend_Params){&key, &args, x, false, status});
  mail.async_recv_func(mail.rendezvous, &(TF_RendezvousAsyncRecv_Params){NULL, &key, &args, {NULL, received}});
#endif
  TF_Tensor* y = TF_AllocateTemp(ctx, TF_FLOAT, DIMS(7, 1), &(TF_AllocatorAttributes){TF_ALLOCATOR_ATTRIBUTES_STRUCT_SIZE, 1}, status);
  for (int i = 0; i < 7; i++) ((float*)TF_TensorData(y))[i] = i;
  TF_SetOutput(ctx, 0, y, status);
  TF_DeleteTensor(x), TF_DeleteTensor(y), TF_DeleteStatus(status);
}

static void probe_delete(void* kernel) { printf("deleting\n"); }

static void own_op(void) {
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("Probe");
  TF_OpDefinitionBuilderAddInput(op, "x: T"), TF_OpDefinitionBuilderAddOutput(op, "y: float"), TF_OpDefinitionBuilderAddAttr(op, "T: type");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, probe_shape);
  TF_RegisterOpDefinition(op, s), OK();
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_FLOAT, DIMS(-1, 2));
  setenv("PROBING", "1", 1);
  TF_Output y = NODE(g, "Probe", "probe", x);
  unsetenv("PROBING");
  show_shape("probe", g, y);
  TF_FinishOperation(DESCRIBE(g, "Probe", "flat", placeholder(g, "v", TF_FLOAT, DIMS(2))), s), code("too low a rank");
  TF_Session* session = open_session(g);
  fetch("without a kernel", session, y, x, tensor(TF_FLOAT, FLOATS(8, 9), DIMS(1, 2)));
  TF_DeleteSession(session, s);
  TF_RegisterKernelBuilder("Probe", TF_NewKernelBuilder("Probe", "CPU", probe_create, probe_compute, probe_delete), s), OK();
  session = open_session(g);
  for (int i = 0; i < 2; i++) fetch("probe", session, y, x, tensor(TF_FLOAT, FLOATS(8, 9), DIMS(1, 2)));
  TF_AddGradients(g, &y, 1, &x, 1, NULL, s, &y), code("its gradient");
  TF_DeleteSession(session, s), TF_DeleteGraph(g);
  TFE_Context* c = open_context(0);
  for (int i = 0; i < 2; i++) show_handle("eagerly", execute(OP(c, "Probe", handle(tensor(TF_FLOAT, FLOATS(8, 9), DIMS(1, 2))))));
  TFE_DeleteContext(c), printf("the context is gone\n");

  x = placeholder(g = TF_NewGraph(), "x", TF_FLOAT, NULL, -1);
  TF_OperationDescription* d = DESCRIBE(g, "ScaleRows", "scale", x);
  TF_SetAttrPlaceholder(d, "factor", "by");
  y = OUT(finish(d));
  TF_GraphCopyFunction(g, TF_GraphToFunction(g, "scaled", 0, -1, NULL, 1, &x, 1, &y, NULL, NULL, NULL, s), NULL, s), OK();
  TF_SetAttrFloat(d = DESCRIBE(g, "scaled", "call", x), "by", 5);
  y = OUT(finish(d));
  fetch("a function's own attribute", open_session(g), y, x, tensor(TF_FLOAT, FLOATS(8, 9), DIMS(1, 2)));
}

static void library_ops(const char* path) {
  TF_LoadLibrary("no such library.so", s), code("a missing library");
  TF_Library* library = TF_LoadLibrary(path, s);
  OK();
  TF_Buffer list = TF_GetOpList(library);
  show_bytes("its ops", TF_NewBufferFromString(list.data, list.length));
  show_bytes("kernels", TF_GetRegisteredKernelsForOp("ScaleRows", s));
  TF_DeleteLibraryHandle(library);
  TFE_Context* c = open_context(0);
  TFE_TensorHandle *m = handle(tensor(TF_FLOAT, FLOATS(1, 2), DIMS(1, 2))), *results[2];
  TFE_TensorHandle* inputs[] = {m, m, m, handle(tensor(TF_FLOAT, FLOATS(1), DIMS(1))), handle(tensor(TF_DOUBLE, (double[]){1}, DIMS(1, 1)))};
  for (int i = 0; i < 5; i++) {
    TFE_Op* op = OP(c, "ScaleRows", inputs[i]);
    if (i == 2) TFE_OpSetAttrFloat(op, "factor", 0);
    TFE_Execute(op, results, &(int){2}, s), TFE_DeleteOp(op);
    if (TF_GetCode(s) == TF_OK) show_handle("scaled", results[0]), show_handle("calls", results[1]);
    else code("scaling");
  }
  const char* modes[] = {"exact", "other"};
  for (int i = 0; i < 2; i++) {
    TFE_Op* op = TFE_NewOp(c, "DescribeInputs", s);
    TFE_OpAddInputList(op, inputs, 3, s), TFE_OpSetAttrString(op, "mode", modes[i], 5);
    show_handle("described", execute(op));
  }
}

static void* read_attributes(TF_OpKernelConstruction* ctx) {
  TF_Tensor* values[2];
  char storage[16], *texts[2];
  size_t sizes[2];
  float floats[2];
  TF_DataType types[2];
  int32_t count, total;
  TF_OpKernelConstruction_GetAttrTensor(ctx, "table", values, s), show("tensor", values[0]);
  TF_OpKernelConstruction_GetAttrTensorList(ctx, "tables", values, 2, s), show("tensors", values[1]);
  TF_OpKernelConstruction_GetAttrStringList(ctx, "names", texts, sizes, 2, storage, 16, s), printf("%.*s\n", (int)sizes[1], texts[1]);
  TF_OpKernelConstruction_GetAttrFloatList(ctx, "weights", floats, 2, s), TF_OpKernelConstruction_GetAttrTypeList(ctx, "kinds", types, 2, s);
  printf("%g %d %d\n", floats[1], types[0], TF_OpKernelConstruction_HasAttr(ctx, "none", s));
  const char* names[] = {"names", "form", "forms", "empty", "table"};
  for (int i = 0; i < 5; i++) TF_OpKernelConstruction_GetAttrSize(ctx, names[i], &count, &total, s), printf("%s: %d %d\n", names[i], count, total);
  return OK(), NULL;
}

static void say_plain(void* kernel, TF_OpKernelContext* ctx) { printf("the plain kernel\n"); }
static void say_labelled(void* kernel, TF_OpKernelContext* ctx) { printf("the labelled kernel\n"); }

static void every_attribute(void) {
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("Attributes");
  const char* attrs[] = {"table: tensor", "tables: list(tensor)", "names: list(string) = ['a', 'bc']", "weights: list(float) = [1, 2]",
                         "kinds: list({float, bool}) = [DT_BOOL]", "form: shape = {dim {size: 2} dim {size: -1}}",
                         "forms: list(shape) = [{dim {size: 2}}, {}]", "empty: list(string) = []"};
  for (int i = 0; i < 8; i++) TF_OpDefinitionBuilderAddAttr(op, attrs[i]);
  TF_OpDefinitionBuilderSetIsStateful(op, true);
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(op, s);
  TF_KernelBuilder* labelled = TF_NewKernelBuilder("Attributes", "CPU", NULL, say_labelled, NULL);
  TF_KernelBuilder_Label(labelled, "other"), TF_RegisterKernelBuilder("Labelled", labelled, s);
  TF_RegisterKernelBuilder("Plain", TF_NewKernelBuilder("Attributes", "CPU", read_attributes, say_plain, NULL), s);
  TF_Tensor* values[] = {tensor(TF_INT32, INTS(1, 2), DIMS(2)), tensor(TF_FLOAT, FLOATS(3), SCALAR)};
  for (int i = 0; i < 2; i++) {
    TF_Graph* g = TF_NewGraph();
    TF_OperationDescription* d = TF_NewOperation(g, "Attributes", "node");
    TF_SetAttrTensor(d, "table", values[0], s), TF_SetAttrTensorList(d, "tables", values, 2, s);
    if (i) TF_SetAttrString(d, "_kernel", "other", 5);
    const TF_Operation* node = finish(d);
    TF_SessionRun(open_session(g), NULL, NULL, NULL, 0, NULL, NULL, 0, &node, 1, NULL, s), OK();
  }
}

int main(int count, char** arguments) { library_ops(arguments[1]), own_op(), every_attribute(); }
