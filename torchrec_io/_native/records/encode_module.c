/* Python bindings of encode.h, as part of _records. They take plain Python values, and leave the rest to Python. */
#include "../binding.h"
#include "encode.h"
#include <math.h>

static bool rises_within(const int64_t *offsets, size_t count, size_t most) {
    bool rises = count && all_in_range(offsets, count, most + 1);
    for (size_t i = 1; i < count; i++) rises &= offsets[i - 1] <= offsets[i];
    return rises;
}

static PyObject *py_encode_examples(PyObject *self, PyObject *args) {
    BUFFER(starts);
    BUFFER(sizes);
    PyObject *sources;
    if (!PyArg_ParseTuple(args, "O!w*w*", &PyList_Type, &sources, &starts, &sizes)) return NULL;
    REQUIRE(starts.len == sizes.len);
    size_t rows = COUNT(starts, int64_t), count = PyList_Size(sources);
    BUFFER_LIST(list, SourceColumn, count, 4);
    SourceColumn *columns = list.items;
    for (size_t i = 0; i < count; i++) {
        Py_buffer *values = &list.buffers[4 * i], *offsets = values + 1, *nulls = values + 2, *edges = values + 3;
        BorrowedBytes key;
        int kind;
        if (!PyArg_ParseTuple(PyList_GetItem(sources, i), "O&iy*y*y*y*", borrow_bytes, &key, &kind, values, offsets,
                              nulls, edges))
            return NULL;
        REQUIRE(kind >= KIND_BYTES && kind <= KIND_INT64 && COUNT(*offsets, int64_t) == rows + 1 &&
                COUNT(*nulls, uint8_t) == rows);
        const int64_t *offset = offsets->buf, *edge = edges->buf;
        if (kind == KIND_BYTES) {
            REQUIRE(COUNT(*edges, int64_t) && rises_within(offset, rows + 1, COUNT(*edges, int64_t) - 1));
            REQUIRE(rises_within(edge + offset[0], offset[rows] - offset[0] + 1, values->len));
        } else REQUIRE(rises_within(offset, rows + 1, values->len / item_size(kind, 1)));
        columns[i] = (SourceColumn){(const uint8_t *)key.data, key.size, kind, values->buf, offset, nulls->buf, edge};
    }
    PyObject *encoded = PyByteArray_FromStringAndSize(NULL, encoded_size_bound(columns, count, rows));
    if (!encoded) return NULL;
    uint8_t *out = (uint8_t *)PyByteArray_AsString(encoded);
    Py_BEGIN_ALLOW_THREADS
    encode_examples(columns, count, rows, out, starts.buf, sizes.buf);
    Py_END_ALLOW_THREADS
    return encoded;
}

/* A bytearray that grows, and is released when it goes out of scope. */
typedef struct {
    PyObject *owner;
    uint8_t *data;
    size_t size, capacity;
} Growing;
static void release_growing(Growing *buffer) { Py_XDECREF(buffer->owner); }
#define GROWING(name) __attribute__((cleanup(release_growing))) Growing name = {0}

static bool declined(void) { return PyErr_Clear(), false; }

static bool resize(Growing *buffer, size_t capacity) {
    if (!buffer->owner) buffer->owner = PyByteArray_FromStringAndSize(NULL, 0);
    if (!buffer->owner || PyByteArray_Resize(buffer->owner, capacity)) return declined();
    buffer->data = (uint8_t *)PyByteArray_AsString(buffer->owner), buffer->capacity = capacity;
    return true;
}

INLINE bool reserve(Growing *buffer, size_t more) {
    return LIKELY(buffer->size + more < buffer->capacity) || resize(buffer, 2 * buffer->size + more + 400);
}

INLINE bool append(Growing *buffer, const void *data, size_t size) {
    if (!reserve(buffer, size)) return false;
    memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
    return true;
}

/* The values of one kind that have been taken so far. The functions that add to it return false for a value that is
   not plain, and leave no error set. None of them runs Python code. */
