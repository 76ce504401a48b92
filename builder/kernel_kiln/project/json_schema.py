"""The JSON Schema of `build.toml`, for editors. It is made from the validators in schema.py.

Editors complete and explain keys without looking into conditions. So the schema first lists
every key of every edition, and its conditions only narrow that.
"""

from typing import Any

from kernel_kiln.project.editions import NEWEST_EDITION
from kernel_kiln.project.schema import BUILT_IN_DEPENDS, SectionKinds, document_validator
from kernel_kiln.project.validators import Schema, Validator, one_of, table


def json_schema() -> dict[str, Any]:
    built_in = one_of(*BUILT_IN_DEPENDS)
    # A schema cannot compare `depends` with the names of the file's own header libraries.
    any_name = built_in._replace(schema={"anyOf": [built_in.schema, {"type": "string"}]})
    widest = _any_edition(any_name)
    conditions = [_when({"not": _having("header-library", {})}, _any_edition(built_in), widest)]
    for edition in range(4, NEWEST_EDITION + 1):
        general = _having("edition", {"const": edition})
        if edition == 4:
            general = {"not": _having("edition", {})}
        document = document_validator(edition, _section(SectionKinds(edition, any_name)))
        conditions.append(_when(_having("general", general), document.schema, widest))
    title = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "build.toml"}
    return {**title, **widest, "allOf": conditions}


def _any_edition(dependency: Validator) -> Schema:
    """The newest edition has every key of the others, except a section's `backend`."""
    keys = SectionKinds(5, dependency).all_keys | SectionKinds(NEWEST_EDITION, dependency).all_keys
    return document_validator(NEWEST_EDITION, table(keys)).schema


def _section(kinds: SectionKinds) -> Validator:
    any_kind = table(kinds.all_keys, required=[kinds.selector]).schema
    conditions = [
        _when(_having(kinds.selector, {"const": kind}), validator.schema, any_kind)
        for kind, validator in kinds.by_kind.items()
    ]
    return Validator(kinds.errors, {**any_kind, "allOf": conditions})


def _having(key: str, schema: Schema) -> Schema:
    return {"properties": {key: schema}, "required": [key]}


def _when(condition: Schema, narrow: Schema, wide: Schema) -> Schema:
    return {"if": condition, "then": _difference(narrow, wide)}


def _difference(narrow: Schema, wide: Schema) -> Schema:
    """Leave out what `wide` says already, so that an editor shows each error once."""
    rest = {keyword: value for keyword, value in narrow.items() if value != wide.get(keyword)}
    if "additionalProperties" in rest:
        keyword = "additionalProperties"
        rest[keyword] = _difference(narrow[keyword], wide[keyword])
    if "properties" in rest:
        rest["properties"] = {}
        for key, schema in wide["properties"].items():
            if key not in narrow["properties"]:
                rest["properties"][key] = False
            elif narrow["properties"][key] != schema:
                rest["properties"][key] = _difference(narrow["properties"][key], schema)
    return rest
