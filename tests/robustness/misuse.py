"""Calls everything that is exported, with plausible arguments of which some are spoiled.

    PYTHONPATH=tests python tests/robustness/misuse.py FIRST_SEED COUNT

A COUNT of "all" gives each export its turn.
"""

import copy
import enum
import functools
import inspect
import itertools
import pickle
import re
import sys
import traceback
import types
import warnings
from concurrent.futures import Future
from fractions import Fraction

import campaign
import numpy as np
import torch
from campaign import accepts, counts, note
from support import HALF, nhwc, profile

import cudnn_fe as fe
import cudnn_fe.compat as cudnn
from cudnn_fe._compile.options import checked_options

WEIGHT = np.ones((16, 3, 3, 16), np.float16).transpose(0, 3, 1, 2)
GEOMETRY = {"padding": [1, 1], "stride": [1, 1], "dilation": [1, 1]}
STAGES = ["validate", "build_operation_graph", "create_execution_plans", "build_plans"]
PROTOCOLS = [repr, copy.copy, copy.deepcopy, pickle.dumps]
SPECIAL_METHODS = ("__init__", "__call__", "__enter__", "__exit__", "__eq__")


def convolve(g, x, w):
    return g.conv_fprop(x, w)


class World:
    """Sound objects of every class, each made when it is first wanted, and at a random stage of its life."""

    def __init__(self, rng, is_compat):
        self.rng, self.is_compat = rng, is_compat

    def staged(self, g):
        for stage in STAGES[: self.rng.choice([0, 0, 0, 0, 1, 2, 3, 4, 4])]:
            getattr(g, stage)()
        return g

    def defined(self):
        """Its engine is precompiled, so it builds in a millisecond."""
        g = fe.Graph(io_data_type=HALF, device=profile(), dynamic_shapes=self.rng.random() < 0.3)
        g.conv_fprop(nhwc(g, (1, 16, 8, 8), name="x"), g.constant(WEIGHT, "w"), **GEOMETRY).set_output(True)
        return g

    @functools.cached_property
    def graph(self):
        return self.staged(self.defined()) if self.rng.random() < 0.9 else fe.Graph(device=profile())

    @functools.cached_property
    def plan(self):
        self.graph = self.defined()
        return self.graph.compile()

    @functools.cached_property
    def pygraph(self):
        kinds = cudnn.data_type.HALF, cudnn.data_type.FLOAT, cudnn.data_type.FLOAT
        g = cudnn.pygraph("g", *kinds, device_property=self.properties)
        x, w = g.tensor([1, 16, 8, 8], [1024, 1, 128, 16], name="x"), g.tensor([16, 16, 3, 3], [144, 1, 48, 16])
        g.conv_fprop(x, w, **GEOMETRY).set_output(True)
        return self.staged(g)

    @functools.cached_property
    def properties(self):
        return cudnn.create_device_properties(profile().to_json())

    def tensor(self):
        own = list(self.pygraph.tensors.values() if self.is_compat else self.graph.tensors)
        return self.rng.choice(own or [fe.Tensor_attributes()])

    def array(self):
        array = np.ones((1, 8, 8, 16), np.float16).transpose(0, 3, 1, 2)
        return self.rng.choice([array, torch.from_numpy(array), WEIGHT])

    def wrapper(self):
        g = cudnn.Graph(device_property=self.properties, io_data_type=torch.half, compute_data_type=torch.float)
        if stage := self.rng.randrange(3):
            x = g.__enter__().tensor([1, 16, 8, 8], [1024, 1, 128, 16], name="x")
            g.conv_fprop(x, g.tensor([16, 16, 3, 3], [144, 1, 48, 16]), **GEOMETRY).set_output(True)
        if stage == 2:
            g.__exit__(None, None, None)
        return g

    def instance(self, kind):
        makers = {
            fe.Graph: lambda: self.graph,
            fe.Plan: lambda: self.plan,
            fe.DeviceProfile: profile,
            fe.Tensor_attributes: self.tensor,
            JITTED: lambda: fe.jit(convolve, device=profile(), varying=self.rng.choice([None, {"x": 0}])),
            cudnn.pygraph: lambda: self.pygraph,
            cudnn.tensor: self.tensor,
            cudnn.Graph: self.wrapper,
            cudnn.Node: lambda: self.pygraph.nodes[0],
            cudnn.custom_reduction_identity: lambda: cudnn.custom_reduction_identity(cudnn.data_type.FLOAT, 0.0),
            cudnn.device_properties: lambda: self.properties,
        }
        instance = makers.get(kind, kind)()
        for name in dir(kind) if hasattr(kind, "_operation") else ():
            if name.startswith("set_") and self.rng.random() < 0.5:
                accepts(getattr(instance, name), self.plausible(name), refusals=(TypeError, ValueError))
        return instance

    def plausible(self, name):
        """What a parameter of this name may take. A wrong guess is one more misuse."""
        rng, library = self.rng, cudnn if self.is_compat else fe
        guesses = {
            "^text|^document|^source": lambda: rng.choice([self.defined(), profile()]).to_json(),
            "^data$": lambda: self.defined().compile().to_bytes(),
            "^pyobj|^handle_$": lambda: rng.choice([self.defined().to_json(), b"{}\n" + self.plan.to_bytes()]),
            "^graph$": lambda: self.graph,
            "^graphs": lambda: [self.graph],
            "^function|^key_fn": lambda: convolve,
            "score_mod|^fn": lambda: lambda g, scores: g.tanh(scores),
            "^device$": profile,
            "^device_prop": lambda: self.properties,
            "^shapes": lambda: {self.tensor(): ([2, 16, 8, 8], None)},
            "^arrays|buffer|_pack|_dict|^samples": lambda: {self.tensor(): self.array() for _ in range(4)},
            "^constants": lambda: {"w": WEIGHT},
            "^array|^arg": self.array,
            "^varying": lambda: {"x": 0},
            "^knobs": dict,
            "^inputs|^outputs|peer_stats": lambda: [self.tensor()],
            "name$|folder": lambda: rng.choice(["x", "h100"]),
            "names$|engines": lambda: ["eng1"],
            "^modes|heur": lambda: [library.heur_mode.A if self.is_compat else fe.HeurMode.A],
            "notes$": lambda: [self.member("note")],
            "data_type|phase|mode$|policy|reordering|scalar_type|distribution": lambda: self.member(name),
            "dim$|shapes": lambda: [1, 16, 8, 8],
            "padding$|dilation|window$|block_size": lambda: [1, 1],
            "stride": lambda: rng.choice([[1, 1], [1024, 1, 128, 16]]),
            "slices": lambda: [slice(0, 1)] * 4,
            "(^|_)(is|use|has|generate)_|mask$|output$|rebuild|replay": lambda: rng.random() < 0.5,
            "index|engine|axis|uid|size|limit|count|alignment|bound|max_|dimension|multiplier": lambda: rng.randrange(
                3
            ),
            "epsilon|momentum|slope|clip|beta|alpha|probability|attn_scale": lambda: 0.5,
            "^handle|^stream|^workspace": lambda: None,
        }
        return next((guess for pattern, guess in guesses.items() if re.search(pattern, name)), self.tensor)()

    def member(self, name):
        kinds = [kind for kind in ENUMS if ("compat" in kind.__module__) == self.is_compat]
        named = [kind for kind in kinds if name.replace("_", "")[-4:] in kind.__name__.lower().replace("_", "")]
        return self.rng.choice(list(self.rng.choice(named or kinds)))

    def spoiled(self, value):
        """The value with one of its parts replaced, or something else altogether."""
        rng = self.rng
        if type(value) is list and value and rng.random() < 0.6:
            at = rng.randrange(len(value))
            return [*value[:at], self.spoiled(value[at]), *value[at + 1 :]]
        if type(value) is dict and value and rng.random() < 0.6:
            key, other = rng.choice(list(value)), self.spoiled(None)
            is_key = rng.random() < 0.4 and accepts(hash, other, refusals=(TypeError, fe.Error))
            return value | ({other: value[key]} if is_key else {key: self.spoiled(value[key])})
        if isinstance(value, (np.ndarray, torch.Tensor)) and rng.random() < 0.3:
            return shrunk(rng.choice([0, 8]))
        if type(value) is int and rng.random() < 0.7:
            return rng.choice(INTEGERS)
        if type(value) is tuple and value and rng.random() < 0.8:
            return self.spoiled(value[0]), *value[1:]
        makers = [
            lambda: None,
            lambda: rng.choice(INTEGERS),
            lambda: rng.choice(ODDITIES)(),
            lambda: rng.choice(ODDITIES)(),
            lambda: [rng.choice(INTEGERS)] * rng.choice([1, 2, 4, 8, 9]),
            lambda: rng.choice(list(rng.choice(ENUMS))),
            lambda: unsound(rng.choice(CLASSES), rng),
            lambda: World(rng, rng.random() < 0.5).tensor(),
        ]
        return rng.choice(makers)()


