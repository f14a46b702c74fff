"""Categorical, many-valued and numeric fields of items and users, read by id from the atomic files."""

from pathlib import Path

import numpy as np
import pandas as pd

from dataset_converters.errors import InputError, nearest
from recbole_mm.data.atomic import AtomicFile
from recbole_mm.options import Options, as_list

# An entry for each of RecBole's numbers: its values, or a number that is NaN where there is none.
Field = list[tuple[str, ...]] | np.ndarray


def read_fields(config: Options, role: str, ids: list[str]) -> dict[str, Field]:
    """The fields that `item_fields` or `user_fields` names; by default all that are not content."""
    wanted, path = as_list(config[f"{role}_fields"]), Path(config["data_path"], f"{config['dataset']}.{role}")
    if wanted == ["none"] or not (wanted or path.is_file()):
        return {}
    if not path.is_file():
        raise InputError(f"{role}_fields names columns of {path}, which does not exist.")
    file = AtomicFile.read(path, config)
    key = file.column(config[f"{role.upper()}_ID_FIELD"])
    content = [key, config["image_field"], *as_list(config["text_fields"])]
    usable = [name for name, kind in file.types.items() if kind != "float_seq"]
    rows = np.append(-1, file.rows_of(key, ids))
    fields: dict[str, Field] = {}
    for name in wanted or [name for name in usable if name not in content]:
        if name not in usable:
            hint = nearest(name, usable, f"It has: {', '.join(usable)}.")
            raise InputError(f"{path} has no categorical or numeric field '{name}'. {hint}")
        if file.types[name] == "float":
            fields[name] = np.append(file.values(name), np.nan)[rows]
        else:
            codes, cells = pd.factorize(file.cells[name])
            many = file.types[name] == "token_seq"
            split = (cell.split(file.seq_separator) if many else [cell] for cell in [*cells.tolist(), ""])
            distinct = [tuple(dict.fromkeys(filter(None, values))) for values in split]
            fields[name] = list(map(distinct.__getitem__, np.append(codes, -1)[rows].tolist()))
    return fields
