/* Eager execution. This one is C++, as Google's eager/c_api_experimental.h is. */
#include "common.h"
#include "tensorflow/c/eager/c_api_experimental.h"

#include <vector>

#undef OP
#undef DIMS
using Handle = TFE_TensorHandle*;

template <class T> static Handle make(TF_DataType type, std::vector<T> values, std::vector<int64_t> dims) {
  return handle(tensor(type, values.data(), dims.data(), dims.size()));
}
static Handle floats(std::vector<float> values, std::vector<int64_t> dims) { return make(TF_FLOAT, values, dims); }
static TFE_Op* op_of(TFE_Context* c, const char* type, std::vector<Handle> inputs) { return new_op(c, type, inputs.size(), inputs.data()); }

static void handles(TFE_Context* c) {
  Handle m = floats({1, 2, 3, 4, 5, 6}, {2, 3});
  printf("type %d, rank %d, size %ld, %ld elements\n", TFE_TensorHandleDataType(m), TFE_TensorHandleNumDims(m, s),
         (long)TFE_TensorHandleDim(m, 1, s), (long)TFE_TensorHandleNumElements(m, s));
  printf("%s %s %s %d\n", TFE_TensorHandleDeviceName(m, s), TFE_TensorHandleBackingDeviceName(m, s),
         TFE_TensorHandleDeviceType(m, s), TFE_TensorHandleDeviceID(m, s));
  TFE_TensorDebugInfo* info = TFE_TensorHandleTensorDebugInfo(m, s);
  printf("on the device %d %ld\n", TFE_TensorDebugInfoOnDeviceNumDims(info), (long)TFE_TensorDebugInfoOnDeviceDim(info, 0));
  TFE_DeleteTensorDebugInfo(info);
  TF_Tensor* resolved = TFE_TensorHandleResolve(m, s);
  printf("no copy %d, bytes %zu\n", TF_TensorData(resolved) == TFE_TensorHandleDevicePointer(m, s), TFE_TensorHandleDeviceMemorySize(m, s));
  show_handle("shared", TFE_TensorHandleCopySharingTensor(m, s));
  show_handle("copied", TFE_TensorHandleCopyToDevice(m, c, "CPU:0", s));
  show_handle("copied to nowhere", TFE_TensorHandleCopyToDevice(m, c, "GPU:5", s));
  printf("%d ", TFE_TensorHandleNumDims(nullptr, s)), code("a null handle");
  TFE_TensorHandleResolve(nullptr, s), code("resolving it");
  double number = 2.5;
  show_handle("scalar", TFE_NewTensorHandleFromScalar(TF_DOUBLE, &number, sizeof number, s));
  alignas(64) static float memory[] = {7, 8};
  int64_t size = 2;
  int released = 0;
  auto release = [](void*, size_t, void* count) { ++*static_cast<int*>(count); };
  show_handle("adopted", TFE_NewTensorHandleFromDeviceMemory(c, "CPU:0", TF_FLOAT, &size, 1, memory, 8, release, &released, s));
  printf("released %d\n", released);
  TF_DeviceList* devices = TFE_ContextListDevices(c, s);
  printf("devices %d %s\n", TF_DeviceListCount(devices), TF_DeviceListName(devices, 0, s));
  TF_DeleteDeviceList(devices);
  printf("policy %d\n", TFE_ContextGetDevicePlacementPolicy(c));
}

