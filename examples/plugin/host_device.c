/* A plug-in device, HOST_DEVICE, whose memory is ordinary memory and whose stream does its work at once.
   It has float kernels for MatMul, BiasAdd and Relu. docs/c-api.md says how to build and load it. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/experimental/stream_executor/stream_executor.h"
#include "tensorflow/c/kernels.h"

#define TYPE "HOST_DEVICE"

/* For whoever wants to see that the device was used. */
atomic_int host_device_launches, host_device_uploads, host_device_allocations;

/* Memory */

static void* host_allocate(const SP_Device* device, uint64_t size) { return aligned_alloc(256, (size + 255) / 256 * 256); }
static void host_deallocate(const SP_Device* device, void* memory) { free(memory); }

static void allocate(const SP_Device* device, uint64_t size, int64_t space, SP_DeviceMemoryBase* memory) {
  *memory = (SP_DeviceMemoryBase){.struct_size = SP_DEVICE_MEMORY_BASE_STRUCT_SIZE, .opaque = host_allocate(device, size), .size = size};
  host_device_allocations++;
}

static void deallocate(const SP_Device* device, SP_DeviceMemoryBase* memory) { free(memory->opaque), host_device_allocations--; }
static TF_Bool allocator_stats(const SP_Device* device, SP_AllocatorStats* stats) { return 0; }
static TF_Bool memory_usage(const SP_Device* device, int64_t* unused, int64_t* total) { return *unused = *total = 256 << 20, 1; }

static void to_host(const SP_Device* device, void* to, const SP_DeviceMemoryBase* from, uint64_t size, TF_Status* status) {
  memcpy(to, from->opaque, size);
}
static void to_device(const SP_Device* device, SP_DeviceMemoryBase* to, const void* from, uint64_t size, TF_Status* status) {
  memcpy(to->opaque, from, size), host_device_uploads++;
}
static void within(const SP_Device* device, SP_DeviceMemoryBase* to, const SP_DeviceMemoryBase* from, uint64_t size, TF_Status* status) {
  memcpy(to->opaque, from->opaque, size);
}

/* Streams, events and timers. Nothing is ever pending, so there is nothing to wait for. */

static void queue_to_host(const SP_Device* d, SP_Stream s, void* to, const SP_DeviceMemoryBase* from, uint64_t size, TF_Status* status) {
  to_host(d, to, from, size, status);
}
static void queue_to_device(const SP_Device* d, SP_Stream s, SP_DeviceMemoryBase* to, const void* from, uint64_t size, TF_Status* status) {
  to_device(d, to, from, size, status);
}
static void queue_within(const SP_Device* d, SP_Stream s, SP_DeviceMemoryBase* to, const SP_DeviceMemoryBase* from, uint64_t size, TF_Status* status) {
  within(d, to, from, size, status);
}
static void fill(const SP_Device* d, SP_Stream s, SP_DeviceMemoryBase* to, uint8_t value, uint64_t size, TF_Status* status) {
  memset(to->opaque, value, size);
}
static void fill_words(const SP_Device* d, SP_Stream s, SP_DeviceMemoryBase* to, uint32_t value, uint64_t size, TF_Status* status) {
  for (uint64_t i = 0; i < size / 4; i++) ((uint32_t*)to->opaque)[i] = value;
}
static void zero(const SP_Device* d, SP_Stream s, SP_DeviceMemoryBase* to, uint64_t size, TF_Status* status) { fill(d, s, to, 0, size, status); }

static TF_Bool call_back(const SP_Device* d, SP_Stream s, SE_StatusCallbackFn function, void* argument) {
  TF_Status* status = TF_NewStatus();
  function(argument, status);
  return TF_DeleteStatus(status), 1;
}

static void create_stream(const SP_Device* d, SP_Stream* made, TF_Status* status) { *made = malloc(1); }
static void create_event(const SP_Device* d, SP_Event* made, TF_Status* status) { *made = malloc(1); }
static void create_timer(const SP_Device* d, SP_Timer* made, TF_Status* status) { *made = malloc(1); }
static void destroy_stream(const SP_Device* d, SP_Stream stream) { free(stream); }
static void destroy_event(const SP_Device* d, SP_Event event) { free(event); }
static void destroy_timer(const SP_Device* d, SP_Timer timer) { free(timer); }
static void order_streams(const SP_Device* d, SP_Stream later, SP_Stream earlier, TF_Status* status) {}
static void await_stream(const SP_Device* d, SP_Stream stream, TF_Status* status) {}
static void await_event(const SP_Device* d, SP_Event event, TF_Status* status) {}
static void await_all(const SP_Device* d, TF_Status* status) {}
static void queue_event(const SP_Device* d, SP_Stream stream, SP_Event event, TF_Status* status) {}
static void queue_timer(const SP_Device* d, SP_Stream stream, SP_Timer timer, TF_Status* status) {}
static SE_EventStatus event_status(const SP_Device* d, SP_Event event) { return SE_EVENT_COMPLETE; }
static uint64_t nanoseconds(SP_Timer timer) { return 0; }

