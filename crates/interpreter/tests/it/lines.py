"""Prints for many functions: the version, the first line, the table, and each instruction's line."""
import argparse, ctypes, sys, threading, types

line_at = ctypes.pythonapi.PyCode_Addr2Line
line_at.argtypes = [ctypes.py_object, ctypes.c_int]


def show(code):
    table = code.co_lnotab if sys.version_info < (3, 10) else code.co_linetable
    lines = [max(0, line_at(code, offset)) for offset in range(0, len(code.co_code), 2)]
    print(sys.version_info.minor, code.co_firstlineno, len(table), *table, *lines)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            show(inner)


for module in argparse, threading:
    with open(module.__file__, encoding="utf-8") as source:
        show(compile(source.read(), module.__file__, "exec"))
long_steps = "while f(" + "\n" * 5000 + "a" + ", a" * 200 + "):" + "\n" * 300 + " g()"
show(compile(long_steps, "steps", "exec"))