static void ops(TFE_Context* c) {
  Handle m = floats({1, 2, 3, 4}, {2, 2}), zero = make<int>(TF_INT32, {0}, {}), results[3], pair[] = {m, m};
  for (int turn = 0; turn < 5; turn++) {
    TFE_Op* op = op_of(c, "MatMul", {m, m});
    TFE_OpSetAttrBool(op, "transpose_a", turn == 4);
    show_handle("product", execute(op));
  }
  TFE_Op* op = TFE_NewOp(c, "ConcatV2", s);
  TFE_OpAddInputList(op, pair, 2, s), TFE_OpAddInput(op, zero, s);
  printf("%s: %d inputs, %d values, %d output\n", TFE_OpGetName(op, s), TFE_OpGetFlatInputCount(op, s),
         TFE_OpGetInputLength(op, "values", s), TFE_OpGetOutputLength(op, "output", s));
  TFE_OpGetInputLength(op, "none", s), code("an unknown input");
  show_handle("joined", execute(op));
  op = op_of(c, "AddN", {m, m});
  TFE_OpSetAttrInt(op, "N", 2), TFE_OpSetAttrType(op, "T", TF_FLOAT);
  show_handle("a list item by item", execute(op));
  op = op_of(c, "Sum", {m, make<int64_t>(TF_INT64, {1}, {})});
  TFE_OpSetAttrType(op, "Tidx", TF_INT32);
  show_handle("the input settles the type", execute(op));
  for (int room : {1, 3}) {
    op = op_of(c, "Split", {zero, m});
    TFE_OpSetAttrInt(op, "num_split", 2);
    TFE_Execute(op, results, &room, s), code("split");
    if (room == 2) show_handle("second half", results[1]);
    TFE_OpReset(op, "Neg", nullptr, s), TFE_OpAddInput(op, m, s);
    show_handle("after a reset", execute(op));
  }
  const char* words[] = {"a b", "c"};
  op = op_of(c, "StringUpper", {handle(strings(2, words))});
  TFE_OpSetAttrString(op, "encoding", "", 0);
  show_handle("strings", execute(op));
  int64_t sizes[] = {2, -1};
  op = op_of(c, "EnsureShape", {m});
  TFE_OpSetAttrShape(op, "shape", sizes, 2, s);
  show_handle("a shape attribute", execute(op));
  op = op_of(c, "Const", {});
  TFE_OpSetAttrTensor(op, "value", TFE_TensorHandleResolve(m, s), s), TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
  show_handle("a tensor attribute", execute(op));
  op = op_of(c, "Neg", {m});
  TFE_OpSetDevice(op, "/cpu:0", s), printf("asks for %s\n", TFE_OpGetDevice(op, s));
  TFE_OpSetDevice(op, "no device", s), code("a malformed device");
  TF_Buffer* buffer = TF_NewBuffer();
  TFE_OpAttrsSerialize(TFE_OpGetAttrs(op), buffer, s), show_bytes("attributes", buffer);
  TFE_OpSetDevice(op, "/device:GPU:3", s), code("naming a missing device");
  show_handle("running there", execute(op));
  unsigned char is_list;
  for (const char* name : {"strides", "padding", "T", "use_cudnn_on_gpu"})
    printf("%s %d", name, TFE_OpNameGetAttrType(c, "Conv2D", name, &is_list, s)), printf(" %d\n", is_list);
  TFE_OpNameGetAttrType(c, "Conv2D", "none", &is_list, s), code("an unknown attribute");
  TFE_NewOp(c, "NoSuchOp", s), code("an unknown op");
  show_handle("too few inputs", execute(op_of(c, "MatMul", {m})));
  show_handle("a refused type", execute(op_of(c, "Sqrt", {zero})));
  show_handle("a missing attribute", execute(op_of(c, "Cast", {zero})));
  show_handle("mixed shapes", execute(op_of(c, "MatMul", {m, floats({1, 2, 3}, {3, 1})})));
}

static void variables(TFE_Context* c) {
  auto variable = [&](const char* name) {
    TFE_Op* op = op_of(c, "VarHandleOp", {});
    TFE_OpSetAttrType(op, "dtype", TF_FLOAT), TFE_OpSetAttrShape(op, "shape", nullptr, 0, s);
    TFE_OpSetAttrString(op, "shared_name", name, strlen(name));
    return execute(op);
  };
  auto read = [&](const char* what, Handle v) {
    TFE_Op* op = op_of(c, "ReadVariableOp", {v});
    TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
    show_handle(what, execute(op));
  };
  Handle v = variable("v");
  read("unset", v), show_handle("is set", execute(op_of(c, "VarIsInitializedOp", {v})));
  execute(op_of(c, "AssignVariableOp", {v, floats({3}, {})})), execute(op_of(c, "AssignAddVariableOp", {v, floats({2}, {})})), OK();
  read("by the same name", variable("v")), read("by another", variable("w"));
  Handle a = variable(""), b = variable("");
  execute(op_of(c, "AssignVariableOp", {a, floats({1}, {})})), read("two without a name", b);
  const char* unshared = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
  a = variable(unshared), b = variable(unshared);
  execute(op_of(c, "AssignVariableOp", {a, floats({1}, {})})), execute(op_of(c, "AssignVariableOp", {b, floats({2}, {})}));
  read("two anonymous ones", a);
  execute(op_of(c, "DestroyResourceOp", {v})), read("destroyed", v);
}