/* The platform */

static void create_executor(const SP_Platform* platform, SE_CreateStreamExecutorParams* params, TF_Status* status) {
  *params->stream_executor = (SP_StreamExecutor){
      .struct_size = SP_STREAMEXECUTOR_STRUCT_SIZE,
      .allocate = allocate, .deallocate = deallocate, .get_allocator_stats = allocator_stats, .device_memory_usage = memory_usage,
      .host_memory_allocate = host_allocate, .host_memory_deallocate = host_deallocate,
      .create_stream = create_stream, .destroy_stream = destroy_stream, .create_stream_dependency = order_streams,
      .get_stream_status = await_stream, .block_host_until_done = await_stream, .synchronize_all_activity = await_all,
      .create_event = create_event, .destroy_event = destroy_event, .get_event_status = event_status,
      .record_event = queue_event, .wait_for_event = queue_event, .block_host_for_event = await_event,
      .create_timer = create_timer, .destroy_timer = destroy_timer, .start_timer = queue_timer, .stop_timer = queue_timer,
      .memcpy_dtoh = queue_to_host, .memcpy_htod = queue_to_device, .memcpy_dtod = queue_within,
      .sync_memcpy_dtoh = to_host, .sync_memcpy_htod = to_device, .sync_memcpy_dtod = within,
      .mem_zero = zero, .memset = fill, .memset32 = fill_words, .host_callback = call_back};
}

static void count_devices(const SP_Platform* platform, int* count, TF_Status* status) { *count = 2; }
static void create_device(const SP_Platform* platform, SE_CreateDeviceParams* params, TF_Status* status) {
  *params->device = (SP_Device){.struct_size = SP_DEVICE_STRUCT_SIZE, .ordinal = params->ordinal, .hardware_name = "host memory"};
}
static void create_device_fns(const SP_Platform* platform, SE_CreateDeviceFnsParams* params, TF_Status* status) {
  *params->device_fns = (SP_DeviceFns){.struct_size = SP_DEVICE_FNS_STRUCT_SIZE};
}
static void create_timer_fns(const SP_Platform* platform, SP_TimerFns* functions, TF_Status* status) {
  *functions = (SP_TimerFns){.struct_size = SP_TIMER_FNS_STRUCT_SIZE, .nanoseconds = nanoseconds};
}
static void destroy_device(const SP_Platform* platform, SP_Device* device) {}
static void destroy_device_fns(const SP_Platform* platform, SP_DeviceFns* functions) {}
static void destroy_executor(const SP_Platform* platform, SP_StreamExecutor* executor) {}
static void destroy_timer_fns(const SP_Platform* platform, SP_TimerFns* functions) {}
static void destroy_platform(SP_Platform* platform) {}
static void destroy_platform_fns(SP_PlatformFns* functions) {}

void SE_InitPlugin(SE_PlatformRegistrationParams* params, TF_Status* status) {
  *params->platform = (SP_Platform){.struct_size = SP_PLATFORM_STRUCT_SIZE, .name = "HOST_PLATFORM", .type = TYPE};
  *params->platform_fns = (SP_PlatformFns){
      .struct_size = SP_PLATFORM_FNS_STRUCT_SIZE, .get_device_count = count_devices,
      .create_device = create_device, .destroy_device = destroy_device,
      .create_device_fns = create_device_fns, .destroy_device_fns = destroy_device_fns,
      .create_stream_executor = create_executor, .destroy_stream_executor = destroy_executor,
      .create_timer_fns = create_timer_fns, .destroy_timer_fns = destroy_timer_fns};
  params->destroy_platform = destroy_platform, params->destroy_platform_fns = destroy_platform_fns;
}

/* Kernels. TF_TensorData gives addresses in the device's memory. */

typedef struct { TF_OpKernelContext* ctx; TF_Status* status; TF_Tensor *in[2], *out; } Launch;

static Launch begin(TF_OpKernelContext* ctx) {
  Launch launch = {ctx, TF_NewStatus()};
  for (int i = 0; i < TF_NumInputs(ctx); i++) TF_GetInput(ctx, i, launch.in + i, launch.status);
  host_device_launches++;
  return launch;
}

