"""The caller's input, checked and encoded: arguments, tables, labels and splits."""
