"""Prints the public surface of whichever library `import cudnn` gives, as JSON. It uses introspection only."""

import inspect
import json
import re
import sys

NOT_API = {"is_windows", "load_cudnn", "module_name", "symbol_name", "symbols_to_import", "Any"}  # its loader's


def default_text(value):
    if hasattr(value, "name") and hasattr(value, "value"):
        return value.name
    return "[]" if value == () else repr(value)


def forms(function):
    """For each overload, [name, default or None] for each argument. Compiled ones are in the docstring."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        found = []
        for line in re.findall(r"^(?:\d\. )?\w+\((.*)\) -> ", function.__doc__ or "", re.MULTILINE):
            while line != (line := re.sub(r"(?<=[\w\[])\[[^\[\]]*\]", "", line)):
                pass
            arguments = re.findall(r"(\w+): [^=,]*(?:= (?:<\w+\.(\w+): \d+>|([^,]+)))?", line)
            found.append([[name, member or text or None] for name, member, text in arguments])
        return [[x for x in form if x[0] != "self"] for form in found if form != [["args", None], ["kwargs", None]]]
    named = [x for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD) and x.name != "self"]
    return [[[x.name, None if x.default is x.empty else default_text(x.default)] for x in named]]


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_") or name in ("__init__", "__call__")]


def surface(cudnn):
    found = {}
    things = {name: getattr(cudnn, name) for name in public(cudnn) if name not in NOT_API}
    things |= {f"_compiled_module.{x}": getattr(cudnn._compiled_module, x) for x in public(cudnn._compiled_module)}
    for name, thing in things.items():
        if inspect.ismodule(thing):
            if "cudnn" in thing.__name__:
                found[name] = None
        elif hasattr(thing, "__members__"):
            found |= {f"{name}.{member}": value.value for member, value in thing.__members__.items()}
        elif inspect.isclass(thing) and not issubclass(thing, Exception):
            members = {member: getattr(thing, member) for member in public(thing)}
            found |= {f"{name}.{member}": forms(x) if callable(x) else None for member, x in members.items()}
        else:
            found[name] = forms(thing) if inspect.isroutine(thing) else None
    return found


if __name__ == "__main__":
    import cudnn

    json.dump({"version": cudnn.__version__, "surface": surface(cudnn)}, sys.stdout)
