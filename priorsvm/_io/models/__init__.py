"""Model files: a zip archive of `model.json` and numbered `.npy` arrays.

`archive` packs and unpacks the file, and `values` spells plain values in JSON. `schema` names every
stored field of today's format, and `format1` turns release 0.1's fields into those.
"""
