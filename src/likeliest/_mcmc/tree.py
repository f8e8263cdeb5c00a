"""Draws by site as an ArviZ DataTree and back, whatever the sites are called."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np


def _allowed(name: str, taken: Collection[str]) -> str:
    """xarray forbids a slash, and a name that both a variable and a dimension have."""
    allowed = name.replace("/", ".")
    while allowed in ("chain", "draw") or (allowed != name and allowed in taken):
        allowed += "_"
    return allowed


def build_tree(groups: Mapping[str, Mapping[str, Any]], dims: Mapping[str, list[str]] | None = None) -> Any:
    """Groups of arrays by site. A variable that had to be renamed holds its site's name as the attribute ``site``."""
    from arviz_base import from_dict

    sites = {site for group in groups.values() for site in group}
    names = {site: _allowed(site, sites) for site in sites}
    taken = {*names.values(), "chain", "draw"}
    axes = {
        names[site]: [f"{axis}_dim" if axis in taken else axis for axis in (dim.replace("/", ".") for dim in found)]
        for site, found in (dims or {}).items()
        if found and site in sites
    }
    renamed = {title: {names[site]: group[site] for site in group} for title, group in groups.items() if group}
    tree = from_dict(renamed, dims=axes)
    for title in renamed:
        for site in groups[title]:
            if names[site] != site:
                tree[title][names[site]].attrs["site"] = site
    return tree


def draws_by_site(group: Any) -> dict[str, np.ndarray]:
    """A tree's group under the model's own names, with one chain after another on the first axis."""
    variables = (variable.transpose("chain", "draw", ...) for variable in group.data_vars.values())
    return {v.attrs.get("site", v.name): v.to_numpy().reshape(-1, *v.shape[2:]).copy() for v in variables}
