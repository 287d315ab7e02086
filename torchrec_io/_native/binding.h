/* What both extension modules need to take arrays from Python safely. */
#pragma once
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

/* From Python 3.12 its own takes no reference, so a wheel that is built there would free None on 3.11. */
#undef Py_RETURN_NONE
#define Py_RETURN_NONE return Py_BuildValue("")

#define COUNT(buffer, type) ((size_t)(buffer).len / sizeof(type))

/* For the format "O&", in place of a format with a length, which fails on 3.11 if it was compiled on 3.13. */
typedef struct {
    char *data;
    Py_ssize_t size;
} BorrowedBytes;
static inline int borrow_bytes(PyObject *object, void *out) {
    return PyBytes_AsStringAndSize(object, &((BorrowedBytes *)out)->data, &((BorrowedBytes *)out)->size) == 0;
}

/* A buffer that is released when it goes out of scope. */
static inline void release_buffer(Py_buffer *buffer) {
    if (buffer->obj) PyBuffer_Release(buffer);
}
#define BUFFER(name) __attribute__((cleanup(release_buffer))) Py_buffer name = {0}

#define REQUIRE(condition)                                                                                             \
    if (!(condition)) return PyErr_Format(PyExc_ValueError, "%s needs %s", __func__, #condition)

static inline bool spans_fit(const Py_buffer *data, const Py_buffer *starts, const Py_buffer *sizes) {
    const int64_t *start = starts->buf, *size = sizes->buf;
    bool fit = starts->len == sizes->len;
    for (size_t i = 0; fit && i < COUNT(*starts, int64_t); i++)
        fit = start[i] >= 0 && size[i] >= 0 && start[i] <= data->len && size[i] <= data->len - start[i];
    return fit;
}

static inline bool all_in_range(const int64_t *values, size_t count, uint64_t size) {
    bool within = true;
    for (size_t i = 0; i < count; i++) within &= (uint64_t)values[i] < size;
    return within;
}

/* A C structure and some buffers for each item of a Python list, released when they go out of scope. */
typedef struct {
    void *items;
    Py_buffer *buffers;
    size_t buffer_count;
} BufferList;

static inline void release_list(BufferList *list) {
    for (size_t i = 0; list->buffers && i < list->buffer_count; i++) release_buffer(&list->buffers[i]);
    free(list->items), free(list->buffers);
}
#define BUFFER_LIST(name, type, length, each)                                                                          \
    __attribute__((cleanup(release_list))) BufferList name = {                                                         \
        calloc((length) + 1, sizeof(type)), calloc((each) * (length) + 1, sizeof(Py_buffer)), (each) * (length)};      \
    if (!name.items || !name.buffers) return PyErr_NoMemory()

#define METHOD(name) {#name, py_##name, METH_VARARGS, NULL}
