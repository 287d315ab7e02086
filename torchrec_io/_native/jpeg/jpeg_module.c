/* Python bindings of jpeg.h. _jpeg.pyi documents them. */
#include "../binding.h"
#include "jpeg.h"

static PyObject *py_read_sizes(PyObject *self, PyObject *args) {
    BUFFER(data);
    BUFFER(starts);
    BUFFER(sizes);
    BUFFER(out);
    long long most_scans;
    if (!PyArg_ParseTuple(args, "y*y*y*Lw*", &data, &starts, &sizes, &most_scans, &out)) return NULL;
    REQUIRE(spans_fit(&data, &starts, &sizes) && out.len == 2 * starts.len);
    const int64_t *start = starts.buf, *size = sizes.buf;
    for (size_t i = 0; i < COUNT(starts, int64_t); i++)
        read_jpeg_size((uint8_t *)data.buf + start[i], size[i], most_scans, (int64_t *)out.buf + 2 * i);
    Py_RETURN_NONE;
}

static PyObject *py_entropy_decodes(PyObject *self, PyObject *args) { return PyLong_FromSize_t(entropy_decodes()); }

static PyMethodDef methods[] = {METHOD(read_sizes), METHOD(entropy_decodes), {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_jpeg", .m_size = -1, .m_methods = methods};

#define TEXT(token) #token
#define EXPANDED(macro) TEXT(macro)

PyMODINIT_FUNC PyInit__jpeg(void) {
    entropy_decoder_is_trusted = entropy_decoders_agree();
    PyObject *module = PyModule_Create(&definition);
    PyObject *functions = PyCapsule_New((void *)&JPEG_FUNCTIONS, JPEG_CAPSULE, NULL);
    if (module &&
        (PyModule_AddStringConstant(module, "LIBRARY", "libjpeg-turbo " EXPANDED(LIBJPEG_TURBO_VERSION)) < 0 ||
         PyModule_AddIntConstant(module, "PASSED_SELF_CHECK", entropy_decoder_is_trusted) < 0 ||
         PyModule_AddObjectRef(module, "DECODER", functions) < 0))
        Py_CLEAR(module);
    Py_XDECREF(functions);
    return module;
}
