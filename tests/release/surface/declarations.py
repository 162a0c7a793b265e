"""The declarations for other languages: the JavaScript client's, and the IDL."""

import re
from importlib.resources import files


def javascript():
    static = files("odsbus.daemons.web") / "static"
    exported = re.findall(r"^export (?:async )?\w+ (\w+)", _code(static / "odsbus.js"), re.M)
    entries = {f"odsbus.js {name}": {} for name in exported}
    for declaration in re.split(r"^export ", _code(static / "odsbus.d.ts"), flags=re.M)[1:]:
        keyword, name, body = re.match(r"(\w+) (\w+)(.*)", declaration, re.S).groups()
        entries[name] = _function(body) if keyword == "function" else {}
        if keyword in ("interface", "class") and (base := re.match(r" extends (\w+)", body)):
            entries[name]["bases"] = [base[1]]
        for member, rest in re.findall(r"^  (?:readonly )?(\w+)([?:(].*?);$", body, re.M | re.S):
            literals = re.findall(r'"(\w+)"', rest)
            facts = {"literals": literals} if literals else {}
            entries[f"{name}.{member}"] = _function(rest) if rest[0] == "(" else facts
        for kind, rest in re.findall(r'\{\s*kind: "(\w+)"(.*?)\}', body, re.S):
            entries[f"{name} {kind}"] = {"keys": re.findall(r"(\w+)\??:", rest)}
    return entries


def _function(text):
    """`text` starts with the parenthesis of its parameters."""
    inner = text[1:]
    while (flat := re.sub(r"\([^()]*\)|\{[^{}]*\}", "", inner, count=1)) != inner:
        inner = flat
    found = re.findall(r"(\w+)(\??):", inner.partition(")")[0])
    return {"parameters": [[name, "positional_only", *mark] for name, mark in found]}


def idl():
    """A compiled stub needs each type and operation exactly as it was."""
    text = " ".join(_code(files("odsbus.idl") / "ODS.idl").split())
    module = re.search(r"module (\w+)", text)[1]
    entries = {}
    for definition, name in re.findall(r"typedef ([^;]+) (\w+);", text):
        entries[f"{module}::{name}"] = {"typedef": definition}
    blocks = re.findall(r"(struct|exception|interface) (\w+)[^{;]*\{(.*?)\};", text)
    for keyword, name, body in blocks:
        if keyword != "interface":
            entries[f"{module}::{name}"] = {keyword: body.strip()}
            continue
        for operation in body.split(";")[:-1]:
            verb = re.search(r"(\w+) ?\(", operation)[1]
            entries[f"{module}::{name}::{verb}"] = {"operation": operation.strip()}
    return entries


def _code(path):
    text = re.sub(r"/\*.*?\*/", "", path.read_text(encoding="utf-8"), flags=re.S)
    return re.sub(r"(^|\s)//.*", "", text)
