"""Compiles the kernels, and writes their machine code to standard output.

A process of its own holds no lock of the server's, and takes Numba's memory with it when it ends.
"""

import base64
import json
import os
import platform
import sys
import threading


def main() -> None:
    """Compile, unless the server goes away first."""
    os.nice(10)
    threading.Thread(target=lambda: os._exit(len(os.read(0, 1)) + 1), daemon=True).start()
    import numba
    from llvmlite import binding

    from . import kernels, loading

    machine = loading.target_machine()
    has_float16 = platform.machine() != "x86_64" or binding.get_host_cpu_features().get("f16c")
    compiled = {}
    for name, kernel in kernels.every_kernel(loading.vector_bytes(), has_float16=bool(has_float16)):
        function = numba.njit((numba.int64,) * 5, **kernels.OPTIONS)(kernel)
        (overload,) = function.overloads.values()
        module = binding.parse_assembly(overload.library.get_llvm_str())
        # A symbol that the server lacks would end it there and then.
        needed = {each.name for each in module.functions if each.is_declaration}
        if needed := {name for name in needed if not name.startswith("llvm.")}:
            sys.exit(f"the kernel '{name}' calls {min(needed)}")
        code = base64.b64encode(machine.emit_object(module)).decode()
        compiled[name] = (overload.fndesc.mangled_name, code)
    json.dump(compiled, sys.stdout)


if __name__ == "__main__":
    main()
