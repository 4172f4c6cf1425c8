/* The example plug-in (the argument), from C. */
#include <dlfcn.h>

#include "common.h"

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
  TF_DeleteSession(session, s), TF_DeletePluggableDeviceLibraryHandle(library);
}
