/* Statuses, buffers, tensors and strings. */
#include <errno.h>

#include "common.h"
#include "tensorflow/c/env.h"

static int released;
static void release(void* data, size_t size, void* argument) { released++, free(argument); }
static void visit(const char* key, const char* value, void* capture) { printf("payload %s=%s\n", key, value); }
static void work(void* flag) { *(int*)flag = 7; }

static void statuses(void) {
  printf("version %s\n", TF_Version());
  TF_SetStatus(s, TF_CANCELLED, "stop");
  TF_SetPayload(s, "k", "v");
  TF_ForEachPayload(s, visit, NULL);
  printf("message '%s'\n", TF_Message(s));
  code("set");
  int numbers[] = {0, ENOENT, EEXIST, EACCES, EINVAL, ENOSPC, EISDIR, EIO};
  for (int i = 0; i < 8; i++) TF_SetStatusFromIOError(s, numbers[i], "file"), code("errno");
  for (int type = 1; type <= 33; type++) printf("%zu ", TF_DataTypeSize((TF_DataType)type));
  printf("\n");
  show_bytes("buffer", TF_NewBufferFromString("a\0b", 3));
  TF_DeleteStatus(NULL), TF_DeleteBuffer(NULL), TF_DeleteTensor(NULL), TF_DeleteGraph(NULL), TF_DeleteFunction(NULL);
}

static void tensors(void) {
  char* memory = aligned_alloc(64, 128);
  memcpy(memory, FLOATS(1, 2, 3, 4, 5, 6), 24);
  TF_Tensor* t = TF_NewTensor(TF_FLOAT, DIMS(2, 3), memory, 24, release, memory);
  printf("aligned: shared %d, released %d, movable %d\n", TF_TensorData(t) == memory, released, !!TF_TensorMaybeMove(t));
  TF_Tensor* bits = TF_AllocateTensor(TF_INT32, SCALAR, 4);
  printf("allocated: aligned %d, movable %d\n", TF_TensorIsAligned(bits), !!TF_TensorMaybeMove(bits));
  TF_TensorBitcastFrom(t, TF_INT32, bits, DIMS(5), s), code("bitcast to a wrong size");
  TF_TensorBitcastFrom(t, TF_INT32, bits, DIMS(6), s), OK();
  TF_SetShape(t, DIMS(3, 2));
  show("reshaped", t);
  printf("while the bitcast lives: released %d\n", released);
  show("bitcast", bits);
  printf("afterwards: released %d\n", released);
  memory = aligned_alloc(64, 128);
  t = TF_NewTensor(TF_FLOAT, DIMS(2), memory + 4, 8, release, memory);
  printf("unaligned: aligned %d, released %d, bytes %zu\n", TF_TensorIsAligned(t), released, TF_TensorByteSize(t));
  TF_DeleteTensor(t);
  memory = aligned_alloc(64, 128);
  t = TF_NewTensor(TF_FLOAT, DIMS(100), memory, 8, release, memory);
  printf("too small: null %d, released %d\n", t == NULL, released);
  t = TF_AllocateTensor(TF_FLOAT, DIMS(2), 8);
  TF_Buffer proto = {"\x08\x01\x12\x04\x12\x02\x08\x02\x2a\x04\x00\x00\x80\x3f", 14, NULL};
  TF_TensorFromProto(&proto, t, s), OK();
  show("from a proto", t);
}

static void texts(void) {
  const char* samples[] = {"", "short", "exactly twenty-two....", "a text that is too long to be kept in place"};
  for (int i = 0; i < 4; i++) {
    TF_TString text;
    TF_StringInit(&text);
    TF_StringCopy(&text, samples[i], strlen(samples[i]));
    printf("type %d size %zu capacity %zu '%s'\n", TF_StringGetType(&text), TF_StringGetSize(&text),
           TF_StringGetCapacity(&text), TF_StringGetDataPointer(&text));
    TF_TString_AppendN(&text, " and twenty more bytes", 22);
    TF_TString_Resize(&text, TF_StringGetSize(&text) + 2, '!');
    printf("grown '%s'\n", TF_StringGetDataPointer(&text));
    TF_StringAssignView(&text, samples[i], strlen(samples[i]));
    printf("view: type %d, same %d\n", TF_StringGetType(&text), TF_StringGetDataPointer(&text) == samples[i]);
    TF_StringDealloc(&text);
  }
}

static void environment(void) {
  TF_CreateDir("folder", s), code("create");
  TF_CreateDir("folder", s), code("create again");
  TF_WritableFileHandle* file;
  TF_NewWritableFile("folder/a", &file, s), OK();
  TF_AppendWritableFile(file, "hello", 5, s), TF_FlushWritableFile(file, s), TF_SyncWritableFile(file, s), OK();
  TF_CloseWritableFile(file, s), OK();
  TF_FileStatistics statistics;
  TF_FileStat("folder/a", &statistics, s), OK();
  printf("length %ld, folder %d\n", (long)statistics.length, statistics.is_directory);
  TF_StringStream* children = TF_GetChildren("folder", s);
  for (const char* name; TF_StringStreamNext(children, &name);) printf("child %s\n", name);
  TF_StringStreamDone(children);
  TF_DeleteDir("folder", s), code("delete a full folder");
  int64_t files, folders;
  TF_DeleteRecursively("folder", &files, &folders, s), code("delete all");
  TF_DeleteFile("folder/a", s), code("delete a missing file");
  int flag = 0;
  TF_ThreadOptions options;
  TF_DefaultThreadOptions(&options);
  TF_JoinThread(TF_StartThread(&options, "worker", work, &flag));
  printf("thread wrote %d; the clock runs %d\n", flag, TF_NowMicros() / 1000000 + 1 >= TF_NowSeconds());
}

int main(void) { statuses(), tensors(), texts(), environment(); }
