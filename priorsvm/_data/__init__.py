"""What callers hand over, checked and encoded: arguments, tables and labels."""
