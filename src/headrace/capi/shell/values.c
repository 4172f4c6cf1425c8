// Statuses, buffers, tensors and strings are plain structs, so that using them never waits for Python.
// API(header) puts a function's declaration in that header, with the comment above it.

enum { ALIGNMENT = 64, MAX_RANK = 254 };

typedef struct Payload { struct Payload* next; char *key, *value; } Payload;
struct TSL_Status { TF_Code code; char* message; Payload* payloads; };

// The memory that tensors share.
typedef struct { atomic_int users; void* data; size_t bytes; TF_Deallocator release; void* argument; } Block;
struct TF_Tensor { TF_DataType dtype; int rank; int64_t* dims; Block* block; };

// A status that is TF_OK.
API(tf_status.h) TF_Status* TF_NewStatus(void) { return calloc(1, sizeof(TF_Status)); }

// Replaces the code and the message, and drops the payloads.
API(tf_status.h) void TF_SetStatus(TF_Status* s, TF_Code code, const char* msg) {
  if (!s || (code == TF_OK && s->code == TF_OK)) return;
  char* message = code != TF_OK && msg ? strdup(msg) : NULL;
  while (s->payloads) {
    Payload* first = s->payloads;
    s->payloads = first->next;
    free(first->key);
    free(first->value);
    free(first);
  }
  free(s->message);
  *s = (TF_Status){code, message, NULL};
}

// Frees a status.
API(tf_status.h) void TF_DeleteStatus(TF_Status* s) {
  TF_SetStatus(s, TF_OK, NULL);
  free(s);
}

// The code.
API(tf_status.h) TF_Code TF_GetCode(const TF_Status* s) { return s->code; }

// The message, valid until the status changes.
API(tf_status.h) const char* TF_Message(const TF_Status* s) { return s->message ? s->message : ""; }

// Attaches a text to a failure.
API(tf_status.h) void TF_SetPayload(TF_Status* s, const char* key, const char* value) {
  if (s->code == TF_OK) return;
  Payload** place = &s->payloads;
  while (*place && strcmp((*place)->key, key)) place = &(*place)->next;
  if (!*place) {
    *place = calloc(1, sizeof(Payload));
    (*place)->key = strdup(key);
  }
  char* copy = strdup(value);  // first, since `value` may be the old one
  free((*place)->value);
  (*place)->value = copy;
}

// Calls `visitor` with each payload.
API(tf_status.h) void TF_ForEachPayload(const TF_Status* s, TF_PayloadVisitor visitor, void* capture) {
  for (Payload* p = s->payloads; p; p = p->next) visitor(p->key, p->value, capture);
}

// Sets TF_INTERNAL.
API(c_api_experimental.h) void TF_MakeInternalErrorStatus(TF_Status* status, const char* errMsg) {
  TF_SetStatus(status, TF_INTERNAL, errMsg);
}

static void free_bytes(void* data, size_t length) { free(data); }

static void fill_buffer(TF_Buffer* buffer, const void* data, size_t length) {
  *buffer = (TF_Buffer){memcpy(calloc(length + 1, 1), data, length), length, free_bytes};
}

// An empty buffer, for a function to fill.
API(tf_buffer.h) TF_Buffer* TF_NewBuffer(void) { return calloc(1, sizeof(TF_Buffer)); }

// A buffer with a copy of the bytes.
API(tf_buffer.h) TF_Buffer* TF_NewBufferFromString(const void* proto, size_t proto_len) {
  TF_Buffer* buffer = TF_NewBuffer();
  fill_buffer(buffer, proto, proto_len);
  return buffer;
}

// Frees a buffer, and its data if it has a deallocator.
API(tf_buffer.h) void TF_DeleteBuffer(TF_Buffer* buffer) {
  if (buffer && buffer->data_deallocator) buffer->data_deallocator((void*)buffer->data, buffer->length);
  free(buffer);
}

// The struct itself.
API(tf_buffer.h) TF_Buffer TF_GetBuffer(TF_Buffer* buffer) { return *buffer; }

// The version of TensorFlow's API.
API(c_api.h) const char* TF_Version(void) { return API_VERSION; }

// The bytes in one element, or 0 where that varies.
API(tf_datatype.h) size_t TF_DataTypeSize(TF_DataType dt) {
  static const unsigned char sizes[DATA_TYPE_LIMIT] = {DATA_TYPE_SIZES};
  return (unsigned)dt < DATA_TYPE_LIMIT ? sizes[dt] : 0;
}

// The bytes that a shape needs, or SIZE_MAX if it is not a valid one.
static size_t bytes_for(TF_DataType dtype, const int64_t* dims, int rank) {
  int64_t bytes = dtype == TF_STRING ? sizeof(TF_TString) : TF_DataTypeSize(dtype);
  if (rank < 0 || rank > MAX_RANK || (rank && !dims)) return SIZE_MAX;
  for (int i = 0; i < rank; i++)
    if (dims[i] < 0 || __builtin_mul_overflow(bytes, dims[i], &bytes)) return SIZE_MAX;
  return bytes;
}

