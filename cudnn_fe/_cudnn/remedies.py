"""Advice for graphs that cuDNN has no engine for, from the rules of its fusions."""

from __future__ import annotations

from cudnn_fe._backend.errors import BackendError
from cudnn_fe._backend.library import cudnn_cuda_major, locate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from cudnn_fe._graph.node import Node


def remedies(nodes: list[Node]) -> str:
    return "".join(f"\nRemedy: {advice}" for advice in (*_of_the_graph(nodes), *_of_the_machine()))


def _of_the_graph(nodes: list[Node]) -> Iterator[str]:
    tags = [node.operation.tag for node in nodes]
    if any(node.context.is_expansion for node in nodes):
        return
    cores = [node for node, tag in zip(nodes, tags, strict=True) if tag == "MATMUL" or tag.startswith("CONV_")]
    if len(cores) > 1:
        yield f"one fusion holds one matmul or convolution; put {cores[0]!r} and {cores[1]!r} in separate graphs."
    for node in cores:
        if node.operation.tag == "MATMUL" and (a := node.port("A")) is not None and len(a.dim) != 3:
            yield f"{node!r} has rank {len(a.dim)}; give its tensors exactly one batch axis, which may have size 1."
    if "MATMUL" not in tags and not any("NORM" in tag for tag in tags):
        tensors = (x for node in nodes for port in node.operation.inputs for x in node.tensors(port))
        for tensor in tensors:
            if len(tensor.dim) > 3 and tensor.dim[1] > 1 and tensor.stride[1] != 1:
                yield f"store tensors of rank 4 or 5 channels-last, with stride 1 on axis 1, unlike {tensor!r}."
                break
    if tags == ["REDUCTION"]:
        yield "alone, a reduction runs at rank 4, channels-last, into FLOAT, for ADD, MIN, MAX and AMAX."


def _of_the_machine() -> Iterator[str]:
    try:
        locate("driver")
    except BackendError:
        yield (
            "most fusions need NVIDIA's driver library, libcuda.so.1, even without a GPU; it was not found. "
            "In a clone, `python tools/fetch_driver.py FOLDER` fetches it; put that folder on LD_LIBRARY_PATH."
        )
    if locate(nvrtc := f"libnvrtc.so.{cudnn_cuda_major()}") is None:
        yield f"most fusions need {nvrtc}, which was not found; run `python -m cudnn_fe info`."
