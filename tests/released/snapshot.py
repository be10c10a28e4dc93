"""Records what the installed release offers and what it pickles, in tests/samples.

Run it once for each release, from outside the checkout: python tests/released/snapshot.py
"""

import enum
import inspect
import json
import pickle
from pathlib import Path

import numpy as np

import cudnn_fe as fe
from cudnn_fe import compat, reference

SAMPLES = Path(__file__).resolve().parents[1] / "samples"
SPECIAL_METHODS = {"__call__", "__enter__", "__exit__", "__index__", "__int__"}


def parameters(function):
    """Each as text, such as "x" or "name=''", with the marks "/" and "*" between them."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        return None
    texts, previous = [], None
    for x in signature.parameters.values():
        if previous is x.POSITIONAL_ONLY and x.kind is not previous:
            texts.append("/")
        if x.kind is x.KEYWORD_ONLY and previous not in (x.KEYWORD_ONLY, x.VAR_POSITIONAL):
            texts.append("*")
        texts.append(str(x.replace(annotation=x.empty)))
        previous = x.kind
    return texts + ["/"] * (previous is inspect.Parameter.POSITIONAL_ONLY)


def exported():
    for module in (fe, reference, compat):
        yield from ((f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__)
    for module in (compat.datatypes, compat.wrapper):  # clients call the private names of the first
        for name, thing in vars(module).items():
            if getattr(thing, "__module__", None) == module.__name__:
                yield f"{module.__name__}.{name}", thing


def returned():
    """The classes that have no public name."""
    yield "type(cache)", type(fe.cache)
    yield "type(cache.stats())", type(fe.cache.stats())
    yield "type(jit(f))", type(fe.jit(product))


def members(kind):
    """Without those that come from Python itself, which differ between its versions."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("cudnn_fe")]
    names = {name for base in own for name in vars(base) if name[0] != "_" or name in SPECIAL_METHODS}
    return {name: getattr(kind, name) for name in sorted(names)}


def surface():
    """For each public name its parameters, an enum member's value, or None."""
    found = {}
    for name, thing in (*exported(), *returned()):
        is_made_by_us = isinstance(thing, enum.EnumMeta) or name.startswith("type(") or thing is fe.Plan
        found[name] = parameters(thing) if callable(thing) and not is_made_by_us else None
        for member, value in members(thing).items() if inspect.isclass(thing) else ():
            if not isinstance(value, enum.Enum):
                found[f"{name}.{member}"] = parameters(value) if callable(value) else None
        if isinstance(thing, enum.EnumMeta):
            found |= {f"{name}.{member}": value.value for member, value in thing.__members__.items()}
        if inspect.isclass(thing) and issubclass(thing, Exception):
            found |= {f"{name} is a {base.__name__}": None for base in thing.__mro__[1:-3]}
    return found


def product(g, x, w):
    return g.matmul(x, w)


def graph():
    g = fe.Graph("sample", fe.DataType.HALF, device=fe.DeviceProfile.named("h100"))
    weight = (np.arange(2304, dtype=np.float16) / 2304).reshape(16, 3, 3, 16).transpose(0, 3, 1, 2)
    g.conv_fprop(g.tensor([1, 16, 8, 8], [1024, 1, 128, 16], name="x"), g.constant(weight, "w")).set_output(True)
    return g


def pickles():
    """A pickle names the module of each class and function, which must still lead to it."""
    profile, error = fe.DeviceProfile.named("h100"), fe.NotSupportedError("no engine")
    error.status = 3000
    objects = {
        "graph": graph(),
        "plan": graph().compile(),
        "profile": profile,
        "jit": fe.jit(product, varying={"x": 1}, device=profile),
        "decorator": fe.jit(varying={"x": 1}, device=profile),
        "stats": type(fe.cache.stats())(1, 2, 3, 4, 5),
        "error": error,
        "policy": fe.BuildPlanPolicy.ALL,
        "loader": fe.Plan.from_bytes,
        "properties": compat.create_device_properties(profile.to_json()),
        "knob": compat.knob(compat.knob_type.TILE_SIZE, 8, 1, 2),
    }
    objects |= {name: thing for name, thing in exported() if inspect.isclass(thing) or inspect.isroutine(thing)}
    return {name: pickle.dumps(thing, 4) for name, thing in objects.items()}


def main():
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in sorted(surface().items())]
    (SAMPLES / f"api-{fe.__version__}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    (SAMPLES / f"pickles-{fe.__version__}.pickle").write_bytes(pickle.dumps(pickles(), 4))


if __name__ == "__main__":
    import snapshot  # so that pickles name `product` in this module, and not in __main__

    snapshot.main()
