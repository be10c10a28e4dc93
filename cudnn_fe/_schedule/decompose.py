"""Operations as the few kinds that our kernels are made of, such as pointwise operations and reductions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from math import inf, prod

from cudnn_fe._backend.enums import ResampleMode
from cudnn_fe._schedule import indexing
from cudnn_fe._schedule.operations import Emitter, Named, Op
from cudnn_fe._schedule.views import View, coordinate, fresh, number

_POOLS = {
    ResampleMode.MAXPOOL: "MAX",
    ResampleMode.AVGPOOL_INCLUDE_PADDING: "AVG",
    ResampleMode.AVGPOOL_EXCLUDE_PADDING: "AVG",
}
_NEUTRAL = {"MAX": -inf, "MIN": inf, "MUL": 1.0, "MUL_NO_ZEROS": 1.0}  # of the reductions for which that is not 0


def decomposed(op: Op) -> list[Op]:
    """What nobody reads is dropped later."""
    e, ports = Emitter(op), dict(op.inputs + op.outputs)
    for port, value in DECOMPOSITIONS[op.tag](e, ports).items():
        if port in ports:
            e.pointwise("IDENTITY", value, out=ports[port])
    return e.ops


def has_meaning(op: Op) -> bool:
    """Pooling over a fractional window has none of ours, and a batch norm over several GPUs is cuDNN's alone."""
    if op.tag == "RESAMPLE" and op.options["resampling_mode"] in _POOLS:
        geometry = (x for name in ("window", "stride", "pre_padding", "post_padding") for x in op.options[name])
        return all(isinstance(x, int) for x in geometry)
    return op.tag in DECOMPOSITIONS and [port for port, _ in op.inputs].count("peer_stats") < 2


def _pointwise(e: Emitter, ports: Named) -> Named:
    e.ops.append(e.origin)
    return {}


def _concatenate(e: Emitter, ports: Named) -> Named:
    op = e.origin
    e.concatenate(op.operands, op.result, **op.options)
    return {}


def _reduction(e: Emitter, ports: Named) -> Named:
    x, y = ports["x"], ports["y"]
    if "group_offset" in ports:
        return _reduce_groups(e, x, ports["group_offset"], y)
    if len(y.dim) == 4 and 1 < y.dim[1] < x.dim[1]:  # groups of heads
        x, y = x.split(1, y.dim[1]), y.split(1, y.dim[1])
    e.reduce_into(e.origin.options["mode"].name, x, y)
    e.ops[-1].options["compute_data_type"] = e.origin.options["compute_data_type"]
    return {}


def rows_of_groups(e: Emitter, starts: View, groups: int, rows: int) -> View:
    """A mask of (groups, rows, 1). Each group ends at the next start, or else with the rows."""
    bounds = starts
    if starts.dim[0] == groups:
        end = number(rows, starts.data_type).spread((1, 1, 1))
        bounds = e.concatenate([starts, end], fresh(starts.data_type, (groups + 1, 1, 1), (2, 1, 0)), 0)
    row, starts, stops = coordinate((1, rows, 1), 1), starts.sliced(0, 0, groups), bounds.sliced(0, 1, groups + 1)
    return e.pointwise("LOGICAL_AND", e.pointwise("CMP_GE", row, starts), e.pointwise("CMP_LT", row, stops))


