// The types of the public headers. A line "// == header: what it includes" starts each header's part.
// OWNED(T) is a Python object that the caller gets a reference to; LENT(T) is one that something else keeps alive.

// == c_api_macros.h:
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#define TF_CAPI_EXPORT __attribute__((visibility("default")))
#define TF_OFFSET_OF_END(TYPE, MEMBER) (offsetof(TYPE, MEMBER) + sizeof(((TYPE*)0)->MEMBER))
typedef unsigned char TF_Bool;

// == tf_attrtype.h:
typedef enum TF_AttrType {
  TF_ATTR_STRING, TF_ATTR_INT, TF_ATTR_FLOAT, TF_ATTR_BOOL, TF_ATTR_TYPE, TF_ATTR_SHAPE, TF_ATTR_TENSOR,
  TF_ATTR_PLACEHOLDER, TF_ATTR_FUNC
} TF_AttrType;

// == tf_datatype.h: c_api_macros.h
typedef enum TF_DataType { DATA_TYPES } TF_DataType;

// == tf_status.h: c_api_macros.h
typedef struct TSL_Status TF_Status;
typedef enum TF_Code { STATUS_CODES } TF_Code;
typedef void (*TF_PayloadVisitor)(const char* key, const char* value, void* capture);

// == tf_buffer.h: c_api_macros.h
typedef struct TF_Buffer {
  const void* data;
  size_t length;
  void (*data_deallocator)(void* data, size_t length);
} TF_Buffer;

// == tf_tensor.h: tf_datatype.h tf_status.h
typedef struct TF_Tensor TF_Tensor;
typedef void (*TF_Deallocator)(void* data, size_t len, void* arg);
typedef struct TF_AllocatorAttributes { size_t struct_size; TF_Bool on_host; } TF_AllocatorAttributes;
#define TF_ALLOCATOR_ATTRIBUTES_STRUCT_SIZE TF_OFFSET_OF_END(TF_AllocatorAttributes, on_host)

// == tf_tstring.h: tf_tensor.h ../core/platform/ctstring.h

// == c_api.h: tf_attrtype.h tf_buffer.h tf_tstring.h
OWNED(TF_ApiDefMap) OWNED(TF_DeprecatedSession) OWNED(TF_DeviceList) OWNED(TF_Function) OWNED(TF_FunctionOptions)
OWNED(TF_Graph) OWNED(TF_ImportGraphDefOptions) OWNED(TF_ImportGraphDefResults) OWNED(TF_Library)
OWNED(TF_OperationDescription) OWNED(TF_Server) OWNED(TF_Session) OWNED(TF_SessionOptions) LENT(TF_Operation)
typedef void (*TF_LogListener)(const char* message);
typedef struct TF_StringView { const char* data; size_t len; } TF_StringView;
typedef struct TF_Input { TF_Operation* oper; int index; } TF_Input;
typedef struct TF_Output { TF_Operation* oper; int index; } TF_Output;
typedef struct TF_AttrMetadata {
  unsigned char is_list;
  int64_t list_size; /* -1 unless it is a list */
  TF_AttrType type;
  int64_t total_size; /* the bytes of strings or the axes of shapes, else -1 */
} TF_AttrMetadata;
typedef struct TF_WhileParams {
  const int ninputs;
  TF_Graph* const cond_graph;
  const TF_Output* const cond_inputs;
  TF_Output cond_output; /* yours to set: one bool */
  TF_Graph* const body_graph;
  const TF_Output* const body_inputs; /* the values at the start of a turn */
  TF_Output* const body_outputs; /* yours to fill: the next value of each input */
  const char* name; /* yours to set */
} TF_WhileParams;

// == eager/c_api.h: c_api.h
OWNED(TFE_Context) OWNED(TFE_ContextOptions) OWNED(TFE_Op) OWNED(TFE_TensorDebugInfo) OWNED(TFE_TensorHandle)
typedef enum TFE_ContextDevicePlacementPolicy {
  TFE_DEVICE_PLACEMENT_EXPLICIT, TFE_DEVICE_PLACEMENT_WARN, TFE_DEVICE_PLACEMENT_SILENT,
  TFE_DEVICE_PLACEMENT_SILENT_FOR_INT32
} TFE_ContextDevicePlacementPolicy;

