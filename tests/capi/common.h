/* What the test programs share. They print codes and values, never messages, which differ between libraries. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"
#include "tensorflow/c/c_api_experimental.h"
#include "tensorflow/c/eager/c_api.h"

#define DIMS(...) (const int64_t[]){__VA_ARGS__}, (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))
#define SCALAR NULL, 0
#define FLOATS(...) ((const float[]){__VA_ARGS__})
#define INTS(...) ((const int32_t[]){__VA_ARGS__})
#define OUT(operation) ((TF_Output){operation, 0})
#define OK() must(__LINE__)

static TF_Status* s;

__attribute__((constructor)) static void start(void) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  s = TF_NewStatus();
}

static inline void must(int line) {
  if (TF_GetCode(s) == TF_OK) return;
  printf("line %d failed with code %d: %s\n", line, TF_GetCode(s), TF_Message(s));
  exit(1);
}

static inline void code(const char* what) {
  printf("%s: code %d\n", what, TF_GetCode(s));
  if (getenv("SHOW_MESSAGES")) printf("  %s\n", TF_Message(s));
  TF_SetStatus(s, TF_OK, "");
}

static inline TF_Tensor* tensor(TF_DataType type, const void* values, const int64_t* dims, int rank) {
  size_t bytes = TF_DataTypeSize(type);
  for (int i = 0; i < rank; i++) bytes *= dims[i];
  TF_Tensor* made = TF_AllocateTensor(type, dims, rank, bytes);
  memcpy(TF_TensorData(made), values, bytes);
  return made;
}

static inline TF_Tensor* strings(int count, const char* const* texts) {
  int64_t size = count;
  TF_Tensor* made = TF_AllocateTensor(TF_STRING, &size, 1, count * sizeof(TF_TString));
  TF_TString* items = (TF_TString*)TF_TensorData(made);
  for (int i = 0; i < count; i++) TF_StringInit(items + i), TF_StringAssignView(items + i, texts[i], strlen(texts[i]));
  return made;
}

/* Prints a tensor and deletes it. */
static inline void show(const char* what, TF_Tensor* t) {
  printf("%s: type %d [", what, TF_TensorType(t));
  for (int i = 0; i < TF_NumDims(t); i++) printf(i ? " %ld" : "%ld", (long)TF_Dim(t, i));
  printf("]");
  void* data = TF_TensorData(t);
  for (int64_t i = 0; i < TF_TensorElementCount(t); i++) {
    const TF_TString* text = (TF_TString*)data + i;
    switch (TF_TensorType(t)) {
      case TF_FLOAT: printf(" %.5g", ((float*)data)[i]); break;
      case TF_DOUBLE: printf(" %.10g", ((double*)data)[i]); break;
      case TF_INT32: printf(" %d", ((int32_t*)data)[i]); break;
      case TF_INT64: printf(" %ld", (long)((int64_t*)data)[i]); break;
      case TF_BOOL: case TF_UINT8: printf(" %d", ((unsigned char*)data)[i]); break;
      case TF_HALF: case TF_BFLOAT16: printf(" %x", ((uint16_t*)data)[i]); break;
      case TF_STRING: printf(" '%.*s'", (int)TF_StringGetSize(text), TF_StringGetDataPointer(text)); break;
      default: break;
    }
  }
  printf("\n");
  TF_DeleteTensor(t);
}

static inline TF_Operation* finish(TF_OperationDescription* description) {
  TF_Operation* made = TF_FinishOperation(description, s);
  OK();
  return made;
}

static inline TF_Output placeholder(TF_Graph* g, const char* name, TF_DataType type, const int64_t* dims, int rank) {
  TF_OperationDescription* d = TF_NewOperation(g, "Placeholder", name);
  TF_SetAttrType(d, "dtype", type);
  if (rank >= 0) TF_SetAttrShape(d, "shape", dims, rank);
  return OUT(finish(d));
}