typedef struct {
    int kind;
    PyObject *types;
    Growing *values, *edges;
    int64_t count;
} Gathering;

INLINE bool add_integer(Gathering *to, int64_t value) {
    float rounded = value;
    to->count++;
    if (to->kind == KIND_INT64) return append(to->values, &value, 8);
    return to->kind == KIND_FLOAT && value >= -(1 << 24) && value <= 1 << 24 && append(to->values, &rounded, 4);
}

INLINE bool add_float(Gathering *to, double value) {
    float rounded = value;
    bool keeps_whole_part = rounded == value || isnan(value) || (fabs(value) < 1 << 24 && rounded != 0);
    to->count++;
    return to->kind == KIND_FLOAT && keeps_whole_part && append(to->values, &rounded, 4);
}

static bool add_string(Gathering *to, const char *data, Py_ssize_t size) {
    int64_t edge = to->values->size + size;
    to->count++;
    return append(to->values, data, size) && append(to->edges, &edge, 8);
}

static bool add_text(Gathering *to, PyObject *text) {
    PyObject *encoded = PyUnicode_AsUTF8String(text); /* the borrowing call would keep a copy in the caller's string */
    if (!encoded) return declined();
    bool added = add_string(to, PyBytes_AsString(encoded), PyBytes_Size(encoded));
    Py_DECREF(encoded);
    return added;
}

/* A NumPy number, or with `dimensions` 1 a flat array too. */
static bool add_numpy(Gathering *to, PyObject *value, int dimensions) {
    bool is_listed = false;
    for (Py_ssize_t i = PyTuple_Size(to->types); i--;)
        is_listed |= PyTuple_GetItem(to->types, i) == (PyObject *)Py_TYPE(value);
    if (!is_listed) return false;
    BUFFER(view);
    if (PyObject_GetBuffer(value, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)) return declined();
    if (view.ndim > dimensions || !view.format || strlen(view.format) != 1) return false;
    char code = view.format[0];
    int kind = code == 'f' ? KIND_FLOAT : strchr("ilq", code) ? KIND_INT64 : 0;
    if (code == 'd' && !view.ndim && PyFloat_Check(value)) return add_float(to, PyFloat_AsDouble(value));
    if (kind != to->kind) return false;
    if ((size_t)view.itemsize == item_size(kind, 1))
        return to->count += view.len / view.itemsize, append(to->values, view.buf, view.len);
    for (Py_ssize_t at = 0; at + 4 <= view.len; at += 4) {
        int32_t narrow;
        memcpy(&narrow, (const char *)view.buf + at, 4);
        if (!add_integer(to, narrow)) return false;
    }
    return true;
}

INLINE bool add_item(Gathering *to, PyObject *value, int dimensions) {
    if (PyLong_CheckExact(value) || PyBool_Check(value)) {
        int overflow;
        int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
        return !overflow && add_integer(to, number);
    }
    if (PyFloat_CheckExact(value)) return add_float(to, PyFloat_AsDouble(value));
    if (to->kind != KIND_BYTES) return add_numpy(to, value, dimensions);
    if (PyBytes_CheckExact(value)) return add_string(to, PyBytes_AsString(value), PyBytes_Size(value));
    return PyUnicode_CheckExact(value) && add_text(to, value);
}

/* One feature's values. None and [] have no kind. */
static bool add_feature(Gathering *to, PyObject *value, uint8_t *is_null) {
    *is_null = value == Py_None;
    if (!PyList_CheckExact(value)) return *is_null || add_item(to, value, 1);
    Py_ssize_t length = PyList_Size(value);
    *is_null = !length;
    for (Py_ssize_t i = 0; i < length; i++)
        if (!add_item(to, PyList_GetItem(value, i), 0)) return false;
    return true;
}

static bool start(Gathering *gathering) {
    gathering->values->size = gathering->edges->size = gathering->count = 0;
    return reserve(gathering->values, 0) && append(gathering->edges, &gathering->count, 8);
}

