// Starts Python, and carries arguments and results between C and it. The generated functions are made of these parts.

enum { COPIED_IF_UNALIGNED = 1 << 16 };  // results up to this many bytes

static pthread_once_t started = PTHREAD_ONCE_INIT;
static pthread_key_t thread_state;
static _Thread_local bool thread_is_known;
static PyObject *boundary, *numpy_types[DATA_TYPE_LIMIT];

static void forget_thread(void* state) {
  if (!Py_IsInitialized()) return;
  PyEval_RestoreThread(state);
  PyThreadState_Clear(state);
  PyThreadState_DeleteCurrent();
}

static void start_python(void) {
  pthread_key_create(&thread_state, forget_thread);
  if (Py_IsInitialized()) return;
  dlopen(PYTHON_LIBRARY, RTLD_NOW | RTLD_GLOBAL);  // extension modules look for it in the global scope
  // The host program keeps its locale, signals and streams, and PYTHON* variables meant for others do not apply.
  PyPreConfig first;
  PyPreConfig_InitIsolatedConfig(&first);
  first.utf8_mode = 1;
  Py_PreInitialize(&first);
  PyConfig config;
  PyConfig_InitIsolatedConfig(&config);
  config.isolated = 0;
  config.buffered_stdio = 0;
  config.user_site_directory = 1;
  PyConfig_SetBytesString(&config, &config.program_name, PYTHON_PROGRAM);
  if (!PyStatus_Exception(Py_InitializeFromConfig(&config))) {
    PyRun_SimpleString(PYTHON_SETUP);
    PyEval_SaveThread();
  }
  PyConfig_Clear(&config);
}

// Takes the interpreter's lock. Each thread keeps one Python state until it ends.
static bool enter(PyGILState_STATE* lock, TF_Status* status) {
  if (!thread_is_known) pthread_once(&started, start_python);
  if (!Py_IsInitialized()) {
    TF_SetStatus(status, TF_INTERNAL, "Python did not start from " PYTHON_PROGRAM "; run `headrace build-capi` again");
    return false;
  }
  if (!thread_is_known && !PyGILState_GetThisThreadState()) {
    PyGILState_Ensure();
    pthread_setspecific(thread_state, PyEval_SaveThread());
  }
  thread_is_known = true;
  *lock = PyGILState_Ensure();
  if (!boundary && !_import_array()) {
    Dl_info self;
    dladdr(&boundary, &self);
    PyObject* module = PyImport_ImportModule("headrace.capi.boundary");
    PyObject* done = module ? PyObject_CallMethod(module, "attach", "y", self.dli_fname) : NULL;
    if (done) boundary = module;
    Py_XDECREF(done);
  }
  if (boundary) return true;
  PyErr_Print();
  PyGILState_Release(*lock);
  TF_SetStatus(status, TF_INTERNAL, PYTHON_PROGRAM " cannot import headrace; run `headrace build-capi` again");
  return false;
}

// Turns a pending exception into the status, and gives the lock back. False if there was one.
static bool leave(PyGILState_STATE lock, PyObject* result, const char* name, TF_Status* status) {
  bool failed = PyErr_Occurred();
  if (failed) {
    PyObject *type, *error, *traceback;
    int code = TF_INTERNAL;
    const char* message = "The failure could not be described";
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback) PyException_SetTraceback(error, traceback);
    PyObject* report = PyObject_CallMethod(boundary, "report", "Osi", error, name, status != NULL);
    if (!report || !PyArg_ParseTuple(report, "iy", &code, &message)) PyErr_Clear();
    TF_SetStatus(status, code, message);
    Py_XDECREF(report);
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
  } else {
    TF_SetStatus(status, TF_OK, NULL);
  }
  Py_XDECREF(result);
  PyGILState_Release(lock);
  return !failed;
}

// Calls the Python function that is declared as `name`, and takes over the arguments.
static PyObject* call(PyObject** function, const char* name, PyObject** args, size_t count) {
  if (!*function && !PyErr_Occurred()) *function = PyObject_CallMethod(boundary, "find", "s", name);
  PyObject* result = PyErr_Occurred() ? NULL : PyObject_Vectorcall(*function, args, count, NULL);
  while (count) Py_XDECREF(args[--count]);
  return result;
}

static void release(const void* object) {
  PyGILState_STATE lock;
  if (!object || !enter(&lock, NULL)) return;
  Py_DECREF((PyObject*)object);
  PyGILState_Release(lock);
}

static void* refuse(const char* problem) {
  PyErr_SetString(PyExc_ValueError, problem);
  return NULL;
}

// Tensors as arrays over the same memory, and back.

static void release_owner(void* data, size_t bytes, void* owner) { release(owner); }

static void release_capsule(PyObject* capsule) { drop_block(PyCapsule_GetPointer(capsule, NULL)); }

static PyArray_Descr* numpy_type(TF_DataType dtype) {
  if ((unsigned)dtype >= DATA_TYPE_LIMIT) return refuse("A tensor's type is not a TF_DataType");
  if (!numpy_types[dtype]) numpy_types[dtype] = PyObject_CallMethod(boundary, "numpy_type", "i", dtype);
  return (PyArray_Descr*)Py_XNewRef(numpy_types[dtype]);
}

