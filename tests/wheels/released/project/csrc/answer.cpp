#include "answer.h"

#include <Python.h>

static PyObject* answer(PyObject*, PyObject*) { return PyLong_FromLong(kAnswer); }
static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "kept", nullptr, 0, methods};

PyMODINIT_FUNC PyInit__C() { return PyModuleDef_Init(&definition); }
