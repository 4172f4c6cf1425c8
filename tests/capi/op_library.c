/* A library of custom ops, which registers them when it is loaded. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

/* ScaleRows multiplies a matrix by a factor, and also gives the number of calls so far. */

typedef struct { float factor; int calls; } Scale;

static void scale_shape(TF_ShapeInferenceContext* ctx, TF_Status* status) {
  TF_ShapeHandle *shape = TF_NewShapeHandle(), *scalar = TF_ShapeInferenceContextScalar(ctx);
  TF_ShapeInferenceContextGetInput(ctx, 0, shape, status);
  TF_ShapeInferenceContextWithRank(ctx, shape, 2, shape, status);
  if (TF_GetCode(status) == TF_OK) {
    TF_ShapeInferenceContextSetOutput(ctx, 0, shape, status);
    TF_ShapeInferenceContextSetOutput(ctx, 1, scalar, status);
  }
  TF_DeleteShapeHandle(shape), TF_DeleteShapeHandle(scalar);
}

static void* scale_create(TF_OpKernelConstruction* ctx) {
  Scale* scale = calloc(1, sizeof *scale);
  TF_Status* status = TF_NewStatus();
  TF_OpKernelConstruction_GetAttrFloat(ctx, "factor", &scale->factor, status);
  if (scale->factor == 0) TF_SetStatus(status, TF_OUT_OF_RANGE, "the factor is zero"), TF_OpKernelConstruction_Failure(ctx, status);
  TF_DeleteStatus(status);
  return scale;
}

static void scale_compute(void* kernel, TF_OpKernelContext* ctx) {
  Scale* scale = kernel;
  TF_Status* status = TF_NewStatus();
  TF_Tensor* x;
  TF_GetInput(ctx, 0, &x, status);
  if (TF_NumDims(x) != 2) {
    TF_SetStatus(status, TF_INVALID_ARGUMENT, "x must be a matrix"), TF_OpKernelContext_Failure(ctx, status);
  } else {
    int64_t dims[] = {TF_Dim(x, 0), TF_Dim(x, 1)};
    TF_Tensor* y = TF_AllocateOutput(ctx, 0, TF_FLOAT, dims, 2, TF_TensorByteSize(x), status);
    for (int64_t i = 0; i < dims[0] * dims[1]; i++) ((float*)TF_TensorData(y))[i] = scale->factor * ((float*)TF_TensorData(x))[i];
    TF_Tensor* calls = TF_AllocateTensor(TF_INT32, NULL, 0, 4);
    *(int32_t*)TF_TensorData(calls) = ++scale->calls;
    TF_SetOutput(ctx, 1, calls, status);
    TF_DeleteTensor(y), TF_DeleteTensor(calls);
  }
  TF_DeleteTensor(x), TF_DeleteStatus(status);
}

/* DescribeInputs gives a line of text about its attributes and its list of inputs, from another thread. */

static void* describe_create(TF_OpKernelConstruction* ctx) {
  char *text = malloc(256), mode[16] = {0};
  TF_Status* status = TF_NewStatus();
  int32_t count, total, sizes[4] = {0};
  TF_OpKernelConstruction_GetAttrSize(ctx, "sizes", &count, &total, status);
  TF_OpKernelConstruction_GetAttrInt32List(ctx, "sizes", sizes, 4, status);
  TF_OpKernelConstruction_GetAttrString(ctx, "mode", mode, 15, status);
  TF_OpKernelConstruction_GetAttrInt32(ctx, "none", &total, status);
  snprintf(text, 256, "%s, %d sizes from %d, a missing one gives %d", mode, count, sizes[0], TF_GetCode(status));
  TF_DeleteStatus(status);
  return text;
}

static void* finish_later(void* done) { return TF_RunAsyncOpKernelDoneCallback(done), NULL; }

static void describe_compute(void* kernel, TF_OpKernelContext* ctx, TF_AsyncOpKernelDoneCallback* done) {
  char text[512];
  TF_Status* status = TF_NewStatus();
  TF_InputRange_Args range = {sizeof range, NULL, 0, 0, status};
  TF_InputRange(ctx, "values", &range);
  TF_Tensor *missing, *y = TF_AllocateOutput(ctx, 0, TF_STRING, NULL, 0, sizeof(TF_TString), status);
  TF_GetInput(ctx, 9, &missing, status);
  snprintf(text, sizeof text, "%s; inputs %d to %d of type %d, a missing one gives %d", (char*)kernel, range.start, range.stop,
           TF_InputDatatype(ctx, 0), TF_GetCode(status));
  TF_StringCopy(TF_TensorData(y), text, strlen(text));
  TF_DeleteTensor(y), TF_DeleteStatus(status);
  pthread_t thread;
  pthread_create(&thread, NULL, finish_later, done), pthread_detach(thread);
}

__attribute__((constructor)) static void register_ops(void) {
  TF_Status* status = TF_NewStatus();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("ScaleRows");
  TF_OpDefinitionBuilderAddInput(op, "x: T");
  TF_OpDefinitionBuilderAddOutput(op, "y: T"), TF_OpDefinitionBuilderAddOutput(op, "calls: int32");
  TF_OpDefinitionBuilderAddAttr(op, "T: {float, double}"), TF_OpDefinitionBuilderAddAttr(op, "factor: float = 2");
  TF_OpDefinitionBuilderSetIsStateful(op, true);
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, scale_shape);
  TF_RegisterOpDefinition(op, status);
  TF_KernelBuilder* kernel = TF_NewKernelBuilder("ScaleRows", "CPU", scale_create, scale_compute, free);
  TF_KernelBuilder_TypeConstraint(kernel, "T", TF_FLOAT, status);
  TF_RegisterKernelBuilder("ScaleRows", kernel, status);

  op = TF_NewOpDefinitionBuilder("DescribeInputs");
  TF_OpDefinitionBuilderAddInput(op, "values: N * T"), TF_OpDefinitionBuilderAddOutput(op, "text: string");
  const char* attrs[] = {"N: int >= 2", "T: type", "mode: {'fast', 'exact'} = 'fast'", "sizes: list(int) = [4, 5]", "like: shape = {}"};
  for (int i = 0; i < 5; i++) TF_OpDefinitionBuilderAddAttr(op, attrs[i]);
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(op, status);
  TF_RegisterKernelBuilder("DescribeInputs", TF_NewAsyncKernelBuilder("DescribeInputs", "CPU", describe_create, describe_compute, free), status);
  TF_DeleteStatus(status);
}