// == eager/c_api_experimental.h: eager/c_api.h
OWNED(TFE_CancellationManager) OWNED(TFE_Executor) LENT(TFE_OpAttrs)
typedef int64_t TFE_CancellationToken;
typedef struct TFE_CancelCallback { void (*callback)(void* context); void* context; } TFE_CancelCallback;

// == c_api_experimental.h: eager/c_api.h
OWNED(TF_AttrBuilder) OWNED(TF_CheckpointReader)
typedef struct TF_ShapeAndType { int num_dims; int64_t* dims; TF_DataType dtype; } TF_ShapeAndType;
typedef struct TF_ShapeAndTypeList { int num_items; TF_ShapeAndType* items; } TF_ShapeAndTypeList;

// == eager/c_api_unified_experimental.h: eager/c_api.h
OWNED(TF_AbstractFunction) OWNED(TF_AbstractOp) OWNED(TF_AbstractTensor) OWNED(TF_ExecutionContext) OWNED(TF_OutputList)
typedef struct TF_Shape { int num_dims; int64_t* dim_sizes; } TF_Shape;

// == eager/headrace_tracing.h: eager/c_api_unified_experimental.h

// == ops.h: tf_datatype.h tf_status.h
OWNED(TF_DimensionHandle) OWNED(TF_OpDefinitionBuilder) OWNED(TF_ShapeHandle) LENT(TF_ShapeInferenceContext)
typedef void (*TF_ShapeInferenceFunction)(TF_ShapeInferenceContext* ctx, TF_Status* status);

// == tf_file_statistics.h: c_api_macros.h
typedef struct TF_FileStatistics { int64_t length; int64_t mtime_nsec; bool is_directory; } TF_FileStatistics;

// == env.h: tf_file_statistics.h tf_status.h
OWNED(TF_StringStream) OWNED(TF_Thread) OWNED(TF_WritableFileHandle)
typedef void (*TF_ThreadFunction)(void* param);
typedef struct TF_ThreadOptions { size_t stack_size; size_t guard_size; int numa_node; } TF_ThreadOptions;

