"""Write the list of functions at the end of docs/arrays.md."""

import inspect
from collections import defaultdict
from pathlib import Path

import einwire

PAGE = Path(__file__).parents[2] / "docs" / "arrays.md"
MARK = "<!-- The rest is written by tests/support/function_list.py. -->\n"


def families():
    """Return the public names by the module that defines them."""
    found = defaultdict(list)
    for name in einwire.__all__:
        value = getattr(einwire, name)
        if inspect.ismodule(value) and value is not einwire.aio:
            found[f"`{name}`"] = value.__all__
        elif inspect.isfunction(value) and "._array." in value.__module__:
            family = value.__module__.partition("._array.")[2]
            found[family.replace("_", " ").replace(".", ": ").capitalize()].append(name)
    members = [name for name in dir(einwire.RemoteTensor) if not name.startswith("_")]
    return {**dict(sorted(found.items())), "Methods and attributes": members}


def updated(page):
    rows = [f"| {title} | `{' '.join(sorted(names))}` |" for title, names in families().items()]
    return "\n".join([page.partition(MARK)[0] + MARK, "| Family | Names |", "|---|---|", *rows, ""])


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
