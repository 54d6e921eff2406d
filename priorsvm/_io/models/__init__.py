"""Model files: a zip archive of `model.json` and numbered `.npy` arrays.

`archive` packs and unpacks the file, `schema` says what it holds, and `migrations` restates older
formats as today's.
"""
