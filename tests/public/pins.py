"""Compares what there is with what is pinned. An addition is no breach; a removal or a change is."""

import inspect
from types import UnionType

# As a key of a shape, it stands for keys that are data, such as the names of instructions.
ANY_KEY = object()


def json_breaches(value, shape, where="$"):
    """A shape is a type, a literal, a dictionary of shapes, or a list of the shapes that its items have.

    An empty list or mapping is a breach, since it would show none of the keys below it.
    """
    if isinstance(shape, type | UnionType):
        return [] if isinstance(value, shape) else [f"{where} is {value!r}, which is no {shape}"]
    if not isinstance(shape, dict | list):
        return [] if value == shape else [f"{where} is {value!r}, not {shape!r}"]
    if not isinstance(value, type(shape)) or not value:
        return [f"{where} is {value!r}, not a {type(shape).__name__} with items"]
    if isinstance(shape, list):
        return _list_breaches(value, shape, where)
    shapes = dict.fromkeys(value, shape[ANY_KEY]) if ANY_KEY in shape else shape
    breaches = [f"{where} has no key {key!r}" for key in shapes if key not in value]
    for key in shapes.keys() & value.keys():
        breaches += json_breaches(value[key], shapes[key], f"{where}.{key}")
    return breaches


def _list_breaches(items, shapes, where):
    """Each item must have one of the shapes, and each shape must occur."""
    table = [[json_breaches(item, shape, f"{where}[]") for shape in shapes] for item in items]
    nearest = [min(attempts, key=len) for attempts in (*table, *zip(*table, strict=True))]
    return sorted({breach for breaches in nearest for breach in breaches})


def parameters(function):
    """Without annotations, which a caller cannot see."""
    return [item.replace(annotation=item.empty) for item in inspect.signature(function).parameters.values()]


def signature_breaches(function, pin):
    """The pin is a function with the same parameters. A new one must be optional, and must move no other."""
    actual, pinned = parameters(function), parameters(pin)
    names = [item.name for item in pinned]
    positional = [item for item in pinned if item.kind is item.POSITIONAL_OR_KEYWORD]
    breaches = []
    if [item for item in actual if item.name in names] != pinned or actual[: len(positional)] != positional:
        breaches.append(f"it takes {inspect.Signature(actual)}, not {inspect.Signature(pinned)}")
    for item in actual:
        is_optional = item.default is not item.empty or item.kind in (item.VAR_POSITIONAL, item.VAR_KEYWORD)
        if item.name not in names and not is_optional:
            breaches.append(f"it needs the new parameter {item.name}")
    return breaches


def member_breaches(instance, members):
    """Each member is pinned by the type of its value, or by a function with a method's parameters."""
    breaches = []
    for name, pin in members.items():
        if not hasattr(instance, name):
            breaches.append(f"there is no {name}")
        elif inspect.isfunction(pin):
            breaches += [f"{name}: {breach}" for breach in signature_breaches(getattr(instance, name), pin)]
        elif not isinstance(getattr(instance, name), pin):
            breaches.append(f"{name} is {getattr(instance, name)!r}, which is no {pin}")
    return breaches