/* The output's elements, in the first input's shape unless `dims` gives a matrix's. NULL after a failure. */
static float* output(Launch* launch, int shapes_fit, const int64_t* dims) {
  int64_t own[254];
  int rank = dims ? 2 : TF_NumDims(launch->in[0]);
  size_t bytes = sizeof(float);
  for (int i = 0; i < rank; i++) bytes *= own[i] = dims ? dims[i] : TF_Dim(launch->in[0], i);
  if (shapes_fit) launch->out = TF_AllocateOutput(launch->ctx, 0, TF_FLOAT, own, rank, bytes, launch->status);
  else TF_SetStatus(launch->status, TF_INVALID_ARGUMENT, "The inputs' shapes do not fit");
  return launch->out ? TF_TensorData(launch->out) : NULL;
}

static void end(Launch* launch) {
  if (TF_GetCode(launch->status) != TF_OK) TF_OpKernelContext_Failure(launch->ctx, launch->status);
  TF_DeleteTensor(launch->in[0]), TF_DeleteTensor(launch->in[1]), TF_DeleteTensor(launch->out), TF_DeleteStatus(launch->status);
}

static void relu(void* kernel, TF_OpKernelContext* ctx) {
  Launch launch = begin(ctx);
  float *x = TF_TensorData(launch.in[0]), *y = output(&launch, 1, NULL);
  for (int64_t i = 0; y && i < TF_TensorElementCount(launch.out); i++) y[i] = x[i] < 0 ? 0 : x[i];
  end(&launch);
}

static void* read_format(TF_OpKernelConstruction* ctx) {
  char format[8] = {0};
  TF_Status* status = TF_NewStatus();
  TF_OpKernelConstruction_GetAttrString(ctx, "data_format", format, sizeof format - 1, status);
  if (strcmp(format, "NHWC")) {
    TF_SetStatus(status, TF_UNIMPLEMENTED, "This device keeps channels last");
    TF_OpKernelConstruction_Failure(ctx, status);
  }
  return TF_DeleteStatus(status), NULL;
}

static void bias_add(void* kernel, TF_OpKernelContext* ctx) {
  Launch launch = begin(ctx);
  int64_t width = TF_TensorElementCount(launch.in[1]), rank = TF_NumDims(launch.in[0]);
  float *x = TF_TensorData(launch.in[0]), *bias = TF_TensorData(launch.in[1]);
  float* y = output(&launch, rank > 1 && TF_Dim(launch.in[0], rank - 1) == width, NULL);
  for (int64_t i = 0; y && i < TF_TensorElementCount(launch.out); i++) y[i] = x[i] + bias[i % width];
  end(&launch);
}

static void* read_transposes(TF_OpKernelConstruction* ctx) {
  TF_Bool* transposed = calloc(2, sizeof(TF_Bool));
  TF_Status* status = TF_NewStatus();
  TF_OpKernelConstruction_GetAttrBool(ctx, "transpose_a", transposed, status);
  TF_OpKernelConstruction_GetAttrBool(ctx, "transpose_b", transposed + 1, status);
  return TF_DeleteStatus(status), transposed;
}

static void mat_mul(void* kernel, TF_OpKernelContext* ctx) {
  Launch launch = begin(ctx);
  int flip_a = ((TF_Bool*)kernel)[0], flip_b = ((TF_Bool*)kernel)[1], fit = TF_NumDims(launch.in[0]) == 2 && TF_NumDims(launch.in[1]) == 2;
  int64_t m = fit ? TF_Dim(launch.in[0], flip_a) : 0, k = fit ? TF_Dim(launch.in[0], !flip_a) : 0, n = fit ? TF_Dim(launch.in[1], !flip_b) : 0;
  float *a = TF_TensorData(launch.in[0]), *b = TF_TensorData(launch.in[1]);
  float* c = output(&launch, fit && TF_Dim(launch.in[1], flip_b) == k, (int64_t[]){m, n});
  for (int64_t i = 0; c && i < m; i++) {
    for (int64_t j = 0; j < n; j++) {
      float sum = 0;
      for (int64_t p = 0; p < k; p++) sum += a[flip_a ? p * m + i : i * k + p] * b[flip_b ? j * k + p : p * n + j];
      c[i * n + j] = sum;
    }
  }
  end(&launch);
}

static void add_kernel(const char* op, void* (*create)(TF_OpKernelConstruction*), void (*compute)(void*, TF_OpKernelContext*)) {
  TF_Status* status = TF_NewStatus();
  TF_KernelBuilder* builder = TF_NewKernelBuilder(op, TYPE, create, compute, free);
  TF_KernelBuilder_TypeConstraint(builder, "T", TF_FLOAT, status);
  TF_RegisterKernelBuilder(op, builder, status);
  TF_DeleteStatus(status);
}

void TF_InitKernel(void) {
  add_kernel("Relu", NULL, relu);
  add_kernel("BiasAdd", read_format, bias_add);
  add_kernel("MatMul", read_transposes, mat_mul);
}