static PyObject *py_gather_values(PyObject *self, PyObject *args) {
    BUFFER(offsets);
    BUFFER(nulls);
    GROWING(values);
    GROWING(edges);
    PyObject *items;
    Gathering gathering = {.values = &values, .edges = &edges};
    if (!PyArg_ParseTuple(args, "O!iO!w*w*", &PyList_Type, &items, &gathering.kind, &PyTuple_Type, &gathering.types,
                          &offsets, &nulls))
        return NULL;
    size_t rows = PyList_Size(items);
    REQUIRE(gathering.kind >= KIND_BYTES && gathering.kind <= KIND_INT64);
    REQUIRE(COUNT(offsets, int64_t) == rows + 1 && COUNT(nulls, uint8_t) == rows);
    if (!start(&gathering)) return PyErr_NoMemory();
    int64_t *offset = offsets.buf;
    offset[0] = 0;
    for (size_t row = 0; row < rows; row++) {
        if (!add_feature(&gathering, PyList_GetItem(items, row), (uint8_t *)nulls.buf + row)) return Py_BuildValue("");
        offset[row + 1] = gathering.count;
    }
    if (!resize(&values, values.size) || !resize(&edges, edges.size)) return PyErr_NoMemory();
    return Py_BuildValue("OO", values.owner, edges.owner);
}

/* A form is a kind, plus 4 times the number of values that a spec demands, or 4 times ANY_COUNT. */
enum { NO_SPEC = 0, ANY_COUNT = -1 };

static bool add_entry(Growing *out, Gathering *gathering, PyObject *name, PyObject *value, long form) {
    uint8_t is_null;
    long demanded = form >> 2;
    gathering->kind = form & 3;
    if (!gathering->kind || !start(gathering) || !add_feature(gathering, value, &is_null)) return false;
    if (demanded != NO_SPEC && value != Py_None) {
        is_null = false;
        if (demanded != ANY_COUNT && demanded != gathering->count) return false;
    }
    Py_ssize_t key_size;
    const char *key = PyUnicode_AsUTF8AndSize(name, &key_size);
    if (!key) return declined();
    int64_t offsets[] = {0, gathering->count};
    SourceColumn column = {(const uint8_t *)key,
                           key_size,
                           gathering->kind,
                           gathering->values->data,
                           offsets,
                           &is_null,
                           (const int64_t *)gathering->edges->data};
    if (!reserve(out, encoded_size_bound(&column, 1, 1))) return false;
    out->size += encode_feature(&column, out->data + out->size);
    return true;
}

static PyObject *py_encode_record(PyObject *self, PyObject *args) {
    GROWING(out);
    GROWING(values);
    GROWING(edges);
    PyObject *record, *forms, *name, *value;
    Gathering gathering = {.values = &values, .edges = &edges};
    if (!PyArg_ParseTuple(args, "O!O!O!", &PyDict_Type, &record, &PyDict_Type, &forms, &PyTuple_Type, &gathering.types))
        return NULL;
    if (!reserve(&out, MAX_FIELD_HEAD)) return PyErr_NoMemory();
    out.size = MAX_FIELD_HEAD;
    for (Py_ssize_t place = 0; PyDict_Next(record, &place, &name, &value);) {
        PyObject *form = PyUnicode_CheckExact(name) ? PyDict_GetItem(forms, name) : NULL;
        int overflow = 0;
        long number = form && PyLong_CheckExact(form) ? PyLong_AsLongAndOverflow(form, &overflow) : 0;
        if (overflow || !add_entry(&out, &gathering, name, value, number)) return Py_BuildValue("");
    }
    uint8_t *end = out.data + out.size, *first = wrap_features(out.data + MAX_FIELD_HEAD, end);
    return PyBytes_FromStringAndSize((const char *)first, end - first);
}

PyMethodDef encode_methods[] = {METHOD(encode_examples), METHOD(gather_values), METHOD(encode_record), {0}};
