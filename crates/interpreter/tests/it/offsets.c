// Prints, from one version's own headers, each offset that the crate assumes.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <stdio.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#define MINOR PY_MINOR_VERSION
#if MINOR >= 14
#include <internal/pycore_interpframe.h>
#elif MINOR >= 11
#include <internal/pycore_frame.h>
#endif

#define SHOW(name, value) printf("%s %zu\n", #name, (size_t)(value))
#define AT(name, type, field) SHOW(name, offsetof(type, field))

int main(void) {
    AT(runtime_interpreters, _PyRuntimeState, interpreters.head);
    AT(interpreter_next, PyInterpreterState, next);
    AT(thread_next, PyThreadState, next);
    AT(thread_interpreter, PyThreadState, interp);
    AT(thread_id, PyThreadState, thread_id);
    AT(code_file, PyCodeObject, co_filename);
    AT(code_first_line, PyCodeObject, co_firstlineno);
    AT(object_type, PyObject, ob_type);
    AT(type_flags, PyTypeObject, tp_flags);
    AT(bytes_size, PyVarObject, ob_size);
    AT(bytes_data, PyBytesObject, ob_sval);
    AT(string_length, PyASCIIObject, length);
    AT(string_state, PyASCIIObject, state);
    SHOW(string_ascii_data, sizeof(PyASCIIObject));
    SHOW(string_wide_data, sizeof(PyCompactUnicodeObject));
    PyASCIIObject string = {.state = {.kind = 1}};
    unsigned state;
    memcpy(&state, &string.state, sizeof state);
    SHOW(string_kind_shift, __builtin_ctz(state));

#if MINOR <= 10
    AT(interpreter_threads, PyInterpreterState, tstate_head);
    AT(thread_frame, PyThreadState, frame);
    AT(frame_previous, PyFrameObject, f_back);
    AT(frame_code, PyFrameObject, f_code);
    AT(frame_instruction, PyFrameObject, f_lasti);
    AT(code_name, PyCodeObject, co_name);
#else
    AT(interpreter_threads, PyInterpreterState, threads.head);
    AT(frame_previous, _PyInterpreterFrame, previous);
    AT(code_name, PyCodeObject, co_qualname);
    AT(code_instructions, PyCodeObject, co_code_adaptive);
#endif
#if MINOR == 9
    AT(code_lines, PyCodeObject, co_lnotab);
#else
    AT(code_lines, PyCodeObject, co_linetable);
#endif
#if MINOR == 11 || MINOR == 12
    AT(thread_frame, PyThreadState, cframe);
    AT(cframe_frame, _PyCFrame, current_frame);
    AT(cframe_previous, _PyCFrame, previous);
    AT(frame_code, _PyInterpreterFrame, f_code);
    AT(frame_instruction, _PyInterpreterFrame, prev_instr);
#elif MINOR >= 13
    AT(thread_frame, PyThreadState, current_frame);
    AT(frame_code, _PyInterpreterFrame, f_executable);
    AT(frame_instruction, _PyInterpreterFrame, instr_ptr);
#endif
#if MINOR == 11
    AT(frame_entry, _PyInterpreterFrame, is_entry);
    SHOW(entry_value, (_PyInterpreterFrame){.is_entry = true}.is_entry);
#elif MINOR >= 12
    AT(frame_entry, _PyInterpreterFrame, owner);
#endif
#if MINOR >= 14
    SHOW(entry_value, FRAME_OWNED_BY_INTERPRETER);
#elif MINOR >= 12
    SHOW(entry_value, FRAME_OWNED_BY_CSTACK);
#endif

#ifdef Py_GIL_DISABLED
#if MINOR >= 14
    AT(frame_copy, _PyInterpreterFrame, tlbc_index);
    AT(code_copies, PyCodeObject, co_tlbc);
#endif
#else
#if MINOR <= 11
    AT(runtime_gil, _PyRuntimeState, ceval.gil);
#else
    AT(interpreter_gil, PyInterpreterState, ceval.gil);
#endif
    AT(gil_holder, struct _gil_runtime_state, last_holder);
    AT(gil_locked, struct _gil_runtime_state, locked);
    AT(interpreter_collecting, PyInterpreterState, gc.collecting);
#if PY_MINOR_VERSION < 14
    AT(interpreter_young_count, PyInterpreterState, gc.generations[0].count);
#else
    // The releases of 3.14 differ in their names for the three generations.
    SHOW(interpreter_young_count, offsetof(PyInterpreterState, gc.permanent_generation.count)
        - 3 * sizeof(struct gc_generation));
#endif
#endif
}
