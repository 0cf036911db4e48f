"""Names each vector by its image's content, so that labels, paths and order play no part.

An address has 64 bits. A plain image's is the digest of its pixels. A view's is that digest, mixed with the
view's number and the settings that draw it.
"""

import json
from typing import NamedTuple

import numpy as np

from ..baseline import departures
from ..data.examples import Examples, Side, digest_of
from ..data.splitting import split
from ..run_config import RunConfig

UNUSED = 0
"""Stands for an address in a row that the run never reads."""


class AddressTable(NamedTuple):
    """A data set, with the addresses of its vectors."""

    examples: Examples
    addresses: np.ndarray  # (inputs, 1 + views); an image without views has its own address in every slot


def address_tables(run: RunConfig, examples: Examples) -> list[AddressTable]:
    """Returns the addresses of all that `run` reads, and then those of any second test set.

    Only images of the training split have views.
    """
    own = split(examples, run.data)
    own = own.where((own.side != Side.UNUSED) | (own.split != Side.TRAIN))
    salts, tables = _view_salts(run), []
    for each in filter(None, [own, examples.second_test]):
        addresses = np.full((len(each.inputs), len(salts)), UNUSED, np.uint64)
        addresses[each.row] = each.digest[:, None]
        trained = np.isin(each.split, [Side.TRAIN, Side.ADDED])
        addresses[each.row[trained]] = each.digest[trained, None] ^ salts
        tables.append(AddressTable(each, addresses))
    return tables


def needed_addresses(tables: list[AddressTable]) -> np.ndarray:
    """Returns each address of these tables once, in ascending order."""
    addresses = np.unique(np.concatenate([table.addresses.ravel() for table in tables]))
    return addresses[addresses != UNUSED]


def _view_salts(run: RunConfig) -> np.ndarray:
    unused = run.augment.unused_fields(run.data.info.shape[0])
    used = {name: value for name, value in departures(run.augment).items() if name not in unused}
    settings = json.dumps(used, sort_keys=True)
    salts = [digest_of(f"{settings} {view}".encode()) for view in range(run.stored_views)]
    return np.array([0, *salts], np.uint64)