static void free_block(void* data, size_t bytes, void* argument) { free(data); }

static void free_strings(void* data, size_t bytes, void* argument) {
  for (size_t i = 0; i < bytes / sizeof(TF_TString); i++) TF_TString_Dealloc((TF_TString*)data + i);
  free(data);
}

static Block* new_block(void* data, size_t bytes, TF_Deallocator release, void* argument) {
  Block* block = malloc(sizeof(Block));
  *block = (Block){1, data, bytes, release, argument};
  return block;
}

static Block* hold_block(Block* block) {
  atomic_fetch_add(&block->users, 1);
  return block;
}

static void drop_block(Block* block) {
  if (atomic_fetch_sub(&block->users, 1) > 1) return;
  if (block->release) block->release(block->data, block->bytes, block->argument);
  free(block);
}

static int64_t* copied_dims(const int64_t* dims, int rank) {
  return rank > 0 ? memcpy(malloc(rank * sizeof *dims), dims, rank * sizeof *dims) : NULL;
}

// Changes the shape and keeps the data.
API(tf_tensor.h) void TF_SetShape(TF_Tensor* tensor, const int64_t* dims, int num_dims) {
  if (bytes_for(tensor->dtype, dims, num_dims) == SIZE_MAX) return;
  int64_t* copy = copied_dims(dims, num_dims);
  free(tensor->dims);
  tensor->dims = copy;
  tensor->rank = num_dims;
}

// Takes over one use of the block. NULL if that is too small for the shape.
static TF_Tensor* new_tensor(TF_DataType dtype, const int64_t* dims, int rank, Block* block) {
  size_t needed = bytes_for(dtype, dims, rank);
  if (needed == SIZE_MAX || (needed > block->bytes && dtype != TF_STRING)) {
    drop_block(block);
    return NULL;
  }
  TF_Tensor* tensor = malloc(sizeof(TF_Tensor));
  *tensor = (TF_Tensor){dtype, 0, NULL, block};
  TF_SetShape(tensor, dims, rank);
  return tensor;
}

// A tensor of `len` bytes that are yet to be written. NULL if they are too few for the shape.
API(tf_tensor.h) TF_Tensor* TF_AllocateTensor(TF_DataType dtype, const int64_t* dims, int num_dims, size_t len) {
  void* data;
  if (posix_memalign(&data, ALIGNMENT, len ? len : 1)) return NULL;
  if (dtype == TF_STRING) memset(data, 0, len);
  return new_tensor(dtype, dims, num_dims, new_block(data, len, free_block, NULL));
}

// A tensor over the caller's memory. Numbers that do not start at a multiple of 64 are copied, and released at once.
API(tf_tensor.h) TF_Tensor* TF_NewTensor(TF_DataType dtype, const int64_t* dims, int num_dims, void* data, size_t len, TF_Deallocator deallocator, void* deallocator_arg) {
  if (!TF_DataTypeSize(dtype) || (uintptr_t)data % ALIGNMENT == 0)
    return new_tensor(dtype, dims, num_dims, new_block(data, data ? len : 0, deallocator, deallocator_arg));
  TF_Tensor* copy = TF_AllocateTensor(dtype, dims, num_dims, len);
  if (copy) memcpy(copy->block->data, data, len);
  if (deallocator) deallocator(data, len, deallocator_arg);
  return copy;
}

// Frees a tensor, and its memory once nothing else uses that.
API(tf_tensor.h) void TF_DeleteTensor(TF_Tensor* tensor) {
  if (!tensor) return;
  drop_block(tensor->block);
  free(tensor->dims);
  free(tensor);
}

// The tensor, if the library allocated its memory and nothing else uses that; else NULL.
API(tf_tensor.h) TF_Tensor* TF_TensorMaybeMove(TF_Tensor* tensor) {
  return tensor->block->users == 1 && tensor->block->release == free_block ? tensor : NULL;
}

// The alignment at which TF_NewTensor makes no copy.
API(tf_tensor.h) size_t TF_TensorDefaultAlignment(void) { return ALIGNMENT; }

// Whether the data has the default alignment.
API(tf_tensor.h) bool TF_TensorIsAligned(const TF_Tensor* tensor) { return (uintptr_t)tensor->block->data % ALIGNMENT == 0; }

// The type of the elements.
API(tf_tensor.h) TF_DataType TF_TensorType(const TF_Tensor* tensor) { return tensor->dtype; }

// The rank.
API(tf_tensor.h) int TF_NumDims(const TF_Tensor* tensor) { return tensor->rank; }

// The size along an axis, or -1 if there is no such axis.
API(tf_tensor.h) int64_t TF_Dim(const TF_Tensor* tensor, int dim_index) {
  return dim_index >= 0 && dim_index < tensor->rank ? tensor->dims[dim_index] : -1;
}

// The size of the data.
API(tf_tensor.h) size_t TF_TensorByteSize(const TF_Tensor* tensor) { return tensor->block->bytes; }

