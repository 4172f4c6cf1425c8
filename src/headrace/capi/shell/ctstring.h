/* One element of a string tensor: 24 bytes, whose lowest two bits say where the text is. Little-endian only. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef enum TF_TString_Type {
  TF_TSTR_SMALL, TF_TSTR_LARGE, TF_TSTR_OFFSET, TF_TSTR_VIEW, TF_TSTR_TYPE_MASK = 3
} TF_TString_Type;
enum { TF_TString_SmallCapacity = 22 };

typedef struct TStringOwnerCApi {
  void (*ref)(struct TStringOwnerCApi*);
  bool (*unref)(struct TStringOwnerCApi*);
  void* obj;
} TStringOwnerCApi;

typedef struct TF_TString {
  union { /* each `size` holds four times the length, plus the type */
    struct { uint8_t size; char str[TF_TString_SmallCapacity + 1]; } smll;
    struct { size_t size, cap; char* ptr; } large;
    struct { uint32_t size, offset, count; } offset;
    struct { size_t size; const char* ptr; TStringOwnerCApi* owner_ref; } view;
  } u;
} TF_TString;

static inline void TF_TString_Init(TF_TString* s) { memset(s, 0, sizeof *s); }

static inline TF_TString_Type TF_TString_GetType(const TF_TString* s) { return (TF_TString_Type)(s->u.smll.size % 4); }

static inline size_t TF_TString_GetSize(const TF_TString* s) {
  TF_TString_Type type = TF_TString_GetType(s);
  return (type == TF_TSTR_SMALL ? s->u.smll.size : type == TF_TSTR_OFFSET ? s->u.offset.size : s->u.large.size) / 4;
}

static inline size_t TF_TString_GetCapacity(const TF_TString* s) {
  TF_TString_Type type = TF_TString_GetType(s);
  return type == TF_TSTR_SMALL ? (size_t)TF_TString_SmallCapacity : type == TF_TSTR_LARGE ? s->u.large.cap : 0;
}

static inline const char* TF_TString_GetDataPointer(const TF_TString* s) {
  const char* by_type[] = {s->u.smll.str, s->u.large.ptr, (const char*)s + s->u.offset.offset, s->u.view.ptr};
  return by_type[TF_TString_GetType(s)];
}

static inline void TF_TString_Dealloc(TF_TString* s) {
  if (TF_TString_GetType(s) == TF_TSTR_LARGE) {
    free(s->u.large.ptr);
  } else if (TF_TString_GetType(s) == TF_TSTR_VIEW && s->u.view.owner_ref) {
    s->u.view.owner_ref->unref(s->u.view.owner_ref);
  } else {
    return;
  }
  TF_TString_Init(s);
}

/* Gives `s` memory of its own for `room` bytes, and a length of `size` of which the first `count` come from `text`. */
static inline char* headrace_string_rebuild(TF_TString* s, size_t room, size_t size, const char* text, size_t count) {
  TF_TString fresh;
  TF_TString_Init(&fresh);
  if (room > TF_TString_SmallCapacity) {
    fresh.u.large.size = 4 * size + TF_TSTR_LARGE;
    fresh.u.large.cap = room | 15;
    fresh.u.large.ptr = (char*)malloc(fresh.u.large.cap + 1);
  } else {
    fresh.u.smll.size = (uint8_t)(4 * size);
  }
  char* to = (char*)TF_TString_GetDataPointer(&fresh);
  if (count) memcpy(to, text, count);
  to[size] = 0;
  TF_TString_Dealloc(s);
  *s = fresh;
  return (char*)TF_TString_GetDataPointer(s);
}

static inline char* TF_TString_ResizeUninitialized(TF_TString* s, size_t size) {
  size_t old = TF_TString_GetSize(s);
  if (TF_TString_GetType(s) != TF_TSTR_LARGE || size > s->u.large.cap || size <= TF_TString_SmallCapacity)
    return headrace_string_rebuild(s, size, size, TF_TString_GetDataPointer(s), old < size ? old : size);
  s->u.large.size = 4 * size + TF_TSTR_LARGE;
  s->u.large.ptr[size] = 0;
  return s->u.large.ptr;
}

static inline char* TF_TString_Resize(TF_TString* s, size_t size, char filler) {
  size_t old = TF_TString_GetSize(s);
  char* text = TF_TString_ResizeUninitialized(s, size);
  if (size > old) memset(text + old, filler, size - old);
  return text;
}

static inline char* TF_TString_GetMutableDataPointer(TF_TString* s) {
  return TF_TString_ResizeUninitialized(s, TF_TString_GetSize(s));
}

static inline void TF_TString_Reserve(TF_TString* s, size_t room) {
  size_t size = TF_TString_GetSize(s);
  if (room > TF_TString_GetCapacity(s) && room > TF_TString_SmallCapacity)
    headrace_string_rebuild(s, room > size ? room : size, size, TF_TString_GetDataPointer(s), size);
}

static inline void TF_TString_ReserveAmortized(TF_TString* s, size_t room) {
  size_t held = TF_TString_GetCapacity(s);
  if (room > held) TF_TString_Reserve(s, room > 2 * held ? room : 2 * held);
}

static inline void TF_TString_Copy(TF_TString* s, const char* text, size_t size) {
  headrace_string_rebuild(s, size, size, text, size);
}

static inline void TF_TString_AppendN(TF_TString* s, const char* text, size_t count) {
  size_t old = TF_TString_GetSize(s);
  TF_TString_ReserveAmortized(s, old + count);
  if (count) memcpy(TF_TString_ResizeUninitialized(s, old + count) + old, text, count);
}

static inline void TF_TString_Append(TF_TString* s, const TF_TString* more) {
  TF_TString_AppendN(s, TF_TString_GetDataPointer(more), TF_TString_GetSize(more));
}

static inline void TF_TString_AssignViewWithOwner(TF_TString* s, const char* text, size_t size, TStringOwnerCApi* owner) {
  if (owner) owner->ref(owner);
  TF_TString_Dealloc(s);
  s->u.view.size = 4 * size + TF_TSTR_VIEW;
  s->u.view.ptr = text;
  s->u.view.owner_ref = owner;
}

static inline void TF_TString_AssignView(TF_TString* s, const char* text, size_t size) {
  TF_TString_AssignViewWithOwner(s, text, size, NULL);
}

static inline void TF_TString_Assign(TF_TString* s, const TF_TString* from) {
  const char* text = TF_TString_GetDataPointer(from);
  TF_TString_Type type = TF_TString_GetType(from);
  if (type == TF_TSTR_SMALL || type == TF_TSTR_LARGE) TF_TString_Copy(s, text, TF_TString_GetSize(from));
  else TF_TString_AssignViewWithOwner(s, text, TF_TString_GetSize(from), type == TF_TSTR_VIEW ? from->u.view.owner_ref : NULL);
}

static inline void TF_TString_Move(TF_TString* s, TF_TString* from) {
  if (s == from) return;
  TF_TString_Assign(s, from);
  TF_TString_Dealloc(from);
}
