"""YAML that reads as people mean it. PyYAML follows YAML 1.1, in which `0100` is 64, `1:30` is 90 and `no` is False."""

import re
from typing import Any

import yaml

NOTHING: Any = object()
"""What a text without any value reads as."""

_TAG = "tag:yaml.org,2002:"
_SCALARS = {
    "null": r"~|null|Null|NULL",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(\d+(_\d+)*|0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+)",
    "float": r"[-+]?((\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][-+]?\d+)?|\.(inf|Inf|INF))|\.(nan|NaN|NAN)",
    "merge": r"<<",
    "nothing": r"",
}
_MOST_ALIASED_VALUES = 100_000
_DEEPEST = 50


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}

    def peek(self, index: int = 0) -> str:
        """A no-break space, as text from a web page has, parts and indents like any other. In a value it is kept."""
        return " " if (character := super().peek(index)) == "\N{NO-BREAK SPACE}" else character


class _Dumper(yaml.SafeDumper):
    """Quotes any text that either we or YAML 1.1 would read as something else."""


for _name, _pattern in _SCALARS.items():
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(_TAG + _name, re.compile(f"(?:{_pattern})$", re.ASCII), None)
_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value, 0 if re.search("[xob]", node.value) else 10))


def write_yaml(data: Any) -> str:
    """Plain data as text that `read_yaml` gives back."""
    return yaml.dump(data, None, _Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)


def read_yaml(text: str | bytes, is_params: bool = False) -> Any:
    """The one document in `text`, or NOTHING. Any fault in it is a ValueError.

    A key or a list's item with no value, such as one whose lines are commented out, is left out. Keys are text.
    So are `yes`, `no`, `on` and `off`, which a boolean field accepts; but in a term's `params`, which need have
    no types, they are booleans.
    """
    try:
        documents = [x for x in yaml.compose_all(text, _Loader) if x.tag != _TAG + "nothing"]
        if len(documents) > 1:
            raise ValueError("it has more than one document")
        for document in documents:
            _check_tree(document, len(text) + _MOST_ALIASED_VALUES)
            if (kept := _meant(document, is_params)) is not None:
                return _Loader("").construct_document(kept)
        return NOTHING
    except RecursionError:
        raise ValueError(f"it is nested more than {_DEEPEST} deep") from None
    except yaml.MarkedYAMLError as error:
        marks = [(error.context_mark, error.context), (error.problem_mark, error.problem)]
        said = ", ".join(f"{what} on line {mark.line + 1}" for mark, what in marks if mark and what)
        raise ValueError(said + "; indent with spaces, not tabs" * ("'\\t'" in said)) from None
    except (yaml.YAMLError, KeyError) as error:
        raise ValueError(str(error)) from None


def _check_tree(document: yaml.Node, most_values: int) -> None:
    """Refuse repeated keys, and aliases that would make the data endless or huge."""
    waiting: list[tuple[yaml.Node, tuple[yaml.Node, ...]]] = [(document, ())]
    while waiting:
        node, above = waiting.pop()
        if isinstance(node, yaml.ScalarNode):
            continue
        line = node.start_mark.line + 1
        if node in above:
            raise ValueError(f"the anchor on line {line} has an alias to itself inside it")
        if len(above) == _DEEPEST:
            raise ValueError(f"line {line} is nested more than {_DEEPEST} deep")
        if (most_values := most_values - len(node.value)) < 0:
            raise ValueError(f"its aliases stand for more than {_MOST_ALIASED_VALUES:,} values")
        children, path = node.value, (*above, node)
        if isinstance(node, yaml.MappingNode):
            children, seen = [child for _, child in node.value], set()
            for key, _ in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise ValueError(f"line {key.start_mark.line + 1} has brackets in a key; put it in quotes")
                if key.value in seen:
                    raise ValueError(f"line {key.start_mark.line + 1} repeats the key {key.value!r}")
                seen.add(key.value)
        waiting += [(child, path) for child in children]


def _meant(node: yaml.Node, is_params: bool) -> yaml.Node | None:
    """A copy of `node` under the rules of `read_yaml`, with no alias left; None if it says nothing."""
    if isinstance(node, yaml.ScalarNode):
        is_switch = is_params and not node.style and node.value.lower() in _Loader.bool_values
        return None if node.tag == _TAG + "nothing" else _retagged(node, "bool") if is_switch else node
    if isinstance(node, yaml.SequenceNode):
        kept: list[Any] = [own for item in node.value if (own := _meant(item, is_params)) is not None]
    else:
        kept = [
            (key if is_params or key.tag == _TAG + "merge" else _retagged(key, "str"), own)
            for key, item in node.value
            if (own := _meant(item, is_params or key.value == "params")) is not None
        ]
    return type(node)(node.tag, kept, node.start_mark, node.end_mark) if kept or not node.value else None


def _retagged(node: yaml.Node, tag: str) -> yaml.ScalarNode:
    return yaml.ScalarNode(_TAG + tag, node.value, node.start_mark, node.end_mark)