static void functions(TFE_Context* c) {
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_FLOAT, nullptr, -1), y = {finish(describe(g, "Square", "y", 1, &x)), 0};
  TF_Function* f = TF_GraphToFunction(g, "squared", 0, -1, nullptr, 1, &x, 1, &y, nullptr, nullptr, nullptr, s);
  TFE_ContextAddFunction(c, f, s), OK();
  Handle v = floats({2, 3}, {2});
  show_handle("function", execute(op_of(c, "squared", {v})));
  show_handle("with another rank", execute(op_of(c, "squared", {floats({4}, {})})));
  show_handle("with another type", execute(op_of(c, "squared", {make<int>(TF_INT32, {1}, {})})));
  TFE_Op* op = op_of(c, "If", {make<char>(TF_BOOL, {1}, {})});
  TF_DataType type = TF_FLOAT;
  TFE_OpAddInputList(op, &v, 1, s), TFE_OpSetAttrTypeList(op, "Tout", &type, 1);
  TFE_OpSetAttrFunctionName(op, "then_branch", "squared", 7), TFE_OpSetAttrFunction(op, "else_branch", TFE_NewOp(c, "squared", s));
  show_handle("as a branch", execute(op));
  /* twice(x: T) -> (y: T), for any T */
  const char generic[] = "\x0a\x22\x0a\x05twice\x12\x06\x0a\x01x\x22\x01T\x1a\x06\x0a\x01y\x22\x01T\x22\x09\x0a\x01T\x12\x04type"
                         "\x1a\x18\x0a\x01s\x12\x03" "Add\x1a\x01x\x1a\x01x\x2a\x08\x0a\x01T\x12\x03\x4a\x01T\x22\x0a\x0a\x01y\x12\x05s:z:0";
  TFE_ContextAddFunctionDef(c, generic, sizeof generic - 1, s), OK();
  for (Handle input : {v, make<int>(TF_INT32, {21}, {})}) {
    op = op_of(c, "twice", {input});
    TFE_OpSetAttrType(op, "T", TFE_TensorHandleDataType(input));
    show_handle("generic", execute(op));
  }
  printf("has %d", TFE_ContextHasFunction(c, "squared")), TFE_ContextRemoveFunction(c, "squared", s);
  printf(" %d\n", TFE_ContextHasFunction(c, "squared"));
  TFE_ContextRemoveFunction(c, "squared", s), code("removing it again");
  TFE_ContextAddFunctionDef(c, "\xff", 1, s), code("a damaged function");
}

static void asynchronous(void) {
  TFE_Context* c = open_context(1);
  Handle m = floats({1, 2, 3, 4}, {2, 2}), odd = floats({1, 2, 3}, {3, 1});
  TFE_Executor* executor = TFE_ContextGetExecutorForThread(c);
  printf("asynchronous %d\n", TFE_ExecutorIsAsync(executor));
  show_handle("a product", execute(op_of(c, "MatMul", {m, m})));
  execute(op_of(c, "MatMul", {m, make<double>(TF_DOUBLE, {1, 2, 3, 4}, {2, 2})})), code("a type error, at once");
  Handle failed = execute(op_of(c, "MatMul", {m, odd}));
  code("a shape error, at once");
  printf("type %d\n", TFE_TensorHandleDataType(failed));
  TFE_TensorHandleResolve(failed, s), code("when resolved");
  TFE_ExecutorWaitForAllPendingNodes(executor, s), code("when waited for");
  execute(op_of(c, "MatMul", {m, m})), code("the next op");
  TFE_ExecutorClearError(executor);
  show_handle("after clearing", execute(op_of(c, "MatMul", {m, m})));
  execute(op_of(c, "MatMul", {m, odd}));
  TFE_ContextAsyncWait(c, s), code("the context's wait"), TFE_ContextAsyncWait(c, s), code("again");
  TFE_DeleteExecutor(executor), TFE_DeleteContext(c);
}

