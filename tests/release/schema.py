"""A JSON Schema and a spec as flat keys, such as `generators.*(pgd).guide.weight`, whatever the classes are called."""

SECTIONS = {"generators", "filters", "prioritizers", "explainers", "coverage", "defences", "groups", "gates"}
SECTIONS |= {"data.expect", "repair.arms"}


def schema_keys(schema):
    """Each key, with its default, the words that it may hold, and whether it is required."""
    keys = {}

    def visit(node, key):
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
        for option in [*node.get("anyOf", []), *node.get("oneOf", []), *node.get("allOf", [])]:
            visit(option, key)
        if "enum" in node:
            keys[key]["choices"] = sorted({*keys[key].get("choices", []), *node["enum"]})
        if "items" in node:
            visit(node["items"], key)
        if key in SECTIONS and isinstance(node.get("additionalProperties"), dict):
            visit(node["additionalProperties"], f"{key}.*")
        properties = node.get("properties", {})
        if "method" in properties:
            key += f"({properties['method'].get('const', 'plugin')})"
        for name, child in properties.items():
            below = f"{key}.{name}".lstrip(".")
            keys[below] = {"default": child["default"]} if child.get("default") is not None else {}
            keys[below] |= {"required": True} if name in node.get("required", []) else {}
            visit(child, below)

    visit(schema, "")
    return keys
