/* The example plug-in (the argument), from C. */
#include <dlfcn.h>

#include "common.h"

#ifdef ONLY_HEADRACE /* Google's wheel does not export these */
#include "tensorflow/c/kernels_experimental.h"

static void received(void* sent, TF_RendezvousDoneCallback_Params* params) {
  float* data = TF_TensorData(params->tensor);
  printf("received %g at another address %d\n", *data, (void*)data != sent);
}

static void add(TF_OpKernelContext* ctx, TF_Tensor* target, TF_Tensor* value, int operation) {
  char text[] = "/job:localhost/replica:0/task:0/device:HOST_DEVICE:0;1;/job:localhost/replica:0/task:0/device:HOST_DEVICE:1;v;0:0";
  TF_RendezvousParsedKey key = {text, sizeof text - 1};
  TF_RendezvousThunk mail = TF_GetRendezvous(ctx);
  mail.async_recv_func(mail.rendezvous, &(TF_RendezvousAsyncRecv_Params){NULL, &key, NULL, {TF_TensorData(value), received}});
  mail.send_func(mail.rendezvous, &(TF_RendezvousSend_Params){&key, NULL, value, false, s});
  *(float*)TF_TensorData(target) += *(float*)TF_TensorData(value);
}

static void assign_kernel(void* kernel, TF_OpKernelContext* ctx) { puts("assigning"), TF_AssignVariable(ctx, 0, 1, true, NULL, s); }
static void add_kernel(void* kernel, TF_OpKernelContext* ctx) { TF_AssignUpdateVariable(ctx, 0, 1, 0, 0, NULL, add, s); }

static void read_kernel(void* kernel, TF_OpKernelContext* ctx) {
  TF_Tensor* value;
  TF_VariableInputLockHolder* lock;
  TF_MaybeLockVariableInputMutexesInOrder(ctx, true, false, (int[]){0}, 1, NULL, &lock, s);
  puts("reading"), TF_GetInputTensorFromVariable(ctx, 0, true, false, false, NULL, &value, s);
  TF_SetOutput(ctx, 0, value, s), TF_DeleteTensor(value), TF_ReleaseVariableInputLockHolder(lock);
}

static void variables(TFE_Context* c) {
  const char* ops[] = {"AssignVariableOp", "AssignAddVariableOp", "ReadVariableOp"};
  void (*kernels[])(void*, TF_OpKernelContext*) = {assign_kernel, add_kernel, read_kernel};
  for (int i = 0; i < 3; i++) TF_RegisterKernelBuilder(ops[i], TF_NewKernelBuilder(ops[i], "HOST_DEVICE", NULL, kernels[i], NULL), s);
  TFE_Op* op = TFE_NewOp(c, "VarHandleOp", s);
  TFE_OpSetAttrType(op, "dtype", TF_FLOAT), TFE_OpSetAttrShape(op, "shape", SCALAR, s);
  TFE_TensorHandle* v = execute(op);
  for (int i = 0; i < 2; i++) execute(OP(c, ops[i], v, handle(tensor(TF_FLOAT, FLOATS(2 + i), SCALAR)))), OK();
  TFE_OpSetAttrType(op = OP(c, ops[2], v), "dtype", TF_FLOAT);
  show_handle("the variable", execute(op));
  execute(OP(c, ops[1], v, handle(tensor(TF_FLOAT, FLOATS(1, 2), DIMS(2))))), code("a change of another shape");
}
#else
#define variables(context)
#endif

int main(int count, char** arguments) {
  TF_LoadPluggableDeviceLibrary("no such plug-in.so", s), code("a missing plug-in");
  TF_Library* library = TF_LoadPluggableDeviceLibrary(arguments[1], s);
  OK();
#ifdef ONLY_HEADRACE /* Google's aborts */
  printf("the same handle again %d\n", TF_LoadPluggableDeviceLibrary(arguments[1], s) == library);
#endif
  int* launches = dlsym(dlopen(arguments[1], RTLD_NOW), "host_device_launches");
  TFE_Context* c = open_context(0);
  TF_DeviceList* devices = TFE_ContextListDevices(c, s);
  for (int i = 0; i < TF_DeviceListCount(devices); i++) printf("%s\n", TF_DeviceListName(devices, i, s));
  TFE_TensorHandle* m = handle(tensor(TF_FLOAT, FLOATS(1, -2, 3, -4), DIMS(2, 2)));
  TFE_TensorHandle* there = TFE_TensorHandleCopyToDevice(m, c, "HOST_DEVICE:0", s);
  OK();
  printf("copied to %s\n", TFE_TensorHandleDeviceName(there, s));
  const char* places[] = {"/device:HOST_DEVICE:0", "/device:HOST_DEVICE:1", "/device:CPU:0", ""};
  for (int i = 0; i < 4; i++) {
    TFE_Op* op = OP(c, "MatMul", m, i ? m : there);
    TFE_OpSetDevice(op, places[i], s), OK();
    TFE_TensorHandle* result = execute(op);
    OK();
    show_handle(TFE_TensorHandleDeviceName(result, s), result);
    printf("launches %d\n", *launches);
  }
  TFE_Op* op = OP(c, "Exp", m);
  TFE_OpSetDevice(op, places[0], s);
  show_handle("an op that has no kernel there", execute(op));

  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_FLOAT, DIMS(2, 2));
  TF_OperationDescription* d = DESCRIBE(g, "Relu", "relu", NODE(g, "Neg", "on_the_cpu", x));
  TF_SetDevice(d, places[0]);
  TF_Output y = NODE(g, "Sqrt", "back_on_the_cpu", OUT(finish(d)));
  TF_Session* session = open_session(g);
  fetch("across devices", session, y, x, TFE_TensorHandleResolve(m, s));
  printf("launches %d\n", *launches);
  variables(c);
  TF_DeleteSession(session, s), TF_DeletePluggableDeviceLibraryHandle(library);
}
