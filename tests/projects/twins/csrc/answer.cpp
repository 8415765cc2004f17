#include "answer.h"

#include <Python.h>

#define PASTE(a, b) a##b
#define INITIALISER(name) PASTE(PyInit_, name)

static PyObject* answer(PyObject*, PyObject*) { return PyLong_FromLong(kAnswer); }
static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "twins", nullptr, 0, methods};

PyMODINIT_FUNC INITIALISER(TORCH_EXTENSION_NAME)() { return PyModuleDef_Init(&definition); }
