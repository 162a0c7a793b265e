"""The subcommands of `odsbus`, with their arguments, options and environment variables."""

from importlib.metadata import entry_points

import click


def describe():
    entries = {}
    for point in entry_points(group="odsbus.commands"):
        entries |= describe_command(f"odsbus {point.name}", point.load())
    return entries


def describe_command(name, command):
    """Its `parameters` are its arguments and its required options."""
    entries, parameters = {}, []
    for one in command.params:
        if isinstance(one, click.Argument):
            kind = "var_positional" if one.nargs == -1 else "positional_only"
            optional = [] if one.required else [_default(one)]
            parameters.append([one.human_readable_name.strip("[].").upper(), kind, *optional])
        elif not one.hidden:
            entries |= {f"{name} {flag}": _option(one) for flag in one.opts + one.secondary_opts}
            if one.required:
                parameters.append([max(one.opts, key=len), "keyword_only"])
    entries[name] = {"parameters": parameters}
    if isinstance(command, click.Group):
        if command.invoke_without_command:
            entries[name]["runs_alone"] = True
        for word, subcommand in command.commands.items():
            entries |= describe_command(f"{name} {word}", subcommand)
    return entries


def _option(option):
    """Only the facts that it has, since gaining one breaks nobody."""
    variables = [option.envvar] if isinstance(option.envvar, str) else list(option.envvar or ())
    facts = {
        "repeats": option.multiple,
        "variables": variables,
        "choices": list(getattr(option.type, "choices", ())),
        "default": _default(option),
    }
    values = 0 if option.is_flag or option.count else option.nargs
    return {"values": values} | {fact: value for fact, value in facts.items() if value}


def _default(parameter):
    default = parameter.default
    return str(default) if default is True or type(default) in (str, int, float) else None
