"""XML in messages: parses it safely, and removes the parts that a client does not want."""

import codecs
import re
from collections.abc import Iterable, Iterator
from typing import Any

from lxml import etree

MAX_BYTES = 8 << 20
_NOTHING_EXTERNAL = {"resolve_entities": False, "load_dtd": False, "no_network": True}
_NIL = "{http://www.w3.org/2001/XMLSchema-instance}nil"
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_PREDICATE = re.compile(r"\[([^\[\]]*)\]")
_NAME = r"(?:[\w.-]+:)?(?:\w[\w.-]*|\*)"
_BARE_NAME = r"(?<![\w.:@-])(?!(?:and|or|div|mod)\b)([^\W\d][\w.-]*+)(?!\s*[:(])"
_PATH = re.compile(rf"(?://?{_NAME}(?:\[\])*)+")

Element = Any


def parse(value: Any) -> Element | None:
    """The root element, or None if it is not XML or has a DTD, which could declare entities."""
    if type(value) not in (str, bytes) or len(value) > MAX_BYTES:
        return None
    data = (value.encode() if type(value) is str else value).removeprefix(codecs.BOM_UTF8).lstrip()
    if not data.startswith((b"<", codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return None
    encoding = "utf-8" if type(value) is str else None
    parser = etree.XMLParser(encoding=encoding, **_NOTHING_EXTERNAL, collect_ids=False)
    try:
        root = etree.fromstring(data, parser)
    except (etree.XMLSyntaxError, ValueError):
        return None
    return None if root.getroottree().docinfo.doctype else root


def name_of(element: Element) -> str:
    """The element's name without its namespace, which changes with each edition of a standard."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def children(element: Element, name: str) -> Iterator[Element]:
    return element.iterchildren(f"{{*}}{name}")  # type: ignore[no-any-return]


def child(element: Element, name: str) -> Element | None:
    return next(children(element, name), None)


def text_of(element: Element | None) -> str:
    return "" if element is None else "".join(element.itertext("*")).strip()


def write(root: Element, like: str | bytes) -> str | bytes:
    text: str = etree.tostring(root.getroottree(), encoding="unicode")
    return text if type(like) is str else text.encode()


def check_path(path: str) -> str:
    """Accepts only a subset of XPath, whose cost is in proportion to the document's size."""
    bare = _QUOTED.sub("''", path).strip()
    tests, steps = " ".join(_PREDICATE.findall(bare)), _PREDICATE.sub("[]", bare)
    if (
        not _PATH.fullmatch(steps)
        or steps.count("//") > 2
        or re.search(r"//|\.\.|::|[$|]|(?<![\w.*])/|\b(?:and|or|div|mod)/|\*/|\bid\b\s*\(", tests)
    ):
        raise ValueError(
            f"{path[:80]!r} is not a path to elements with up to two //, whose [tests] look "
            "only at an element's own attributes and children"
        )
    for probe in path, *(f"/a[{test}]" for test in _PREDICATE.findall(bare)):
        _select(etree.fromstring("<a/>"), probe)
    return path


def keep_paths(root: Element, paths: Iterable[str]) -> None:
    """Removes everything but the selected elements, their contents and their ancestors."""
    whole = {element for path in paths for element in _select(root, path)}
    around: set[Element] = set()
    for element in whole:
        while (element := element.getparent()) is not None and element not in around:
            around.add(element)
    waiting = [root]
    while waiting:
        if (element := waiting.pop()) not in whole:
            for one in list(element):
                if one in whole or one in around:
                    waiting.append(one)
                else:
                    element.remove(one)


def keep_mask(element: Element, mask: Element) -> None:
    """Removes the elements that the mask lacks. An empty element in the mask keeps its subtree."""
    wanted = {name_of(one): one for one in mask if name_of(one)}
    for one in list(element) if wanted else ():
        inner = wanted.get(name_of(one), wanted.get("_") if name_of(one) else None)
        if inner is None:
            element.remove(one)
        else:
            keep_mask(one, inner)


def strip_comments(root: Element) -> None:
    etree.strip_tags(root.getroottree(), etree.Comment)


def strip_empty(root: Element) -> None:
    """Removes indentation, and elements that have no text, children or attributes."""
    for element in reversed(list(root.iter("*"))):
        loose_text = "".join([element.text or "", *(one.tail or "" for one in element)])
        if len(element) and not loose_text.strip():
            element.text = None
            for one in list(element):
                one.tail = None
                has_content = len(one) or one.attrib or (one.text or "").strip()
                if not has_content and name_of(one) not in ("", "validTime"):
                    element.remove(one)


def strip_nil(root: Element) -> None:
    for element in [one for one in root.iterdescendants("*") if one.get(_NIL) in ("true", "1")]:
        # Without its nil maximum, TOP ABV FL100 would read as TOP FL100.
        if name_of(element) not in ("maximumLimit", "minimumLimit") or not element.get("nilReason"):
            element.getparent().remove(element)


def _select(root: Element, path: str) -> list[Element]:
    """Prefixes are the document's own. A name without one is in its default namespace."""
    declared: dict[str | None, str] = {}
    for _, (prefix, uri) in etree.iterwalk(root, events=("start-ns",)):
        declared.setdefault(prefix or None, uri)
    used = re.findall(r"([\w.-]+):", _QUOTED.sub("", path))
    prefixes = {one: declared.get(one, "urn:none") for one in used if one != "xml"}
    if declared.get(None):
        prefixes["default_"] = declared[None]
        steps = f"({_QUOTED.pattern})|{_BARE_NAME}"
        path = re.sub(steps, lambda one: one[1] or f"default_:{one[2]}", path)
    try:
        return list(root.xpath(path, namespaces=prefixes))
    except etree.XPathError as error:
        raise ValueError(f"its path is not XPath: {error}") from None