static void infer(const char* what, TFE_Op* op, std::vector<std::vector<int64_t>> shapes, std::vector<TF_Tensor*> values) {
  TF_ShapeAndTypeList *inputs = TF_NewShapeAndTypeList(shapes.size()), *outputs;
  for (size_t i = 0; i < shapes.size(); i++) TF_ShapeAndTypeListSetShape(inputs, i, shapes[i].data(), shapes[i].size());
  TFE_InferShapes(op, inputs, values.empty() ? nullptr : values.data(), nullptr, nullptr, &outputs, nullptr, s);
  if (TF_GetCode(s)) return code(what);
  printf("%s:", what);
  for (int i = 0; i < outputs->items[0].num_dims; i++) printf(" %ld", (long)outputs->items[0].dims[i]);
  printf("\n");
  TF_DeleteShapeAndTypeList(inputs), TF_DeleteShapeAndTypeList(outputs);
}

static void extras(TFE_Context* c) {
  infer("product", op_of(c, "MatMul", {}), {{-1, 2}, {2, 4}}, {});
  infer("a bad product", op_of(c, "MatMul", {}), {{3, 2}, {5, 4}}, {});
  TFE_Op* reshape = op_of(c, "Reshape", {});
  TFE_OpSetAttrType(reshape, "T", TF_FLOAT), TFE_OpSetAttrType(reshape, "Tshape", TF_INT32);
  infer("reshape", reshape, {{2, 6}, {2}}, {nullptr, TFE_TensorHandleResolve(make<int>(TF_INT32, {4, -1}, {2}), s)});
  TFE_CancellationManager* manager = TFE_NewCancellationManager();
  TFE_CancelCallback callback = {[](void*) { printf("cancelling\n"); }, nullptr};
  TFE_CancellationManagerRegisterCallback(manager, TFE_CancellationManagerGetToken(manager), &callback, "test");
  TFE_CancellationManagerStartCancel(manager), printf("cancelled %d\n", TFE_CancellationManagerIsCancelled(manager));
  TFE_DeleteCancellationManager(manager);
  auto* counter = TFE_MonitoringNewCounter1("/test/counter", s, "", "label");
  for (const char* label : {"a", "b", "a"}) TFE_MonitoringCounterCellIncrementBy(TFE_MonitoringGetCellCounter1(counter, label), 2);
  printf("counted %ld\n", (long)TFE_MonitoringCounterCellValue(TFE_MonitoringGetCellCounter1(counter, "a")));
  auto* gauge = TFE_MonitoringGetCellStringGauge0(TFE_MonitoringNewStringGauge0("/test/gauge", s, ""));
  TF_Buffer* buffer = TF_NewBuffer();
  TFE_MonitoringStringGaugeCellSet(gauge, "on"), TFE_MonitoringStringGaugeCellValue(gauge, buffer), show_bytes("gauge", buffer);
  auto* cell = TFE_MonitoringGetCellSampler0(TFE_MonitoringNewSampler0("/test/sampler", TFE_MonitoringNewExponentialBuckets(1, 2, 2), s, ""));
  TFE_MonitoringSamplerCellAdd(cell, 1), TFE_MonitoringSamplerCellAdd(cell, 5);
  TFE_MonitoringSamplerCellValue(cell, buffer = TF_NewBuffer()), show_bytes("histogram", buffer);

  TFE_ContextOptions* options = TFE_NewContextOptions();
  TF_Buffer* config = TF_CreateConfig(0, 0, 2);
  TFE_ContextOptionsSetConfig(options, config->data, config->length, s);
  TFE_Context* two = TFE_NewContext(options, s);
  Handle moved = TFE_TensorHandleCopyToDevice(floats({1}, {}), two, "CPU:1", s);
  TFE_Op* op = op_of(two, "Neg", {moved});
  TFE_OpSetDevice(op, "/device:CPU:1", s);
  printf("%s, then %s\n", TFE_TensorHandleDeviceName(moved, s), TFE_TensorHandleDeviceName(execute(op), s));
}

int main() {
  TFE_Context* c = open_context(0);
  handles(c), ops(c), variables(c), functions(c), asynchronous(), extras(c);
}
