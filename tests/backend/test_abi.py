"""include/ against NVIDIA's headers and DLPack's: every value, layout and signature, as static assertions."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

INCLUDE = ROOT / "include"
# Two types are passed alike if they have one size and are both integers or enums, or both pointers to such.
PRELUDE = """
#include <cstddef>
#include <type_traits>
template <class A, class B> constexpr bool alike() {
    if constexpr (std::is_void_v<A> || std::is_void_v<B>) return std::is_void_v<A> && std::is_void_v<B>;
    else if constexpr (std::is_pointer_v<A> && std::is_pointer_v<B>) {
        using Ours = std::remove_cv_t<std::remove_pointer_t<A>>;
        if constexpr (std::is_void_v<Ours> || std::is_function_v<Ours>) return true;
        else return alike<Ours, std::remove_cv_t<std::remove_pointer_t<B>>>();
    } else return sizeof(A) == sizeof(B) && std::is_pointer_v<A> == std::is_pointer_v<B>
        && std::is_floating_point_v<A> == std::is_floating_point_v<B> && std::is_class_v<A> <= !std::is_scalar_v<B>;
}
template <class R, class... A, class S, class... B> constexpr bool same_call(R (*)(A...), S (*)(B...)) {
    if constexpr (sizeof...(A) != sizeof...(B)) return false;
    else return alike<R, S>() && (alike<A, B>() && ...);
}
#define SIGNATURE(result, name, parameters) \\
    static_assert(same_call((result(*) parameters) nullptr, (decltype(&name)) nullptr), #name);
"""
RENAMED = {"ERROR": "CUDA_", "SUCCESS": "CUDA_"}  # the driver's other constants begin with CU_


def folder_of(pattern, unavailable):
    found = [path.parent for root in sys.path for path in Path(root or ".").glob(pattern)]
    return found[0] if found else unavailable(f"no installed package has {pattern}")


def assertions(text, their_constant):
    lines = []
    for name, since, alias in re.findall(r"^ +(\w+) = \d+, *(?:/\* (?:since (\d+)|(\w+)) \*/)?", text, re.MULTILINE):
        equal = f'static_assert((long long){name} == (long long){alias or their_constant(name)}, "{name}");'
        lines.append(f"#if CUDNN_VERSION >= {since or 0}\n{equal}\n#endif")
    for theirs, body, ours in re.findall(r"typedef struct \{ /\* (\w+) \*/(.*?)\} (\w+);", text, re.DOTALL):
        lines.append(f'static_assert(sizeof({ours}) == sizeof({theirs}), "{ours}");')
        pointers = re.findall(r"\(\*(\w+)\)", body)
        for field in pointers + re.findall(r"(\w+)(?:\[\d+\])?[,;]", re.sub(r"\(\*\w+\)\(.*\)", "", body)):
            lines.append(f'static_assert(offsetof({ours}, {field}) == offsetof({theirs}, {field}), "{field}");')
            lines.append(f'static_assert(sizeof({ours}::{field}) == sizeof({theirs}::{field}), "{field}");')
        lines += [f"static_assert(same_call({ours}{{}}.{name}, {theirs}{{}}.{name}));" for name in pointers]
    for result, name, parameters, since in re.findall(r"F\((\w+), (\w+), (\(.*\))\) /\* since (\d+)", text):
        lines.append(f"#if CUDNN_VERSION < {since}\n{result} {name}{parameters};\n#endif")
    return "\n".join(lines + [f"{table}(SIGNATURE)" for table in re.findall(r"#define (\w+_FUNCTIONS)", text)])


@pytest.fixture
def compile_against(unavailable):
    patterns = ["cudnn/include/cudnn.h", "cuda_runtime/include/cuda.h", "cuda_nvcc/include/crt"]
    patterns.append("cuda_nvrtc/include/nvrtc.h")
    folders = [folder_of(f"nvidia/{pattern}", unavailable) for pattern in patterns]
    folders.append(folder_of("tvm_ffi/**/include/dlpack/dlpack.h", unavailable))

    def errors(theirs, text, their_constant):
        source = f"#include <{theirs}>\n{PRELUDE}{text}\n{assertions(text, their_constant)}"
        command = ["c++", "-std=c++17", "-w", "-fsyntax-only", *(f"-I{x}" for x in [INCLUDE, *folders]), "-xc++", "-"]
        return subprocess.run(command, input=source, capture_output=True, text=True).stderr

    return errors


HEADERS = {
    "cudnn_abi.h": ("cudnn.h", lambda name: f"CUDNN_{name}"),
    "cuda_abi.h": ("cuda.h", lambda name: RENAMED.get(name.split("_")[0], "CU_") + name),
    "nvrtc_abi.h": ("nvrtc.h", lambda name: f"NVRTC_{name}"),
    "dlpack_abi.h": ("dlpack.h", None),
}


@pytest.mark.releases(since=91900)  # older headers lack some of the constants
@pytest.mark.parametrize("ours", HEADERS)
def test_our_declarations_are_theirs(compile_against, ours):
    theirs, their_constant = HEADERS[ours]
    assert compile_against(theirs, (INCLUDE / ours).read_text(), their_constant) == ""


@pytest.mark.parametrize(
    ("ours", "right", "wrong"),
    [
        ("cudnn_abi.h", "ATTR_TENSOR_STRIDES = 903", "ATTR_TENSOR_STRIDES = 904"),
        ("cudnn_abi.h", "int64_t, int64_t *, void *", "int64_t, int *, void *"),
        ("cuda_abi.h", "cuGraphLaunch, (void *, void *)", "cuGraphLaunch, (void *)"),
        ("cuda_abi.h", "void *kern, *ctx;", "void *ctx, *kern;"),
        ("dlpack_abi.h", "uint8_t code, bits;", "uint8_t bits, code;"),
    ],
)
def test_a_mistake_is_caught(compile_against, ours, right, wrong):
    theirs, their_constant = HEADERS[ours]
    text = (INCLUDE / ours).read_text().replace(right, wrong)
    assert "static assertion failed" in compile_against(theirs, text, their_constant)