// The elements, in row-major order.
API(tf_tensor.h) void* TF_TensorData(const TF_Tensor* tensor) { return tensor->block->data; }

// The product of the sizes.
API(tf_tensor.h) int64_t TF_TensorElementCount(const TF_Tensor* tensor) {
  return bytes_for(TF_UINT8, tensor->dims, tensor->rank);
}

static void assign_tensor(TF_Tensor* to, TF_DataType dtype, const int64_t* dims, int rank, Block* block) {
  Block* old = to->block;
  to->dtype = dtype;
  to->block = hold_block(block);
  TF_SetShape(to, dims, rank);
  drop_block(old);
}

// Makes `to` share the bytes of `from`, under another type and shape.
API(tf_tensor.h) void TF_TensorBitcastFrom(const TF_Tensor* from, TF_DataType type, TF_Tensor* to, const int64_t* new_dims, int num_new_dims, TF_Status* status) {
  bool fits = TF_DataTypeSize(type) && TF_DataTypeSize(from->dtype) &&
              bytes_for(type, new_dims, num_new_dims) == bytes_for(from->dtype, from->dims, from->rank);
  TF_SetStatus(status, fits ? TF_OK : TF_INVALID_ARGUMENT, "A bitcast needs numbers, and as many bytes after as before");
  if (fits) assign_tensor(to, type, new_dims, num_new_dims, from->block);
}

// Makes an empty string in unused memory.
API(tf_tstring.h) void TF_StringInit(TF_TString* t) { TF_TString_Init(t); }

// Stores a copy of the bytes.
API(tf_tstring.h) void TF_StringCopy(TF_TString* dst, const char* src, size_t size) { TF_TString_Copy(dst, src, size); }

// Refers to bytes that outlive the string.
API(tf_tstring.h) void TF_StringAssignView(TF_TString* dst, const char* src, size_t size) { TF_TString_AssignView(dst, src, size); }

// The bytes.
API(tf_tstring.h) const char* TF_StringGetDataPointer(const TF_TString* tstr) { return TF_TString_GetDataPointer(tstr); }

// Where the bytes are kept.
API(tf_tstring.h) TF_TString_Type TF_StringGetType(const TF_TString* str) { return TF_TString_GetType(str); }

// The length.
API(tf_tstring.h) size_t TF_StringGetSize(const TF_TString* tstr) { return TF_TString_GetSize(tstr); }

// The length that fits without allocating.
API(tf_tstring.h) size_t TF_StringGetCapacity(const TF_TString* str) { return TF_TString_GetCapacity(str); }

// Frees the bytes.
API(tf_tstring.h) void TF_StringDealloc(TF_TString* tstr) { TF_TString_Dealloc(tstr); }

// Frees the handle of a partial run.
API(c_api.h) void TF_DeletePRunHandle(const char* handle) { free((char*)handle); }

// A list of scalar shapes.
API(c_api_experimental.h) TF_ShapeAndTypeList* TF_NewShapeAndTypeList(int num_shapes) {
  TF_ShapeAndTypeList* list = malloc(sizeof *list);
  *list = (TF_ShapeAndTypeList){num_shapes, num_shapes > 0 ? calloc(num_shapes, sizeof *list->items) : NULL};
  return list;
}

// Sets one item's shape.
API(c_api_experimental.h) void TF_ShapeAndTypeListSetShape(TF_ShapeAndTypeList* list, int index, const int64_t* dims, int num_dims) {
  TF_ShapeAndType* item = list->items + index;
  int64_t* copy = copied_dims(dims, num_dims);
  free(item->dims);
  item->dims = copy;
  item->num_dims = num_dims;
}

// Makes one item's rank unknown.
API(c_api_experimental.h) void TF_ShapeAndTypeListSetUnknownShape(TF_ShapeAndTypeList* list, int index) {
  TF_ShapeAndTypeListSetShape(list, index, NULL, -1);
}

// Sets one item's type.
API(c_api_experimental.h) void TF_ShapeAndTypeListSetDtype(TF_ShapeAndTypeList* list, int index, TF_DataType dtype) {
  list->items[index].dtype = dtype;
}

// Frees a list.
API(c_api_experimental.h) void TF_DeleteShapeAndTypeList(TF_ShapeAndTypeList* list) {
  if (!list) return;
  for (int i = 0; i < list->num_items; i++) free(list->items[i].dims);
  free(list->items);
  free(list);
}

// Frees lists, and the array that holds them.
API(c_api_experimental.h) void TF_DeleteShapeAndTypeListArray(TF_ShapeAndTypeList** lists, int num_items) {
  for (int i = 0; lists && i < num_items; i++) TF_DeleteShapeAndTypeList(lists[i]);
  free(lists);
}

// Leaves the arguments as they are: the library has no flags, and starts on first use.
API(c_api_experimental.h) void TF_InitMain(const char* usage, int* argc, char*** argv) {}