static PyObject* new_array(const TF_Tensor* tensor, void* data) {
  PyArray_Descr* type = numpy_type(tensor->dtype);
  if (!type) return NULL;
  int flags = data ? NPY_ARRAY_CARRAY : 0;
  return PyArray_NewFromDescr(&PyArray_Type, type, tensor->rank, (npy_intp*)tensor->dims, NULL, data, flags, NULL);
}

static PyObject* copied_strings(const TF_Tensor* tensor) {
  PyArrayObject* array = (PyArrayObject*)new_array(tensor, NULL);
  for (npy_intp i = 0; array && i < PyArray_SIZE(array); i++) {
    const TF_TString* text = (TF_TString*)tensor->block->data + i;
    PyObject* item = PyBytes_FromStringAndSize(TF_TString_GetDataPointer(text), TF_TString_GetSize(text));
    if (item) Py_XSETREF(((PyObject**)PyArray_DATA(array))[i], item);
    else Py_CLEAR(array);
  }
  return (PyObject*)array;
}

EXPORTED PyObject* headrace_value(const TF_Tensor* tensor) {
  if (!tensor) return refuse("A tensor is NULL");
  Block* block = tensor->block;
  if (tensor->dtype == TF_RESOURCE || tensor->dtype == TF_VARIANT)
    return block->release == release_owner ? Py_NewRef(block->argument) : refuse("Only ops make resources and variants");
  if (bytes_for(tensor->dtype, tensor->dims, tensor->rank) > block->bytes)
    return refuse("A tensor has too few bytes for its shape; each element of a string tensor is a TF_TString");
  if (tensor->dtype == TF_STRING) return copied_strings(tensor);
  PyObject* array = new_array(tensor, block->data);
  if (array && block->data)
    PyArray_SetBaseObject((PyArrayObject*)array, PyCapsule_New(hold_block(block), NULL, release_capsule));
  return array;
}

// A tensor over memory that `owner` keeps alive.
EXPORTED TF_Tensor* headrace_view(PyObject* owner, TF_DataType dtype, const int64_t* dims, int rank, void* data, size_t bytes) {
  return new_tensor(dtype, dims, rank, new_block(data, bytes, release_owner, Py_NewRef(owner)));
}

EXPORTED PyObject* headrace_owner(const TF_Tensor* tensor) {
  return Py_NewRef(tensor->block->release == release_owner ? tensor->block->argument : Py_None);
}

EXPORTED TF_Tensor* headrace_share(const TF_Tensor* tensor) {
  return new_tensor(tensor->dtype, tensor->dims, tensor->rank, hold_block(tensor->block));
}

// A tensor that also frees its strings.
EXPORTED TF_Tensor* headrace_allocate(TF_DataType dtype, const int64_t* dims, int rank, size_t bytes) {
  TF_Tensor* tensor = TF_AllocateTensor(dtype, dims, rank, bytes);
  if (tensor && dtype == TF_STRING) tensor->block->release = free_strings;
  return tensor;
}

static TF_DataType type_of(PyObject* value) {
  for (int dtype = 1; PyArray_Check(value) && dtype < DATA_TYPE_LIMIT; dtype++)
    if (numpy_types[dtype] == (PyObject*)PyArray_DESCR((PyArrayObject*)value)) return dtype;
  PyObject* number = PyObject_CallMethod(boundary, "type_number", "(O)", value);
  TF_DataType dtype = number ? PyLong_AsLong(number) : 0;
  if (number && TF_DataTypeSize(dtype)) Py_XDECREF(numpy_type(dtype));  // so that the loop above finds it next time
  Py_XDECREF(number);
  return dtype;
}

static TF_Tensor* tensor_of(PyArrayObject* array, TF_DataType dtype) {
  const int64_t* dims = (int64_t*)PyArray_DIMS(array);
  int rank = PyArray_NDIM(array);
  void* data = PyArray_DATA(array);
  size_t bytes = bytes_for(dtype, dims, rank);
  if (dtype != TF_STRING && ((uintptr_t)data % ALIGNMENT == 0 || bytes > COPIED_IF_UNALIGNED))
    return headrace_view((PyObject*)array, dtype, dims, rank, data, bytes);
  TF_Tensor* copy = headrace_allocate(dtype, dims, rank, bytes);
  if (!copy) return (void*)PyErr_NoMemory();
  if (dtype != TF_STRING) {
    memcpy(copy->block->data, data, bytes);
    return copy;
  }
  for (npy_intp i = 0; i < PyArray_SIZE(array); i++) {
    char* text;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(((PyObject**)data)[i], &text, &size)) {
      TF_DeleteTensor(copy);
      return NULL;
    }
    TF_TString_Copy((TF_TString*)copy->block->data + i, text, size);
  }
  return copy;
}