def _reduce_groups(e: Emitter, x: View, starts: View, y: View) -> Named:
    """Each group reduces all rows, with those of the others masked."""
    mode, groups = e.origin.options["mode"].name, y.dim[0]
    is_inside = rows_of_groups(e, starts, groups, x.dim[1])
    terms = fresh(e.real, (groups, *x.dim[1:]), (2, 1, 0))
    e.pointwise("BINARY_SELECT", x, _NEUTRAL.get(mode, 0.0), is_inside, out=terms)
    if mode != "AVG":
        e.reduce_into(mode, terms, y)
        return {}
    axes = [axis for axis in (1, 2) if y.dim[axis] == 1]
    count = e.pointwise("MUL", e.reduce("ADD", is_inside, axes), x.dim[2] // y.dim[2])
    return {"y": e.pointwise("DIV", e.reduce("ADD", terms, axes), count)}


def _rope(e: Emitter, ports: Named) -> Named:
    (x, freqs), y, options = e.origin.operands, e.origin.result, e.origin.options
    (length, size), scale = x.dim[2:], options.get("output_scale", 1.0)
    half = options.get("rope_dim", size) // 2
    kept = size - 2 * half
    angles = freqs.shaped((length, half), (freqs.stride[0], freqs.stride[3]))
    cosine = e.pointwise("MUL", e.pointwise("COS", angles), scale)
    sine = e.pointwise("MUL", e.pointwise("SIN", angles), scale if e.origin.tag == "ROPE" else -scale)
    low, high = x.sliced(3, kept, kept + half), x.sliced(3, kept + half, size)
    pieces = [e.pointwise("MUL", x.sliced(3, 0, kept), scale)] if kept else []
    for mode, own, other in (("SUB", low, high), ("ADD", high, low)):
        pieces.append(e.pointwise(mode, e.pointwise("MUL", own, cosine), e.pointwise("MUL", other, sine)))
    e.concatenate(pieces, y, 3)
    return {}


def _resample(e: Emitter, ports: Named) -> Named:
    x, options = ports["x"], e.origin.options
    is_padded = any(options["pre_padding"] + options["post_padding"])
    if options["resampling_mode"] in _POOLS and options["window"] == x.dim[2:] and not is_padded and len(ports) == 2:
        e.reduce_into(_POOLS[options["resampling_mode"]], x, ports["y"])
        return {}
    if x.memory.by_value:
        x = e.copy(x, fresh(x.data_type, x.dim, x.order))
    for output in e.origin.outputs:
        e.add("RESAMPLE", [("x", x)], [output], **options)
    return {}


def _softmax(e: Emitter, ports: Named) -> Named:
    """A row that is all -inf gives zeros."""
    p, sink = ports["p"], ports.get("sink")
    last = [len(p.dim) - 1]
    top = e.reduce("MAX", p, last)
    if sink:
        top = e.pointwise("MAX", top, sink)
    powers = e.pointwise("EXP", e.pointwise("SUB", p, top))
    total = e.reduce("ADD", powers, last)
    if sink:
        total = e.pointwise("ADD", total, e.pointwise("EXP", e.pointwise("SUB", sink, top)))
    has_weight = e.pointwise("CMP_NEQ", top, -inf)
    weights = e.pointwise("MUL", powers, e.pointwise("RECIPROCAL", total))
    e.pointwise("BINARY_SELECT", weights, 0.0, has_weight, out=ports["s"])
    total = e.pointwise("BINARY_SELECT", total, 0.0, has_weight)
    return {"stats": e.pointwise("ADD", e.pointwise("LOG", total), top), "max": top, "sum_exp": total}


def _normalised_axes(op: Op, ports: Named) -> Iterable[int]:
    rank = len(ports["x"].dim)
    if op.tag in ("BATCHNORM", "INSTANCENORM"):
        return [0] * (op.tag == "BATCHNORM") + list(range(2, rank))
    if rank == 3 and (op.tag == "ADALAYERNORM" or "scale" not in ports):
        return [2]
    if "scale" not in ports:
        return range(1, rank)
    scale = ports["scale"].at_rank(rank)
    return [axis for axis in range(op.tag == "ADALAYERNORM", rank) if scale.dim[axis] > 1]


def _norm(e: Emitter, ports: Named) -> Named:
    x, axes, results = ports["x"], _normalised_axes(e.origin, ports), {}
    if e.origin.tag != "RMSNORM":
        results["mean"] = e.reduce("AVG", x, axes)
        x = e.pointwise("SUB", x, results["mean"])
    variance = e.reduce("AVG", e.pointwise("MUL", x, x), axes)
    results["inv_variance"] = e.pointwise("RSQRT", e.pointwise("ADD", variance, ports["epsilon"]))
    _scale(e, e.pointwise("MUL", x, results["inv_variance"]), ports)
    if "momentum" in ports:
        count = prod(x.dim) // x.dim[1]
        unbiased = e.pointwise("MUL", variance, count / max(count - 1, 1))
        kept = e.pointwise("SUB", 1.0, ports["momentum"])
        for name, value in (("running_mean", results["mean"]), ("running_var", unbiased)):
            old, new = e.pointwise("MUL", ports[f"prev_{name}"], kept), e.pointwise("MUL", value, ports["momentum"])
            results[f"next_{name}"] = e.pointwise("ADD", old, new)
    return results


def _batchnorm_inference(e: Emitter, ports: Named) -> Named:
    centred = e.pointwise("SUB", ports["x"], ports["mean"])
    _scale(e, centred, ports | {"scale": e.pointwise("MUL", ports["inv_variance"], ports["scale"])})
    return {}


def _scale(e: Emitter, x: View, ports: Named) -> None:
    if "scale" in ports:
        x = e.pointwise("MUL", x, ports["scale"])
    if "bias" in ports:
        e.pointwise("ADD", x, ports["bias"], out=ports["y"])
    else:
        e.pointwise("IDENTITY", x, out=ports["y"])


def _norm_backward(e: Emitter, ports: Named) -> Named:
    """The shapes of the statistics and of the scale say which norm it is."""
    x, dy, inv_variance = ports["x"], ports["dy"], ports["inv_variance"]
    axes = [axis for axis, size in enumerate(inv_variance.dim) if size == 1]
    normal = e.pointwise("MUL", e.pointwise("SUB", x, ports["mean"]) if "mean" in ports else x, inv_variance)
    scaled = e.pointwise("MUL", dy, ports["scale"])
    projection = e.reduce("AVG", e.pointwise("MUL", scaled, normal), axes)
    dx = e.pointwise("SUB", scaled, e.pointwise("MUL", normal, projection))
    if "mean" in ports:
        dx = e.pointwise("SUB", dx, e.reduce("AVG", scaled, axes))
    e.pointwise("MUL", dx, inv_variance, out=ports["dx"])
    e.reduce_into("ADD", e.pointwise("MUL", dy, normal), ports["dscale"])
    if "dbias" in ports:
        e.reduce_into("ADD", dy, ports["dbias"])
    return {}


def _genstats(e: Emitter, ports: Named) -> Named:
    x = ports["x"]
    e.reduce_into("ADD", x, ports["sum"])
    e.reduce_into("ADD", e.pointwise("MUL", x, x), ports["sq_sum"])
    return {}


_NORMS = ("LAYERNORM", "ADALAYERNORM", "INSTANCENORM", "RMSNORM", "BATCHNORM")
DECOMPOSITIONS: dict[str, Callable[[Emitter, Named], Named]] = {
    "POINTWISE": _pointwise,
    "CONCATENATE": _concatenate,
    "REDUCTION": _reduction,
    "RESAMPLE": _resample,
    "ROPE": _rope,
    "ROPE_BACKWARD": _rope,
    "GATHER": indexing.gather,
    "EMBEDDING": indexing.embedding,
    "SCATTER": indexing.scatter,
    "INDEX_COPY": indexing.index_copy,
    "ARANGE": indexing.arange,
    "PAD": indexing.pad,
    "ARGMAX": indexing.argmax,
    "CUMSUM": indexing.cumsum,
    "SOFTMAX": _softmax,
    "GENSTATS": _genstats,
    "BATCHNORM_INFERENCE": _batchnorm_inference,
    **dict.fromkeys(_NORMS, _norm),
    **{f"{norm}_BACKWARD": _norm_backward for norm in _NORMS},
}