static inline TF_Output constant(TF_Graph* g, const char* name, TF_Tensor* value) {
  TF_OperationDescription* d = TF_NewOperation(g, "Const", name);
  TF_SetAttrTensor(d, "value", value, s);
  TF_SetAttrType(d, "dtype", TF_TensorType(value));
  TF_DeleteTensor(value);
  return OUT(finish(d));
}

static inline TF_OperationDescription* describe(TF_Graph* g, const char* type, const char* name, int count, const TF_Output* inputs) {
  TF_OperationDescription* d = TF_NewOperation(g, type, name);
  for (int i = 0; i < count; i++) TF_AddInput(d, inputs[i]);
  return d;
}
#define LIST(type, ...) (int)(sizeof((type[]){__VA_ARGS__}) / sizeof(type)), (type[]){__VA_ARGS__}
#define DESCRIBE(g, type, name, ...) describe(g, type, name, LIST(TF_Output, __VA_ARGS__))
#define NODE(...) OUT(finish(DESCRIBE(__VA_ARGS__)))

static inline TF_Session* open_session(TF_Graph* g) {
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_Session* session = TF_NewSession(g, options, s);
  OK();
  TF_DeleteSessionOptions(options);
  return session;
}

/* Prints one output for at most one feed, which it deletes; or the code of the failure. */
static inline void fetch(const char* what, TF_Session* session, TF_Output output, TF_Output input, TF_Tensor* value) {
  TF_Tensor* result = NULL;
  TF_SessionRun(session, NULL, &input, &value, value != NULL, &output, &result, 1, NULL, 0, NULL, s);
  if (TF_GetCode(s) == TF_OK) show(what, result);
  else code(what);
  TF_DeleteTensor(value);
}
#define UNFED OUT(NULL), NULL

static inline void show_shape(const char* what, TF_Graph* g, TF_Output output) {
  int64_t dims[8];
  int rank = TF_GraphGetTensorNumDims(g, output, s);
  OK();
  printf("%s: rank %d", what, rank);
  if (rank > 0) TF_GraphGetTensorShape(g, output, dims, rank, s);
  for (int i = 0; i < rank; i++) printf(" %ld", (long)dims[i]);
  printf("\n");
}

static inline TFE_Context* open_context(int async) {
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TFE_ContextOptionsSetAsync(options, async);
  TFE_Context* context = TFE_NewContext(options, s);
  OK();
  TFE_DeleteContextOptions(options);
  return context;
}

static inline TFE_TensorHandle* handle(TF_Tensor* value) {
  TFE_TensorHandle* made = TFE_NewTensorHandle(value, s);
  OK();
  TF_DeleteTensor(value);
  return made;
}

static inline TFE_Op* new_op(TFE_Context* context, const char* type, int count, TFE_TensorHandle** inputs) {
  TFE_Op* op = TFE_NewOp(context, type, s);
  OK();
  for (int i = 0; i < count; i++) TFE_OpAddInput(op, inputs[i], s), OK();
  return op;
}
#define OP(context, type, ...) new_op(context, type, LIST(TFE_TensorHandle*, __VA_ARGS__))

/* Runs an op of at most one result, and deletes it. */
static inline TFE_TensorHandle* execute(TFE_Op* op) {
  TFE_TensorHandle* result = NULL;
  int count = 1;
  TFE_Execute(op, &result, &count, s);
  TFE_DeleteOp(op);
  return result;
}

/* Prints a result and deletes it; or the code of the failure. */
static inline void show_handle(const char* what, TFE_TensorHandle* h) {
  TF_Tensor* value = TF_GetCode(s) == TF_OK ? TFE_TensorHandleResolve(h, s) : NULL;
  if (value) show(what, value), TFE_DeleteTensorHandle(h);
  else code(what);
}

/* Prints a buffer's bytes and deletes it. */
static inline void show_bytes(const char* what, TF_Buffer* buffer) {
  printf("%s: ", what);
  for (size_t i = 0; i < buffer->length; i++) {
    unsigned char byte = ((const unsigned char*)buffer->data)[i];
    printf(byte > 32 && byte < 127 ? "%c" : "\\%d,", byte);
  }
  printf("\n");
  TF_DeleteBuffer(buffer);
}
