#include <Python.h>

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "legacy_plain"};

PyMODINIT_FUNC PyInit_legacy_plain(void) { return PyModuleDef_Init(&definition); }