def shrunk(size):
    array = torch.ones(1 << 22, dtype=torch.half)[-1024:].view(1, 8, 8, 16).permute(0, 3, 1, 2)
    array.untyped_storage().resize_(size)
    return array


def endless():
    cycle = []
    cycle.append(cycle)
    return cycle


INTEGERS = [0, 1, -1, 3, 9, 1 << 16, 2**31 - 1, 2**31, -(2**31) - 1, 2**32, 2**62, 2**63, -(2**63), 2**64, 10**400]
ODDITIES = [
    *(functools.partial(copy.copy, x) for x in (True, 0.5, float("nan"), float("inf"), 1j, "", "x", "\0", "\ud800")),
    *(functools.partial(copy.copy, x) for x in (b"", b"x", (), [], {}, [None], [[]], {None: None}, {1: 1}, {"x": 1})),
    *(functools.partial(copy.copy, x) for x in (..., int, len, Fraction(1, 3), slice(0, 9, 0), (0.5, None, None))),
    *(object, endless, lambda: range(1 << 40), lambda: iter([1, 2]), lambda: lambda *arguments: None),
    *(lambda: np.int64(2), lambda: np.float16(2), lambda: np.str_("x"), lambda: np.array(2), lambda: np.ones((0, 4))),
    *(lambda: np.ones((1,) * 9), lambda: np.array([None]), lambda: np.ones(4)[::-1], lambda: np.ones(4, bool)),
    *(lambda: torch.ones(()), lambda: torch.ones(4, device="meta"), lambda: torch.eye(2).to_sparse()),
    *(lambda: torch.ones(4, requires_grad=True), lambda: torch.half),
]  # fmt: skip


