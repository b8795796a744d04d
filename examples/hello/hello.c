#include <Python.h>

static PyObject *greet(PyObject *self, PyObject *unused) {
    return PyUnicode_FromFormat("Hello from C, built for Python %d.%d", PY_MAJOR_VERSION, PY_MINOR_VERSION);
}

static PyMethodDef methods[] = {
    {"greet", greet, METH_NOARGS, "Say which Python this module was built for."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "wheelyard_hello", NULL, 0, methods};

PyMODINIT_FUNC PyInit_wheelyard_hello(void) { return PyModuleDef_Init(&module); }
