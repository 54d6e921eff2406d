"""What was said, as typed records. Schemes write them, and everything else only reads them.

`records` has the kinds of record, and `statement` the questions that can be put to a list of them.
"""
