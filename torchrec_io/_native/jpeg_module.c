/* Python bindings of pixels.h. _jpeg.pyi documents them. */
#include "binding.h"
#include "pixels.h"

static PyObject *py_read_sizes(PyObject *self, PyObject *args) {
    BUFFER(data); BUFFER(starts); BUFFER(sizes); BUFFER(out);
    if (!PyArg_ParseTuple(args, "y*y*y*w*", &data, &starts, &sizes, &out)) return NULL;
    REQUIRE(spans_fit(&data, &starts, &sizes) && out.len == 2 * starts.len);
    for (size_t i = 0; i < COUNT(starts, int64_t); i++)
        read_jpeg_size((uint8_t *)data.buf + ((int64_t *)starts.buf)[i], ((int64_t *)sizes.buf)[i], (int64_t *)out.buf + 2 * i);
    Py_RETURN_NONE;
}

static PyObject *py_decode(PyObject *self, PyObject *args) {
    BUFFER(data); BUFFER(starts); BUFFER(sizes); BUFFER(table); BUFFER(flags);
    PyObject *outputs;
    int bicubic, portable = 0;
    if (!PyArg_ParseTuple(args, "y*y*y*y*pO!w*|p", &data, &starts, &sizes, &table, &bicubic, &PyList_Type, &outputs, &flags,
                          &portable))
        return NULL;
    size_t count = COUNT(starts, int64_t);
    REQUIRE(spans_fit(&data, &starts, &sizes) && COUNT(table, View) == count && COUNT(flags, uint8_t) == count);
    REQUIRE((size_t)PyList_Size(outputs) == count);
    BUFFER_LIST(list, char, count, 1);
    const View *views = table.buf;
    uint8_t *wanted = flags.buf;
    for (size_t i = 0; i < count; i++) {
        if (PyObject_GetBuffer(PyList_GetItem(outputs, i), &list.buffers[i], PyBUF_WRITABLE) < 0) return NULL;
        REQUIRE(!wanted[i] || (list.buffers[i].len % 3 == 0 && list.buffers[i].len / 3 == (int64_t)views[i].window[0] * views[i].window[1]));
    }
    JpegDecoder *decoder = new_jpeg_decoder();
    if (!decoder) return PyErr_NoMemory();
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; i < count; i++)
        wanted[i] = wanted[i] && decode_jpeg(decoder, (uint8_t *)data.buf + ((int64_t *)starts.buf)[i], ((int64_t *)sizes.buf)[i],
                                             &views[i], bicubic, portable, list.buffers[i].buf);
    free_jpeg_decoder(decoder);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {METHOD(read_sizes), METHOD(decode), {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_jpeg", .m_size = -1, .m_methods = methods};

#define TEXT(token) #token
#define EXPANDED(macro) TEXT(macro)

PyMODINIT_FUNC PyInit__jpeg(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddStringConstant(module, "LIBRARY", "libjpeg-turbo " EXPANDED(LIBJPEG_TURBO_VERSION)) < 0 ||
                   PyModule_AddStringConstant(module, "RESIZE_CODE", resize_code()) < 0))
        Py_CLEAR(module);
    return module;
}