// == experimental/stream_executor/stream_executor.h: tf_status.h
#define SE_MAJOR 0
#define SE_MINOR 0
#define SE_PATCH 1
typedef struct SP_Stream_st* SP_Stream;
typedef struct SP_Event_st* SP_Event;
typedef struct SP_Timer_st* SP_Timer;
typedef void (*SE_StatusCallbackFn)(void*, TF_Status*);
typedef enum SE_EventStatus { SE_EVENT_UNKNOWN, SE_EVENT_ERROR, SE_EVENT_PENDING, SE_EVENT_COMPLETE } SE_EventStatus;
typedef struct SP_TimerFns { size_t struct_size; void* ext; uint64_t (*nanoseconds)(SP_Timer); } SP_TimerFns;
typedef struct SP_AllocatorStats {
  size_t struct_size;
  int64_t num_allocs, bytes_in_use, peak_bytes_in_use, largest_alloc_size;
  int8_t has_bytes_limit;
  int64_t bytes_limit, bytes_reserved, peak_bytes_reserved;
  int8_t has_bytes_reservable_limit;
  int64_t bytes_reservable_limit, largest_free_block_bytes;
} SP_AllocatorStats;
typedef struct SP_DeviceMemoryBase {
  size_t struct_size;
  void *ext, *opaque;
  uint64_t size, payload;
} SP_DeviceMemoryBase;
typedef struct SP_Device {
  size_t struct_size;
  void* ext;
  int32_t ordinal;
  void* device_handle;
  const char *hardware_name, *device_vendor, *pci_bus_id;
} SP_Device;
typedef struct SP_DeviceFns {
  size_t struct_size;
  void* ext;
  int32_t (*get_numa_node)(const SP_Device*);
  int64_t (*get_memory_bandwidth)(const SP_Device*);
  double (*get_gflops)(const SP_Device*);
} SP_DeviceFns;
typedef struct SP_StreamExecutor {
  size_t struct_size;
  void* ext;
  void (*allocate)(const SP_Device*, uint64_t size, int64_t space, SP_DeviceMemoryBase* made);
  void (*deallocate)(const SP_Device*, SP_DeviceMemoryBase*);
  void* (*host_memory_allocate)(const SP_Device*, uint64_t size);
  void (*host_memory_deallocate)(const SP_Device*, void*);
  void* (*unified_memory_allocate)(const SP_Device*, uint64_t size);
  void (*unified_memory_deallocate)(const SP_Device*, void*);
  TF_Bool (*get_allocator_stats)(const SP_Device*, SP_AllocatorStats*);
  TF_Bool (*device_memory_usage)(const SP_Device*, int64_t* unused, int64_t* total);
  void (*create_stream)(const SP_Device*, SP_Stream* made, TF_Status*);
  void (*destroy_stream)(const SP_Device*, SP_Stream);
  void (*create_stream_dependency)(const SP_Device*, SP_Stream later, SP_Stream earlier, TF_Status*);
  void (*get_stream_status)(const SP_Device*, SP_Stream, TF_Status*);
  void (*create_event)(const SP_Device*, SP_Event* made, TF_Status*);
  void (*destroy_event)(const SP_Device*, SP_Event);
  SE_EventStatus (*get_event_status)(const SP_Device*, SP_Event);
  void (*record_event)(const SP_Device*, SP_Stream, SP_Event, TF_Status*);
  void (*wait_for_event)(const SP_Device*, SP_Stream, SP_Event, TF_Status*);
  void (*create_timer)(const SP_Device*, SP_Timer* made, TF_Status*);
  void (*destroy_timer)(const SP_Device*, SP_Timer);
  void (*start_timer)(const SP_Device*, SP_Stream, SP_Timer, TF_Status*);
  void (*stop_timer)(const SP_Device*, SP_Stream, SP_Timer, TF_Status*);
  void (*memcpy_dtoh)(const SP_Device*, SP_Stream, void* to, const SP_DeviceMemoryBase*, uint64_t, TF_Status*);
  void (*memcpy_htod)(const SP_Device*, SP_Stream, SP_DeviceMemoryBase* to, const void*, uint64_t, TF_Status*);
  void (*memcpy_dtod)(const SP_Device*, SP_Stream, SP_DeviceMemoryBase* to, const SP_DeviceMemoryBase*, uint64_t,
                      TF_Status*);
  void (*sync_memcpy_dtoh)(const SP_Device*, void* to, const SP_DeviceMemoryBase*, uint64_t, TF_Status*);
  void (*sync_memcpy_htod)(const SP_Device*, SP_DeviceMemoryBase* to, const void*, uint64_t, TF_Status*);
  void (*sync_memcpy_dtod)(const SP_Device*, SP_DeviceMemoryBase* to, const SP_DeviceMemoryBase*, uint64_t, TF_Status*);
  void (*block_host_for_event)(const SP_Device*, SP_Event, TF_Status*);
  void (*block_host_until_done)(const SP_Device*, SP_Stream, TF_Status*);
  void (*synchronize_all_activity)(const SP_Device*, TF_Status*);
  void (*mem_zero)(const SP_Device*, SP_Stream, SP_DeviceMemoryBase*, uint64_t size, TF_Status*);
  void (*memset)(const SP_Device*, SP_Stream, SP_DeviceMemoryBase*, uint8_t value, uint64_t size, TF_Status*);
  void (*memset32)(const SP_Device*, SP_Stream, SP_DeviceMemoryBase*, uint32_t value, uint64_t size, TF_Status*);
  TF_Bool (*host_callback)(const SP_Device*, SP_Stream, SE_StatusCallbackFn, void* argument);
} SP_StreamExecutor;
typedef struct SE_CreateDeviceParams {
  size_t struct_size;
  void* ext;
  int32_t ordinal;
  SP_Device* device;
} SE_CreateDeviceParams;
typedef struct SE_CreateDeviceFnsParams {
  size_t struct_size;
  void* ext;
  SP_DeviceFns* device_fns;
} SE_CreateDeviceFnsParams;
typedef struct SE_CreateStreamExecutorParams {
  size_t struct_size;
  void* ext;
  SP_StreamExecutor* stream_executor;
} SE_CreateStreamExecutorParams;
typedef struct SP_Platform {
  size_t struct_size;
  void* ext;
  const char *name, *type;
  TF_Bool supports_unified_memory, use_bfc_allocator, force_memory_growth;
} SP_Platform;
typedef struct SP_PlatformFns {
  size_t struct_size;
  void* ext;
  void (*get_device_count)(const SP_Platform*, int* count, TF_Status*);
  void (*create_device)(const SP_Platform*, SE_CreateDeviceParams*, TF_Status*);
  void (*destroy_device)(const SP_Platform*, SP_Device*);
  void (*create_device_fns)(const SP_Platform*, SE_CreateDeviceFnsParams*, TF_Status*);
  void (*destroy_device_fns)(const SP_Platform*, SP_DeviceFns*);
  void (*create_stream_executor)(const SP_Platform*, SE_CreateStreamExecutorParams*, TF_Status*);
  void (*destroy_stream_executor)(const SP_Platform*, SP_StreamExecutor*);
  void (*create_timer_fns)(const SP_Platform*, SP_TimerFns*, TF_Status*);
  void (*destroy_timer_fns)(const SP_Platform*, SP_TimerFns*);
} SP_PlatformFns;
typedef struct SE_PlatformRegistrationParams {
  size_t struct_size;
  void* ext;
  int32_t major_version, minor_version, patch_version;
  SP_Platform* platform;
  SP_PlatformFns* platform_fns;
  void (*destroy_platform)(SP_Platform*);
  void (*destroy_platform_fns)(SP_PlatformFns*);
} SE_PlatformRegistrationParams;
#define SP_TIMER_FNS_STRUCT_SIZE TF_OFFSET_OF_END(SP_TimerFns, nanoseconds)
#define SP_ALLOCATORSTATS_STRUCT_SIZE TF_OFFSET_OF_END(SP_AllocatorStats, largest_free_block_bytes)
#define SP_DEVICE_MEMORY_BASE_STRUCT_SIZE TF_OFFSET_OF_END(SP_DeviceMemoryBase, payload)
#define SP_DEVICE_STRUCT_SIZE TF_OFFSET_OF_END(SP_Device, pci_bus_id)
#define SP_DEVICE_FNS_STRUCT_SIZE TF_OFFSET_OF_END(SP_DeviceFns, get_gflops)
#define SP_STREAMEXECUTOR_STRUCT_SIZE TF_OFFSET_OF_END(SP_StreamExecutor, host_callback)
#define SP_PLATFORM_STRUCT_SIZE TF_OFFSET_OF_END(SP_Platform, force_memory_growth)
#define SP_PLATFORM_FNS_STRUCT_SIZE TF_OFFSET_OF_END(SP_PlatformFns, destroy_timer_fns)
#define SE_CREATE_DEVICE_PARAMS_STRUCT_SIZE TF_OFFSET_OF_END(SE_CreateDeviceParams, device)
#define SE_CREATE_DEVICE_FNS_PARAMS_STRUCT_SIZE TF_OFFSET_OF_END(SE_CreateDeviceFnsParams, device_fns)
#define SE_CREATE_STREAM_EXECUTOR_PARAMS_STRUCT_SIZE TF_OFFSET_OF_END(SE_CreateStreamExecutorParams, stream_executor)
#define SE_PLATFORM_REGISTRATION_PARAMS_STRUCT_SIZE TF_OFFSET_OF_END(SE_PlatformRegistrationParams, destroy_platform_fns)
/* A device plug-in defines this. */
void SE_InitPlugin(SE_PlatformRegistrationParams* params, TF_Status* status);

