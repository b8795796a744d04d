#include <Python.h>

#include <vector>

#ifdef WITH_GPU
#include "gpu.h"
#else
static int device_count() { return 0; }
static int nccl_version() { return 0; }
#endif

static bool read_floats(PyObject *list, std::vector<float> &values) {
    for (Py_ssize_t index = 0; index < PyList_Size(list) && !PyErr_Occurred(); index++)
        values.push_back(static_cast<float>(PyFloat_AsDouble(PyList_GetItem(list, index))));
    return !PyErr_Occurred();
}

static const char *compute(float a, const std::vector<float> &x, std::vector<float> &y) {
#ifdef WITH_GPU
    if (!x.empty() && device_count() > 0) return saxpy_on_gpu(a, x, y);
#endif
    for (size_t index = 0; index < x.size(); index++) y[index] += a * x[index];
    return nullptr;
}

static PyObject *saxpy(PyObject *, PyObject *arguments) {
    float a;
    PyObject *x_list, *y_list;
    std::vector<float> x, y;
    if (!PyArg_ParseTuple(arguments, "fO!O!", &a, &PyList_Type, &x_list, &PyList_Type, &y_list)) return nullptr;
    if (!read_floats(x_list, x) || !read_floats(y_list, y)) return nullptr;
    if (x.size() != y.size()) return PyErr_Format(PyExc_ValueError, "x and y must have one length");
    if (const char *error = compute(a, x, y)) return PyErr_Format(PyExc_RuntimeError, "CUDA: %s", error);

    PyObject *result = PyList_New(y.size());
    for (size_t index = 0; result && index < y.size(); index++)
        PyList_SetItem(result, index, PyFloat_FromDouble(y[index]));
    return result;
}

static PyMethodDef methods[] = {
    {"saxpy", saxpy, METH_VARARGS, "a * x + y, on a GPU where there is one."},
    {"devices", [](PyObject *, PyObject *) { return PyLong_FromLong(device_count()); }, METH_NOARGS, nullptr},
    {"nccl_version", [](PyObject *, PyObject *) { return PyLong_FromLong(nccl_version()); }, METH_NOARGS, nullptr},
    {nullptr, nullptr, 0, nullptr},
};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native", nullptr, 0, methods};

PyMODINIT_FUNC PyInit__native() { return PyModuleDef_Init(&module); }
