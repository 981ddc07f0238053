"""The CUDA engine and its model, held against the real CuPy wheel. None of this needs a GPU."""

import ast
import functools
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

from einwire.tensor import dtypes
from einwire_server.backends import cublas_codes as codes
from einwire_server.plan.steps import Op, Step, View
from servers import CUDA_MODEL

cupy = pytest.importorskip("cupy", reason="needs the cuda extra")
if CUDA_MODEL in Path(cupy.__file__).parents:
    pytest.skip("the model stands in for the wheel", allow_module_level=True)

from cupy.cuda import cublas, nvrtc, runtime  # noqa: E402

from einwire_server.backends import cuda  # noqa: E402

without_gpu = pytest.mark.skipif(cupy.cuda.is_available(), reason="passes made-up addresses")


def test_constants():
    assert (codes.OP_N, codes.OP_T) == (cublas.CUBLAS_OP_N, cublas.CUBLAS_OP_T)
    assert codes.ALGORITHM_DEFAULT == cublas.CUBLAS_GEMM_DEFAULT
    assert codes.COMPUTE_32F == cublas.CUBLAS_COMPUTE_32F
    assert codes.COMPUTE_64F == cublas.CUBLAS_COMPUTE_64F
    names = ["R_32F", "R_64F", "R_16F", "C_32F", "C_64F", "R_16BF"]
    types = ["float32", "float64", "float16", "complex64", "complex128", "bfloat16"]
    expected = {
        np.dtype(t): getattr(runtime, f"CUDA_{n}") for t, n in zip(types, names, strict=True)
    }
    assert expected == codes.TYPE_CODES


def headers(library):
    from cuda.pathfinder import find_nvidia_header_directory

    return Path(find_nvidia_header_directory(library))


def test_the_math_mode_that_cupy_does_not_name():
    header = (headers("cublas") / "cublas_api.h").read_text()
    value = codes.MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
    assert f"CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = {value}," in header


@without_gpu
@pytest.mark.parametrize("row", codes.ROWS, ids=lambda row: f"{row.inputs}-{row.output}")
def test_the_real_binding_takes_the_gemm_arguments(row):
    """The binding converts every argument before it finds that there is no driver."""
    a = View(0, row.inputs, 0, (2, 3, 4), (1 << 40, 4, 1))
    b = View(1, row.inputs, 0, (2, 4, 5), (0, 1, 4))
    c = View(2, row.output, 0, (2, 3, 5), (15, 5, 1))
    with pytest.raises(runtime.CUDARuntimeError, match="InsufficientDriver|NoDevice"):
        cuda._gemm(0, Step(Op.GEMM, (a, b), c), [1 << 45, 2 << 45, 3 << 45])


def modelled_calls():
    """Yield the dotted name and definition of each function and method of the model."""
    for path in sorted(CUDA_MODEL.rglob("*.py")):
        module = path.relative_to(CUDA_MODEL).with_suffix("").parts[1:]
        module = module[:-1] if module[-1] == "__init__" else module
        for node in ast.parse(path.read_text()).body:
            for member in node.body if isinstance(node, ast.ClassDef) else [node]:
                if isinstance(member, ast.FunctionDef):
                    yield (*module, *dict.fromkeys([node.name, member.name])), member.args


def real_parameters(name):
    owner = functools.reduce(getattr, name[:-1], cupy)
    real = owner if name[-1] == "__init__" else getattr(owner, name[-1])
    if match := re.match(r"\s*[\w.]+\((.*?)\)( ->.*)?$", real.__doc__ or "", re.M):
        parameters = [
            part.split("=")[0].split(":")[0].split()[-1] for part in match[1].split(",") if part
        ]
    else:
        parameters = list(inspect.signature(real.__init__ if real is owner else real).parameters)
    return [parameter for parameter in parameters if parameter not in ("self", "/")]


def test_the_model_has_the_real_signatures():
    engine = "".join(path.read_text() for path in Path(cuda.__file__).parent.glob("cuda*.py"))
    checked = 0
    for name, arguments in modelled_calls():
        called = name[-2] if name[-1] == "__init__" else name[-1]
        if f".{called}(" in engine:
            real = real_parameters(name)
            positional = [a.arg for a in arguments.posonlyargs + arguments.args if a.arg != "self"]
            assert real[: len(positional)] == positional, name
            assert {argument.arg for argument in arguments.kwonlyargs} <= set(real), name
            checked += 1
    assert checked >= 20


def test_cupy_can_compile_every_conversion_and_product():
    """CuPy's kernels convert by C++ assignment, so a missing overload fails only when compiled."""
    names = {dtype: cupy._core._scalar.get_typename(dtype, set()) for dtype in dtypes.ALL}
    includes = ["carray", "complex", "float16", "bfloat16"]
    lines = [f'#include "cupy/{name}.cuh"' for name in includes]
    for source, x in names.items():
        for target, y in names.items():
            if source.kind != "c" or target.kind == "c":
                lines.append(f"__global__ void to_{target}({x}* x, {y}* y) {{ *y = *x; }}")
        if source == dtypes.accumulator(source):
            lines.append(f"__global__ void dot({x}* x) {{ *x = *x + static_cast<{x}>(*x * *x); }}")
    own = Path(cupy._core.__file__).with_name("include")
    folders = [
        own,
        own / "cupy/_cccl/libcudacxx",
        own / "cupy/_cccl/thrust",
        own / "cupy/_cccl/cub",
        headers("cudart"),
    ]
    program = nvrtc.createProgram("\n".join(lines), "conversions.cu", [], [])
    try:
        nvrtc.compileProgram(program, ["-arch=sm_90", "--std=c++17", *(f"-I{f}" for f in folders)])
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    assert nvrtc.getCUBIN(program)