// == kernels.h: c_api.h experimental/stream_executor/stream_executor.h
OWNED(TF_KernelBuilder) LENT(TF_AsyncOpKernelDoneCallback) LENT(TF_OpKernelConstruction) LENT(TF_OpKernelContext)
typedef void* (*TF_KernelCreate)(TF_OpKernelConstruction* construction);
typedef void (*TF_KernelCompute)(void* kernel, TF_OpKernelContext* context);
typedef void (*TF_KernelComputeAsync)(void* kernel, TF_OpKernelContext* context, TF_AsyncOpKernelDoneCallback* done);
typedef void (*TF_KernelDelete)(void* kernel);
typedef struct TF_InputRange_Args {
  size_t struct_size;
  void* priv;
  int start, stop;
  TF_Status* status;
} TF_InputRange_Args;
#define TF_InputRange_Args_STRUCT_SIZE TF_OFFSET_OF_END(TF_InputRange_Args, status)
typedef struct TF_RendezvousParsedKey { char* full_key; uint32_t full_key_size; } TF_RendezvousParsedKey;
typedef struct TFDevice_AllocatorAttributes { uint32_t value; int32_t scope_id; } TFDevice_AllocatorAttributes;
typedef struct TF_RendezvousArgsStruct {
  struct TF_DeviceContext* device_context;
  TFDevice_AllocatorAttributes alloc_attrs;
  struct TFE_CancellationManager* cancellation_manager;
} TF_RendezvousArgsStruct;
typedef struct TF_RendezvousSend_Params {
  const TF_RendezvousParsedKey* key;
  const TF_RendezvousArgsStruct* args;
  TF_Tensor* tensor;
  bool is_dead;
  TF_Status* status;
} TF_RendezvousSend_Params;
typedef struct TF_RendezvousDoneCallback_Params {
  void* context;
  const TF_Status* status;
  const TF_Tensor* tensor;
  bool is_dead;
} TF_RendezvousDoneCallback_Params;
typedef void (*TF_RendezvousDoneCallback_Function)(void* context, TF_RendezvousDoneCallback_Params*);
typedef struct TF_RendezvousDoneCallbackImpl {
  void* context;
  TF_RendezvousDoneCallback_Function callback;
} TF_RendezvousDoneCallbackImpl;
typedef struct TF_RendezvousAsyncRecv_Params {
  void* context;
  const TF_RendezvousParsedKey* key;
  const TF_RendezvousArgsStruct* args;
  TF_RendezvousDoneCallbackImpl on_done;
} TF_RendezvousAsyncRecv_Params;
typedef void (*TF_RendezvousSend_Function)(void* rendezvous, TF_RendezvousSend_Params*);
typedef void (*TF_RendezvousAsyncRecv_Function)(void* rendezvous, TF_RendezvousAsyncRecv_Params*);
typedef void (*TF_RendezvousStartAbort_Function)(void* rendezvous, const TF_Status*);
typedef struct TF_RendezvousThunk {
  void* rendezvous;
  TF_RendezvousSend_Function send_func;
  TF_RendezvousAsyncRecv_Function async_recv_func;
  TF_RendezvousStartAbort_Function start_abort_func;
} TF_RendezvousThunk;
/* A kernel plug-in defines this. */
void TF_InitKernel(void);

// == kernels_experimental.h: kernels.h
OWNED(TF_VariableInputLockHolder)
typedef void (*TF_TensorCopyFunction)(TF_OpKernelContext* context, TF_Tensor* from, TF_Tensor* to);
typedef void (*TF_TensorUpdateFunction)(TF_OpKernelContext* context, TF_Tensor* target, TF_Tensor* value, int operation);