@functools.cache
def derived(kind):
    """A subclass that can be pickled, or the class itself if it is final."""
    name = f"Derived{len(globals())}"
    return globals().setdefault(name, type(name, (kind,), {}) if kind.__flags__ & 1 << 10 else kind)


def unsound(kind, rng):
    """An instance whose __init__ never ran, of the class or of a subclass."""
    if kind is type(fe.cache) or kind is cudnn.Node:  # users are given these, and make none
        return None
    try:
        return kind.__new__(rng.choice([kind, derived(kind)]))
    except (TypeError, fe.Error):
        return None


def exports():
    """(class or None, name, what to call) for every public function, constructor, method and property."""
    modules = (fe, fe.reference, cudnn)
    found = [getattr(module, name) for module in modules for name in module.__all__]
    for module in [x for x in found if isinstance(x, types.ModuleType)]:
        own = [x for name, x in vars(module).items() if name[0] != "_"]
        found += [x for x in own if getattr(x, "__module__", None) == module.__name__]
    found += [type(fe.cache), JITTED]
    for item in dict.fromkeys(found):
        if not isinstance(item, type):
            yield from [(None, item.__name__, item)] if callable(item) else ()
        elif not issubclass(item, (enum.Enum, BaseException)):
            yield item, "", item
            yield from ((item, protocol.__name__, protocol) for protocol in PROTOCOLS)
            for name in dir(item):
                if name[0] != "_" or (name in SPECIAL_METHODS and getattr(item, name) != getattr(object, name, None)):
                    yield item, name, None


JITTED = type(fe.jit(convolve))
TARGETS = list(exports())
CLASSES = [kind for kind, name, _ in TARGETS if not name]
ENUMS = [x for module in (fe, cudnn) for x in map(module.__dict__.get, module.__all__) if isinstance(x, enum.EnumMeta)]
# Accessors are generated, and there are a thousand of them; the rest get more turns.
TURNS = TARGETS + [x for x in TARGETS if not hasattr(x[0], "_operation")] * 3
OPTIONS = list(inspect.signature(checked_options).parameters)


