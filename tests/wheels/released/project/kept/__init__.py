from . import _hipext

answer = _hipext.load("_C").answer
