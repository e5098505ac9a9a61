"""The SQL that lists of sessions and of jobs share."""

from pinfold.contract.sessions import ListParams


def select_page(
    source: str, columns: str, about: str, conditions: list[str], values: list[object], params: ListParams
) -> tuple[str, list[object]]:
    """A query, and its values, for a page of `source` with one more row if there is more. `about` has the labels."""
    conditions, values = list(conditions), list(values)
    if params.cursor is not None:
        conditions.append("number > ?")
        values.append(int(params.cursor))
    if params.id_prefix is not None:
        conditions.append("id >= ? AND id < ? || char(1114111)")
        values += [params.id_prefix] * 2
    for label in (params.labels or {}).items():
        conditions.append(f"EXISTS (SELECT 1 FROM json_each({about}, '$.labels') WHERE key = ? AND value IS ?)")
        values += label
    # The unary plus has SQLite use the index of ids, and not read the whole table for the sake of its order.
    order = "number" if params.id_prefix is None else "+number"
    matching = f"SELECT number, {columns} FROM {source} WHERE {' AND '.join(conditions)}"
    if params.last is not None and params.cursor is None:
        matching = f"SELECT * FROM ({matching} ORDER BY {order} DESC LIMIT ?)"
        values.append(params.last)
    return f"{matching} ORDER BY {order} LIMIT ?", [*values, params.limit + 1]