def arguments_for(function, name, world):
    rng, arguments, keywords = world.rng, [], {}
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        parameters = inspect.signature(lambda value=None: None).parameters.values()
    for parameter in parameters:
        label = name if parameter.name == "value" and name.startswith("set_") else parameter.name
        if parameter.kind is parameter.VAR_POSITIONAL:
            ports = getattr(function, "ports", None)
            count = rng.randrange(1, 4) if ports is None else sum(port.required for port in ports) or len(ports)
            arguments += [world.plausible("tensor" if ports else "array") for _ in range(count)]
        elif parameter.kind is parameter.VAR_KEYWORD:
            keywords |= {x: world.plausible(x) for x in rng.sample([*OPTIONS, "dim", "w"], rng.choice([0, 0, 1]))}
        elif parameter.default is parameter.empty and parameter.kind is not parameter.KEYWORD_ONLY:
            arguments.append(world.plausible(label))
        elif parameter.kind is not parameter.POSITIONAL_ONLY and rng.random() < min(0.5, 2 / len(parameters)):
            keywords[parameter.name] = world.plausible(label)
    places = [(arguments, at) for at in range(len(arguments))] + [(keywords, key) for key in keywords]
    for holder, place in rng.sample(places, min(len(places), rng.choice([0, 1, 1, 1, 2]))):
        holder[place] = world.spoiled(holder[place])
    return arguments, keywords


def is_clear(error):
    """Ours, PyTorch's, one of Python's for a bad argument, or the RuntimeError that the peer's `Graph` raises too."""
    origin = traceback.extract_tb(error.__traceback__)[-1].filename
    if (
        "/torch/" in origin
        or "value of Tensor" in str(error)
        or (type(error) is RuntimeError and origin.endswith("wrapper.py"))
    ):
        return True
    return isinstance(error, (fe.Error, TypeError, ValueError, MemoryError)) and bool(str(error))


def shown(value):
    try:
        return f"{value!r:.150}"
    except (fe.Error, RuntimeError):  # PyTorch's, for a shrunk storage
        return f"an unprintable {type(value).__name__}"


def state(instance):
    core = getattr(instance, "_core", instance)
    return core.to_json() if isinstance(core, fe.Graph) else None


def carry_on(instance):
    """Whatever was accepted, the later stages, which take no arguments, can fail only with our own errors."""
    if isinstance(instance, Future):
        accepts(instance.result)
    elif isinstance(instance, (fe.Graph, cudnn.pygraph)):
        accepts(repr, instance)
        for stage in ("key", "validate", "build_operation_graph", "create_execution_plans"):
            accepts(getattr(instance, stage))
        if isinstance(instance, fe.Graph):
            instance.to_dot()
            if accepts(pickle.dumps, instance) and accepts(instance.validate):
                assert copy.deepcopy(instance).strictly_equals(instance)


def case(seed, rng):
    kind, name, function = TURNS[seed % len(TURNS)]
    world = World(rng, is_compat="compat" in (kind or function).__module__)
    title, instance, is_sound = f"{getattr(kind, '__name__', '')}.{name}", None, rng.random() < 0.88
    note(f"making the arguments of {title}")
    if kind is None or not name:
        function = derived(kind) if kind and not is_sound else function
        arguments, keywords = arguments_for(function, name, world)
    else:
        instance = world.instance(kind) if is_sound else unsound(kind, rng)
        if instance is None:
            return
        if function is not None:
            arguments, keywords = [instance], {}
        elif callable(getattr(kind, name, None)):
            function = getattr(instance, name)
            arguments, keywords = arguments_for(function, name, world)
        elif rng.random() < 0.5 or not hasattr(kind, "_operation"):
            function, arguments, keywords = getattr, [instance, name], {}
        else:
            function, arguments, keywords = setattr, [instance, name, world.spoiled(None)], {}
    listed = [*map(shown, arguments), *(f"{key}={shown(value)}" for key, value in keywords.items())]
    note(f"{'uninitialised ' * (not is_sound)}{title}({', '.join(listed)})")
    before, result = state(instance) if is_sound else None, None
    try:
        result = function(*arguments, **keywords)
    except Exception as error:
        if not is_clear(error) and not (name == "dumps" and isinstance(error, pickle.PicklingError)):
            raise
        counts["refused"] += 1
        if before is not None and name != "__init__":
            assert world.is_compat or state(instance) == before, "the refused call changed the graph"
            assert state(instance).count('"operation"') == before.count('"operation"'), "the refused call added a node"
            if '"operation"' in before:
                instance.validate()
    else:
        counts["accepted"] += 1
    finally:
        fe.cache.configure(max_plans=256, disk=False, never_build=False)
    for item in itertools.chain([instance, result], map(vars(world).get, ("graph", "pygraph"))):
        for part in item if type(item) is list else [item]:
            carry_on(part)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    campaign.main(case, int(sys.argv[1]), len(TURNS) if sys.argv[2] == "all" else int(sys.argv[2]))