EXPORTED TF_Tensor* headrace_tensor(PyObject* value) {
  TF_DataType dtype = type_of(value);
  if (!dtype) return NULL;
  if (!PyArray_Check(value)) return headrace_view(value, dtype, NULL, 0, NULL, 0);
  PyArrayObject* array = PyArray_GETCONTIGUOUS((PyArrayObject*)value);
  TF_Tensor* tensor = array ? tensor_of(array, dtype) : NULL;
  Py_XDECREF(array);
  return tensor;
}

// A reader makes a Python object of the value at an address. A writer stores one there.

typedef PyObject* (*Reader)(const void*);
typedef void (*Writer)(PyObject*, void*);

#define SCALAR(name, type, make, take) \
  static inline PyObject* read_##name(const void* from) { return make(*(type const*)from); } \
  static inline void write_##name(PyObject* value, void* to) { *(type*)to = (type)take(value); }

static inline PyObject* decoded(const char* text) {
  return text ? PyUnicode_DecodeUTF8(text, strlen(text), "surrogateescape") : Py_NewRef(Py_None);
}
static inline PyObject* object_at(void* address) { return Py_NewRef(address ? address : Py_None); }
static inline void* lent(PyObject* value) { return value == Py_None ? NULL : value; }
static inline void* owned(PyObject* value) { return value == Py_None ? NULL : Py_NewRef(value); }
static inline TF_Tensor* tensor_or_null(PyObject* value) { return value == Py_None ? NULL : headrace_tensor(value); }
static inline char* lent_text(PyObject* value) { return value == Py_None ? NULL : PyBytes_AsString(value); }
static inline PyObject* bytes_in(const TF_Buffer* buffer) {
  return buffer ? PyBytes_FromStringAndSize(buffer->data, buffer->data ? buffer->length : 0) : Py_NewRef(Py_None);
}
static inline TF_Buffer* buffer_of(PyObject* value) {
  return value == Py_None ? NULL : TF_NewBufferFromString(PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value));
}

SCALAR(flag, unsigned char, PyBool_FromLong, PyObject_IsTrue)
SCALAR(int, int, PyLong_FromLong, PyLong_AsLong)
SCALAR(int64, int64_t, PyLong_FromLongLong, PyLong_AsLongLong)
SCALAR(size, uint64_t, PyLong_FromUnsignedLongLong, PyLong_AsUnsignedLongLong)
SCALAR(float, float, PyFloat_FromDouble, PyFloat_AsDouble)
SCALAR(double, double, PyFloat_FromDouble, PyFloat_AsDouble)
SCALAR(address, void*, PyLong_FromVoidPtr, PyLong_AsVoidPtr)
SCALAR(text, char*, decoded, lent_text)
SCALAR(lent, void*, object_at, lent)
SCALAR(owned, void*, object_at, owned)
SCALAR(tensor, TF_Tensor*, headrace_value, tensor_or_null)
SCALAR(buffer, TF_Buffer*, bytes_in, buffer_of)

static PyObject* read_port(const void* from) {
  const TF_Output* port = from;
  return Py_BuildValue("Ni", object_at(port->oper), port->index);
}

static void write_port(PyObject* value, void* to) {
  PyObject* operation;
  TF_Output* port = to;
  if (PyArg_ParseTuple(value, "Oi", &operation, &port->index)) port->oper = lent(operation);
}

// These three fill something that the caller made.
static void write_struct(PyObject* value, void* to) { memcpy(to, PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value)); }

static void write_into_buffer(PyObject* value, void* to) {
  if (value == Py_None) return;
  if (((TF_Buffer*)to)->data) refuse("The TF_Buffer for the result must be empty");
  else fill_buffer(to, PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value));
}

static void write_into_tensor(PyObject* value, void* to) {
  TF_Tensor* made = headrace_tensor(value);
  if (made) assign_tensor(to, made->dtype, made->dims, made->rank, made->block);
  TF_DeleteTensor(made);
}

// None stands for a negative count, or for NULL where there should be items.
static PyObject* read_many(Reader read, const void* items, size_t size, Py_ssize_t count) {
  if (count < 0 || (count && !items)) Py_RETURN_NONE;
  if (!read) return PyBytes_FromStringAndSize(items, count);
  PyObject* tuple = PyTuple_New(count);
  for (Py_ssize_t i = 0; tuple && i < count; i++) {
    PyObject* item = read((const char*)items + i * size);
    if (item) PyTuple_SET_ITEM(tuple, i, item);
    else Py_CLEAR(tuple);
  }
  return tuple;
}

// Stores as many items as there is room for, and gives their number.
static Py_ssize_t write_many(Writer write, PyObject* values, void* items, size_t size, Py_ssize_t room) {
  Py_ssize_t count = PySequence_Size(values);
  if (count > room) count = room;
  if (count > 0 && !items) {
    refuse("The array for the results is NULL");
    return 0;
  }
  if (!write && count > 0) memcpy(items, PyBytes_AS_STRING(values), count);
  for (Py_ssize_t i = 0; write && i < count && !PyErr_Occurred(); i++)
    write(PySequence_Fast_GET_ITEM(values, i), (char*)items + i * size);
  return count;
}

// A call that fails leaves NULL where its tensors would have gone.
static void write_many_nulls(TF_Tensor** items, int count) {
  for (int i = 0; items && i < count; i++) items[i] = NULL;
}
