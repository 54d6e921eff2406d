"""Tables, knowledge files and model files."""
